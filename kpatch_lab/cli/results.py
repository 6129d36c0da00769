"""Where a command's result goes: the output directory, a bundle, the terminal."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import click

from kpatch_lab.cli.common import together

if TYPE_CHECKING:
    from kpatch_lab.observe.output import FinishedRun
    from kpatch_lab.prepare.plan import Plan
    from kpatch_lab.verdict.result import Result

P = TypeVar("P", bound="Plan")

_out = click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Directory for result.json, configs and logs.  [default: a new one in the cache]",
)
_json = click.option(
    "--json", "as_json", is_flag=True, help="Print only result.json on standard output."
)


def _record_reads(context: click.Context, _: click.Parameter, bundle: Path | None) -> Path | None:
    """Now, since the first pytest starts before the rest of the lab is imported."""
    if bundle and not context.resilient_parsing:
        from kpatch_lab.checks.reads import recording

        context.with_resource(recording())
    return bundle


_bundle = click.option(
    "--bundle",
    callback=_record_reads,
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write an archive from which `replay` repeats this run.",
)
output_options = together(_out, _json)
result_options = together(output_options, _bundle)


def clear_the_way(given: dict[str, Any]) -> None:
    from kpatch_lab.observe.output import forget_result
    from kpatch_lab.report.files import forget_page

    forget_result(given["out"])
    forget_page(given["out"])
    if given.get("bundle"):
        from kpatch_lab.bundle.write import refuse_unwritable

        refuse_unwritable(given["bundle"])


def carry_out(
    command: Callable[[P], "FinishedRun"], plan: P, given: dict[str, Any], form: str | None = None
) -> NoReturn:
    finished = command(plan)
    if given.get("bundle"):
        from kpatch_lab.bundle.write import write_bundle

        write_bundle(given["bundle"], finished)
    print_result(finished.result, finished.out.path, given["as_json"], form)
    sys.exit(finished.result.verdict.exit_status)


def print_result(result: "Result", directory: Path, as_json: bool, form: str | None = None) -> None:
    from rich.console import Console

    from kpatch_lab.report.files import leave_page
    from kpatch_lab.report.formats import rendered, terminal

    if result.is_gate:
        leave_page(result, directory)
    console = Console(stderr=as_json or bool(form), soft_wrap=True)
    console.file.reconfigure(errors="backslashreplace")  # type: ignore[attr-defined]
    console.print("", terminal.render(result, directory), sep="\n")
    if as_json or form:
        text = rendered(result, form, directory) if form else result.to_json()
        click.echo(text.encode(), nl=False)
