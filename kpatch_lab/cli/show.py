"""kpatch-lab show"""

import json
import sys
from typing import Any

import click

from kpatch_lab.cli.common import tree_option
from kpatch_lab.cli.completion import series_names
from kpatch_lab.cli.selection import selection_options


@click.command()
@click.argument("series", nargs=-1, shell_complete=series_names, required=True)
@selection_options
@tree_option(help="The repository of a git range.  [default: the current directory's]")
@click.option("--json", "as_json", is_flag=True, help="Print only JSON on standard output.")
def show(series: tuple[str, ...], as_json: bool, **selection: Any) -> None:
    """Show what the input holds: revisions, patches, base, review replies and tags.

    SERIES is patch files, mails, an mbox, a Maildir, a directory, a shipped series' name, a git
    range, a lore or Patchwork URL, a Message-ID, or - for standard input.
    """
    from kpatch_lab.core import events
    from kpatch_lab.report.postings import as_data, as_text
    from kpatch_lab.series.directory import WORK_TREE_NAME
    from kpatch_lab.series.model import Selection
    from kpatch_lab.series.survey import survey

    found = survey(series, Selection(**selection))
    if found.directory and (found.directory / WORK_TREE_NAME / ".git").exists():
        events.note("These are the patch files. `run` takes the series' work tree instead.")
    data = as_data(found)
    text = json.dumps(data, indent=2) if as_json else as_text(data)
    click.echo(text.encode(sys.stdout.encoding or "utf-8", errors="backslashreplace"))
