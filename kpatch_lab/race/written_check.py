"""An order as the text of a check."""

from collections.abc import Sequence

from kpatch_lab.race.forcing import OTHERS_RUN
from kpatch_lab.verdict.races import Place, Race

_CHECK = """{table}

from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.proves
{marker}def test_race(guest, hold):
    {body}
"""


def race_check(race: Race, setup: Sequence[str], command: str, ends: bool, marker: str = "") -> str:
    """`setup` has statements, `command` is an expression, and `marker` a line above the check."""
    order = race.order
    body = [
        *setup,
        *(f"late = hold({_arguments(place)})" for place in order.late),
        f"held = hold({_arguments(order.held)})",
        f"process = guest.start({command})",
        "held.wait()",
        *("late.release()" for _ in order.late),
        f"held.let_run(process, at_most={OTHERS_RUN})",
        "held.release()",
        *([] if ends else ['guest.run("sleep 2")', "process.kill()"]),
        "process.wait()",
    ]
    return _CHECK.format(
        table="\n".join(f"# {line}" for line in race.table.splitlines()),
        marker=marker,
        body="\n    ".join(body),
    )


def _arguments(place: Place) -> str:
    stated = [f"statement={text!r}" for text in place.statement]
    stated += (f"{name}={n}" for name, n in (("nth", place.nth), ("skip", place.skip)) if n)
    return ", ".join([repr(place.function), *stated])
