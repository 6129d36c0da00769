"""kpatch-lab repro, bisect and replay"""

import os
import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from kpatch_lab.observe.output import FinishedRun


class _FileOrBug(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from kpatch_lab.series.remote.syzbot.address import bug_address

        if not os.path.lexists(value) and (address := bug_address(value)):
            return address
        if not os.path.lexists(value) and re.search(r"://|bug\?|^[0-9a-fA-F]{12,}$", value):
            self.fail(
                "it is no file. A syzbot bug is https://HOST/bug?extid=... or ?id=..., or an id of "
                "20 or 40 digits"
            )
        return INPUT_FILE.convert(value, param, ctx)


_NEW_PATH = click.Path(path_type=Path)
_report = together(
    click.option(
        "--report",
        type=_FileOrBug(),
        metavar="FILE|BUG",
        help="A pasted trace, or syzbot's mail, link or bug id. Only its crash counts.",
    ),
    click.option(
        "--syz-execprog",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="Run a syz program with this, and the syz-executor beside it.  [default: on PATH]",
    ),
)
_scheduler = partial(click.option, "--scheduler", metavar="ADDRESS")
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
@click.argument("reproducer", type=_FileOrBug())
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
@click.option(
    "--shrink",
    type=_NEW_PATH,
    metavar="FILE",
    help="Write a shorter reproducer that brings the same crash.",
)
@click.option(
    "--shrink-config",
    type=_NEW_PATH,
    metavar="FILE",
    help="Write the options that the bug needs on top of the small config.",
)
@click.option(
    "--new",
    type=_NEW_PATH,
    metavar="DIR",
    help="Start a series for the fix, with the reproducer as its check and a draft of the reply.",
)
@click.option("--fixes", metavar="COMMIT", help="With --new, the commit that brought the bug.")
@_scheduler(help="With --shrink-config, build and boot on the workers of this Dask cluster.")
@_races
@input_options
@prebuilt_option
@failure_options
@result_options
def repro(**given: Any) -> None:
    """Run a reproducer, explain its crash, and test a fix.

    REPRODUCER is a C file, a script, a binary or a syz program, or else syzbot's link, bug id or
    mail. It runs as root in the guest. One that never ends is stopped after --timeout, whose
    default here is 10 s, or 40 under emulation.

    Exit status: 0 reproduced (with --fix: fixed), 1 not, 3 inconclusive.
    """
    for name, other in (("fixes", "new"), ("scheduler", "shrink_config")):
        if given[name] and not given[other]:
            raise click.UsageError(f"--{name} goes with --{other.replace('_', '-')}.")
    from kpatch_lab.authoring.scaffold import write_series
    from kpatch_lab.batch.cluster.client import cluster_of
    from kpatch_lab.prepare.plan import ReproPlan
    from kpatch_lab.repro.reproduce import reproduce

    def command(plan: ReproPlan) -> "FinishedRun":
        with cluster_of(plan) as cluster:
            return reproduce(plan, cluster, write_series)

    clear_the_way(given)
    carry_out(command, make_plan(ReproPlan, _with_the_bugs_files(given)), given)


def _with_the_bugs_files(given: dict[str, Any]) -> dict[str, Any]:
    from kpatch_lab.repro.syzbot import bug_files

    return given | vars(bug_files(given["reproducer"], given["report"], given["refresh"]))


@click.command()
@click.argument("series", nargs=-1, shell_complete=series_names)
@check_options
@click.option(
    "--repro",
    "reproducer",
    type=_FileOrBug(),
    metavar="FILE|BUG",
    help="Run this reproducer, or that of this syzbot bug, instead of checks.",
)
@click.option("--fixed", is_flag=True, help="Find the first step at which the failure is gone.")
@_scheduler(help="With --repro, try several steps at once on the workers of this Dask cluster.")
@_report
@click.option(
    "--repeat",
    type=click.IntRange(1),
    default=30,
    metavar="N",
    help="Give up if the bad end does not fail in N runs.  [default: 30]",
)
@_races
@input_options
@result_options
def bisect(**given: Any) -> None:
    """Find the first patch of a series, or commit of a range, that goes bad.

    For a syzbot bug, --base alone gives the range from there to the reported commit.

    After an interruption, the same command goes on where it stopped.

    Exit status: 0 if it names one, 3 if not.
    """
    if given["reproducer"] and (given["checks"] or given["keyword"]):
        raise click.UsageError("Give either --repro or checks.")
    for name in ("report", "races", "scheduler"):
        if given[name] and not given["reproducer"]:
            raise click.UsageError(f"--{name} goes with --repro.")
    if given["races"] and given["scheduler"]:
        raise click.UsageError("--races searches on this host, so it does not go with --scheduler.")
    from kpatch_lab.batch.cluster.client import cluster_of
    from kpatch_lab.prepare.plan import BisectPlan
    from kpatch_lab.repro.bisect import bisect

    def command(plan: BisectPlan) -> "FinishedRun":
        with cluster_of(plan) as cluster:
            return bisect(plan, cluster)

    clear_the_way(given)
    carry_out(command, make_plan(BisectPlan, _with_the_bugs_files(given)), given)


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
