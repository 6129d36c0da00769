"""kpatch-lab run"""

import sys
from pathlib import Path
from typing import Any

import click

from kpatch_lab.cli.common import exit_statuses
from kpatch_lab.cli.inputs import input_options, parse_inputs


@click.command()
@click.argument("series", nargs=-1)
@input_options
@click.option(
    "--checks",
    type=click.Path(exists=True, path_type=Path),
    multiple=True,
    help="pytest file or folder to run instead of the series' own checks. May be repeated.",
)
@click.option("-k", "keyword", metavar="EXPRESSION", help="Run only the checks that match.")
@click.option(
    "--against",
    metavar="SERIES|vN",
    multiple=True,
    help="Compare with another revision of the series instead of the base.",
)
@click.option(
    "--repeat", type=click.IntRange(1), default=1, metavar="N", help="Run each check N times."
)
@click.option("--mutants", is_flag=True, help="Also try the wrong versions in mutants/.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Folder for result.json, configs and logs.  [default: a new one in the cache]",
)
@click.option("--json", "as_json", is_flag=True, help="Print only result.json on standard output.")
def run(
    series: tuple[str, ...],
    checks: tuple[Path, ...],
    keyword: str | None,
    against: tuple[str, ...],
    repeat: int,
    mutants: bool,
    out: Path | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Apply, build, boot and check base against patched, and give the verdict.

    SERIES is patches or mails, a folder of them, a git range, a Message-ID, a URL, or a shipped
    series' name. Without one, the files of --tree are tested against --base.
    """
    with exit_statuses():
        from rich.console import Console

        from kpatch_lab.cli.progress import showing_progress
        from kpatch_lab.report.terminal import render
        from kpatch_lab.workflows.output import forget_result
        from kpatch_lab.workflows.validate import RunOptions, validate

        forget_result(out)
        with showing_progress():
            choices = RunOptions(checks, repeat, mutants, out, keyword, against)
            result, folder = validate(*parse_inputs(series, given), choices)
        console = Console(stderr=as_json, soft_wrap=True)
        console.file.reconfigure(errors="backslashreplace")  # type: ignore[attr-defined]
        console.print("", render(result, folder), sep="\n")
        if as_json:
            click.echo(result.to_json().encode(), nl=False)
    sys.exit(result.verdict.exit_status)
