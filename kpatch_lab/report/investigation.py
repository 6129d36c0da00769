"""What the results of `repro`, `bisect` and `replay` add to a report."""

from collections.abc import Iterator

from kpatch_lab.core.data import validated
from kpatch_lab.core.escaping import one_line
from kpatch_lab.core.text import clipped
from kpatch_lab.crash.text import crash_text
from kpatch_lab.verdict.investigation import BisectResult, ReplayComparison, ReproResult, Suspect
from kpatch_lab.verdict.result import Result
from kpatch_lab.verdict.trials import Tally

_MOST_SUSPECTS = 20


def paragraphs(result: Result) -> list[str]:
    """Untrusted text, to be shown line by line in a fixed width. None for most results."""
    blocks: list[list[str]] = []
    if isinstance(result, ReproResult):
        blocks += _repro(result)
    if isinstance(result, BisectResult):
        blocks += _bisect(result)
    if replay := (result.model_extra or {}).get("replay"):
        blocks.append(_replay(validated(ReplayComparison, replay, "replay")))
    return [clipped(text) for block in blocks if (text := "\n".join(block))]


def _repro(result: ReproResult) -> Iterator[list[str]]:
    if report := result.report:
        facts = {"The report": report.title, "commit": report.commit, "git tree": report.git_tree}
        facts |= {**report.links, "Reported-by": report.reported_by}
        yield [one_line(f"{label}: {value}") for label, value in facts.items() if value]
    for side, crashes in result.crashes.items():
        yield from ([f"On the {side} kernel: {crash_text(crash)}"] for crash in crashes)
    for side, race in result.races.items():
        yield [f"The {side} kernel fails in this order:", *race.table.splitlines()]
    yield [line for side, own in result.tallies.items() if own.runs for line in _counts(side, own)]


def _bisect(result: BisectResult) -> Iterator[list[str]]:
    yield from ([f"At the bad end: {crash_text(crash)}"] for crash in result.crashes)
    if result.race:
        yield ["It fails in this order:", *result.race.table.splitlines()]
    lines = [f"Looking for: {one_line(result.title)}"] if result.title else []
    for step in sorted(result.steps, key=lambda step: step.number):
        runs = f"{step.tally.reproduced}/{step.tally.runs} failed" if step.tally else ""
        lines.append(f"{step.state:8}{runs:15}{_suspect(step)}")
        lines += [f"{'':23}{one_line(step.why)}"] if step.why and step.tally else []
    yield lines
    yield [f"Suspect: {_suspect(suspect)}" for suspect in result.remaining[:_MOST_SUSPECTS]]
    if result.first_bad:
        yield [f"First bad: {_suspect(result.first_bad)}"]
    if result.first_fixed:
        yield [f"First fixed: {_suspect(result.first_fixed)}"]


def _replay(replay: ReplayComparison) -> list[str]:
    return [
        "What differs here:" if replay.differences else "Base, configs and tools are as recorded.",
        *(f"  {one_line(text, 1000)}" for text in replay.differences),
        "The result " + ("agrees." if replay.agrees else "does not agree with the recorded one:"),
        *(f"  {one_line(text)}" for text in replay.disagreements),
    ]


def _counts(side: str, counts: Tally) -> Iterator[str]:
    low, high = counts.interval
    yield (
        f"{side}: reproduced in {counts.reproduced} of {counts.runs} runs, {counts.rate:.0%} "
        f"(95% confidence: {low:.0%} to {high:.0%})"
    )
    for title, count in counts.different.items():
        yield f"  different, in {count}: {one_line(title)}"
    for status, count in counts.statuses.items():
        if status not in ("0", "none"):
            yield f"  the reproducer ended with status {status} in {count}"
    if counts.stopped:
        yield f"  the reproducer was stopped at its timeout in {counts.stopped}"
    if counts.said:
        yield f"  its output ends with: {one_line(counts.said)}"


def _suspect(suspect: Suspect) -> str:
    return f"{suspect.number} {suspect.commit[:12]} {one_line(suspect.subject)}"
