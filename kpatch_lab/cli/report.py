"""kpatch-lab report, and the options by which `run` and `gate` print a report."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import click

from kpatch_lab.core.errors import KpatchLabError
from kpatch_lab.report.formats import BY_SUFFIX, FORMATS, rendered

_format = partial(click.option, "--format", "form", type=click.Choice(FORMATS))
format_option = _format(help="Print only this form of the result on standard output.")


@click.command()
@click.argument("result", type=click.Path(exists=True, path_type=Path))
@_format(help="The form of the report.  [default: by the suffix of -o, or else text]")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="Write to this file instead of standard output.",
)
@click.option("--origin", metavar="NAME", help="Your lab's name in KCIDB.")
@click.option(
    "--post-patchwork",
    metavar="URL",
    help="Post a check on each patch, with the token in KPATCH_LAB_PATCHWORK_TOKEN.",
)
@click.option("--context", metavar="NAME", help="The checks' name.  [default: kpatch-lab]")
@click.option("--link", metavar="URL", help="Where the checks lead, such as the CI job.")
def report(
    result: Path,
    form: str | None,
    output: Path | None,
    origin: str | None,
    post_patchwork: str | None,
    context: str | None,
    link: str | None,
) -> None:
    """Give a stored result another form, or post it to Patchwork.

    RESULT is a result.json, or the directory that holds it. The exit status does not depend on
    the verdict.
    """
    if post_patchwork is None and (context or link):
        raise click.UsageError("--context and --link go with --post-patchwork.")
    if origin is not None and not re.fullmatch(r"[a-z0-9_]+", origin):
        raise click.UsageError("--origin may hold only a-z, 0-9 and _.")
    if origin and form != "kcidb":
        raise click.UsageError("--origin goes with --format kcidb.")
    from kpatch_lab.report.files import read_result, result_file, write_report

    path = result_file(result)
    stored = read_result(path)
    if form or output or post_patchwork is None:
        form = form or BY_SUFFIX.get(output.suffix.lower() if output else "", "text")
        text = rendered(stored, form, path.parent if path.is_file() else None, origin)
        if output and str(output) != "-":
            write_report(output, text, path)
        else:
            click.echo(text.encode(), nl=False)
    if post_patchwork is not None:
        from kpatch_lab.report.patchwork import post_checks

        post_checks(stored, post_patchwork, context or "kpatch-lab", link or "")


def mail_from_b4() -> bytes:
    return b"" if sys.stdin is None or sys.stdin.isatty() else sys.stdin.buffer.read()


@contextmanager
def answering_b4(wanted: bool, architectures: Sequence[str]) -> Iterator[None]:
    """b4 gets an answer that fails even where there is no result."""
    try:
        yield
    except Exception as error:
        if wanted:
            from kpatch_lab.report.formats.b4 import refusal

            expected = isinstance(error, KpatchLabError | OSError)
            click.echo(refusal(str(error) if expected else repr(error), architectures), nl=False)
        raise
