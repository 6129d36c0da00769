"""kpatch-lab run and gate"""

import sys
from typing import Any

import click
from click.core import ParameterSource

from kpatch_lab.cli.common import (
    INPUT_FILE,
    a_number,
    check_options,
    failure_options,
    suite_directory_options,
    together,
)
from kpatch_lab.cli.completion import described_in, series_names
from kpatch_lab.cli.inputs import input_options, make_plan
from kpatch_lab.cli.many import asks_for_many, judge_many, many_options
from kpatch_lab.cli.report import answering_b4, format_option, mail_from_b4
from kpatch_lab.cli.results import carry_out, clear_the_way, result_options


def _needs_mutants(context: click.Context, option: click.Parameter, value: float) -> float:
    a_number(context, option, value)
    is_given = context.get_parameter_source(str(option.name)) is not ParameterSource.DEFAULT
    if is_given and not context.params.get("mutants") and not context.resilient_parsing:
        raise click.UsageError(f"{option.opts[0]} goes with --mutants.")
    return value


policy_option = click.option(
    "--policy",
    type=INPUT_FILE,
    help="A TOML file whose [policy] table says which findings fail, and sets max-slowdown.",
)
_verdict_options = together(
    click.argument("series", nargs=-1, shell_complete=series_names),
    input_options,
    failure_options,
    check_options,
    click.option(
        "--kunit",
        metavar="GLOB",
        multiple=True,
        help="Build and run the KUnit tests that match SUITE or SUITE.CASE. May be repeated.",
    ),
    click.option(
        "--kselftest",
        metavar="TARGET[:PROGRAM]",
        multiple=True,
        help="Build and run a directory of tools/testing/selftests, or some of its programs, as in "
        "net:udpgso*. May be repeated.",
    ),
    click.option(
        "--xfstests",
        metavar="[FS:]GROUP|TEST",
        multiple=True,
        help="Run these of xfstests, as in quick or xfs:generic/001. May be repeated.",
    ),
    click.option(
        "--blktests",
        metavar="GROUP|TEST",
        multiple=True,
        help="Run these of blktests, as in loop or block/001. May be repeated.",
    ),
    click.option(
        "--ltp",
        metavar="GROUP|TEST",
        multiple=True,
        help="Run these of LTP, as in syscalls or open01. May be repeated.",
    ),
    suite_directory_options,
    click.option(
        "--budget",
        type=click.FloatRange(0, 1e7),
        default=300,
        envvar="KPATCH_LAB_BUDGET",
        metavar="SECONDS",
        callback=a_number,
        help="Guest time for finding a way into changed code that no check runs; 0 for none.  "
        "[default: $KPATCH_LAB_BUDGET, or 300]",
    ),
    click.option(
        "--exercise",
        metavar="NAME[:VARIANT]",
        multiple=True,
        shell_complete=described_in("exercises"),
        help="Run this exercise, as in fs:ext4, and no other. May be repeated.",
    ),
    click.option(
        "--races",
        is_flag=True,
        help="Also hold a task at each place in the changed functions while an exercise goes on. "
        "That search gets another --budget.",
    ),
    click.option(
        "--repeat", type=click.IntRange(1), default=1, metavar="N", help="Run each check N times."
    ),
    click.option(
        "--mutants",
        is_flag=True,
        is_eager=True,
        help="Also try wrong versions of the series: those in mutants/, and generated ones.",
    ),
    click.option(
        "--mutant-budget",
        type=click.FloatRange(0, 1e7),
        default=300,
        show_default=True,
        metavar="SECONDS",
        callback=_needs_mutants,
        help="With --mutants, begin no generated mutant after this long.",
    ),
    click.option(
        "--seed",
        type=int,
        default=0,
        metavar="N",
        callback=_needs_mutants,
        help="With --mutants, choose the order of the generated ones.",
    ),
    policy_option,
    result_options,
    format_option,
    many_options,
)


@click.command()
@_verdict_options
@click.option(
    "--against",
    metavar="SERIES|vN",
    multiple=True,
    help="Compare with another revision of the series instead of the base.",
)
@click.option(
    "--coverage", is_flag=True, expose_value=False, help="No effect: it is always measured."
)
def run(**given: Any) -> None:
    """Apply, build, boot and check base against patched, and give the verdict.

    SERIES is patches or mails, a directory of them, a git range, a Message-ID, a URL, or a shipped
    series' name. Without one, it is the unpushed work in the current kernel checkout, or the files
    of --tree against --base.
    """
    judge("run", given)


@click.command()
@_verdict_options
@click.option("--boot-each", is_flag=True, help="Also boot the kernel of each patch.")
@click.option("--no-32-bit", is_flag=True, help="Do not compile the changed files for 32-bit x86.")
@click.option("--b4", is_flag=True, help="Be b4's checker: test the series of the mail on stdin.")
def gate(**given: Any) -> None:
    """As `run`, with a build of each patch and a static review.

    Each finding names the patch that caused it. What the base already had is never blamed on it.
    """
    judge("gate", given)


def judge(command: str, given: dict[str, Any]) -> None:
    if given.get("races") and not given["budget"]:
        raise click.UsageError("--races needs a --budget above 0.")
    if asks_for_many(given):
        sys.exit(judge_many(command, given))
    for_b4, as_json = given.get("b4", False), given["as_json"]
    form = "b4" if for_b4 else given["form"]
    if (as_json and form) or given["form"] not in (None, form):
        raise click.UsageError("Standard output takes only one of --json, --format and --b4.")
    form = None if form == "text" else form
    from kpatch_lab.checks.pytest_process import starting_ahead

    with (
        answering_b4(form == "b4", given["arch"]),
        starting_ahead(0, first_now=True),  # its imports take as long as those below
    ):
        from kpatch_lab.batch.cluster.client import validate_anywhere
        from kpatch_lab.prepare.inputs import for_mail_from_b4
        from kpatch_lab.prepare.own_checkout import in_own_checkout
        from kpatch_lab.prepare.plan import PLANS

        clear_the_way(given)
        plan = make_plan(PLANS[command], given)
        plan = for_mail_from_b4(plan, mail_from_b4()) if for_b4 else in_own_checkout(plan)
        carry_out(validate_anywhere, plan, given, form)
