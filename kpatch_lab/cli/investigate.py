"""kpatch-lab repro, bisect and replay"""

from functools import partial
from pathlib import Path
from typing import Any

import click

from kpatch_lab.cli.common import (
    INPUT_FILE,
    a_number,
    check_options,
    failure_options,
    machine_options,
    net_option,
    prebuilt_option,
    suite_directory_options,
    together,
    tree_option,
)
from kpatch_lab.cli.completion import series_names
from kpatch_lab.cli.inputs import input_options, make_plan
from kpatch_lab.cli.results import carry_out, clear_the_way, output_options, result_options

_report = click.option(
    "--report", type=INPUT_FILE, help="A pasted trace or syzbot's mail. Only its crash counts."
)
_races = together(
    click.option(
        "--races",
        is_flag=True,
        help="Search for the order of events that brings the crash, and keep each run to it.",
    ),
    click.option(
        "--budget",
        type=click.FloatRange(1, 1e7),
        default=300,
        show_default=True,
        metavar="SECONDS",
        callback=a_number,
        help="With --races, the time for each search.",
    ),
)


@click.command()
@click.argument("reproducer", type=INPUT_FILE)
@_report
@click.option("--series", multiple=True, metavar="SERIES", help="Put this series on the base.")
@click.option(
    "--fix", multiple=True, metavar="SERIES", help="Run with and without this, and compare."
)
@click.option(
    "--repeat",
    type=click.IntRange(1),
    default=20,
    metavar="N",
    help="Run it N times; with --fix, more often if the rate calls for it.  [default: 20]",
)
@_races
@input_options
@prebuilt_option
@failure_options
@result_options
def repro(**given: Any) -> None:
    """Run a reproducer, explain its crash, and test a fix.

    REPRODUCER is a C file, a script or a binary, and runs as root in the guest. One that never
    ends is stopped after --timeout, whose default here is 10 s, or 40 under emulation.

    Exit status: 0 reproduced (with --fix: fixed), 1 not, 3 inconclusive.
    """
    from kpatch_lab.prepare.plan import ReproPlan
    from kpatch_lab.repro.reproduce import reproduce

    clear_the_way(given)
    carry_out(reproduce, make_plan(ReproPlan, given), given)


@click.command()
@click.argument("series", nargs=-1, shell_complete=series_names)
@check_options
@click.option(
    "--repro", "reproducer", type=INPUT_FILE, help="Run this reproducer instead of checks."
)
@_report
@click.option(
    "--repeat",
    type=click.IntRange(1),
    default=30,
    metavar="N",
    help="Give up if the last step does not fail in N runs.  [default: 30]",
)
@_races
@input_options
@result_options
def bisect(**given: Any) -> None:
    """Find the first patch of a series, or commit of a range, that goes bad.

    After an interruption, the same command goes on where it stopped.

    Exit status: 0 if it names one, 3 if not.
    """
    if given["reproducer"] and (given["checks"] or given["keyword"]):
        raise click.UsageError("Give either --repro or checks.")
    for name in ("report", "races"):
        if given[name] and not given["reproducer"]:
            raise click.UsageError(f"--{name} goes with --repro.")
    from kpatch_lab.prepare.plan import BisectPlan
    from kpatch_lab.repro.bisect import bisect

    clear_the_way(given)
    carry_out(bisect, make_plan(BisectPlan, given), given)


@click.command()
@click.argument("bundle", type=INPUT_FILE)
@tree_option(help="A git repository that has the run's base.")
@click.option("--base", metavar="VERSION|REF", help="Another base than the recorded one.")
@prebuilt_option
@click.option("--image", metavar="NAME", help="Another user space, or host to allow that one.")
@click.option("--share", metavar="DIR", multiple=True, help="Mount this directory in the guest.")
@net_option
@machine_options
@suite_directory_options
@click.option("--no-sandbox", is_flag=True, help="Build and boot outside bubblewrap.")
@output_options
def replay(bundle: Path, **given: Any) -> None:
    """Repeat a run that --bundle recorded, and say whether the result agrees.

    A bundle's checks are code, and run with your rights. Its builds are confined.

    The exit status is that of the repeated run, except that a pass which disagrees is 3.
    """
    from kpatch_lab.bundle.replay import replay
    from kpatch_lab.prepare.plan import Plan

    clear_the_way(given)
    carry_out(partial(replay, bundle), make_plan(Plan, given), given)
