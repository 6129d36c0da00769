"""The verdicts of many series: a line for each, and one page for all."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from kpatch_lab.core.escaping import one_line
from kpatch_lab.report import not_run, summary
from kpatch_lab.report.formats import html
from kpatch_lab.verdict.result import Result, Verdict

_PENDING, _INTERRUPTED = "pending", "interrupted"


@dataclass(frozen=True)
class IndexEntry:
    name: str
    directory: str  # beside the page
    result: Result | None = None  # None until it is judged
    is_earlier: bool = False  # an earlier run finished it
    is_interrupted: bool = False  # the batch ended without it

    @property
    def state(self) -> str:
        if self.result:
            return self.result.verdict
        return _INTERRUPTED if self.is_interrupted else _PENDING


def line(entry: IndexEntry) -> str:
    assert entry.result
    result = entry.result
    earlier = ", from an earlier run" if entry.is_earlier else ""
    first = f"{entry.state:13}{entry.name}{summary.evidence(result)}"
    said = summary.headline(result.cause) if result.cause else summary.caveat(result)
    more = (f"\n{'':13}{one_line(text)}" for text in (said, not_run.sentence(result)) if text)
    return one_line(first + summary.qualifications(result) + earlier, None) + "".join(more)


def tally(entries: Sequence[IndexEntry]) -> str:
    counts = Counter(entry.state for entry in entries)
    states = (*Verdict, _PENDING, _INTERRUPTED)
    parts = (f"{counts[state]} {state}" for state in states if counts[state])
    return f"{len(entries)} series: " + ", ".join(parts)


def render(entries: Sequence[IndexEntry]) -> str:
    return html.page("index.html.j2", entries=entries, tally=tally(entries))
