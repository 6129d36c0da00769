"""Options that say which posting to take from an input that holds several."""

import re

import click

from kpatch_lab.cli.common import together


def _revision(_: click.Context, __: click.Parameter, value: str | None) -> int | None:
    if value is None:
        return None
    if not (match := re.fullmatch(r"[vV]?([0-9]{1,3})", value.strip())):
        raise click.BadParameter("it must be a number, as in 2 or v2")
    return int(match[1])


# The fields of `series.model.Selection`.
selection_options = together(
    click.option(
        "--revision",
        metavar="N",
        callback=_revision,
        help="Take this revision of the series, as in 2 or v2.  [default: the latest]",
    ),
    click.option(
        "--pick",
        metavar="N|MESSAGE-ID",
        help="Take exactly this posting: its number in the list of candidates, or a mail of it.",
    ),
    click.option(
        "--refresh", is_flag=True, help="Fetch the thread or bug again, even if it is cached."
    ),
)
