"""A stage yields facts, which stand even if it fails later. A result is made of them."""

import hashlib
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import reduce
from typing import Any, TypeVar

from kpatch_lab import __version__
from kpatch_lab.core import events
from kpatch_lab.core.errors import LabError, SeriesError
from kpatch_lab.core.finding_kind import FindingKind
from kpatch_lab.core.policy import Policy
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.prepare.trees import Trees
from kpatch_lab.series.model import Patch, Series
from kpatch_lab.source.base import Base
from kpatch_lab.verdict import result
from kpatch_lab.verdict.decide import decide
from kpatch_lab.verdict.lines import Coverage
from kpatch_lab.verdict.result import BaseInfo, Finding, Result, Severity, Verdict

T = TypeVar("T")


@dataclass(frozen=True)
class SeriesUnderTest:
    series: Series
    second: Series | None = None  # the fix, or the revision to compare with
    policy: Policy = field(default_factory=Policy)
    judged: Series | None = None  # what the verdict is on, if not on `series`


# Each goes into the result's list of that name.
_LISTED: dict[str, type[result.ResultModel]] = {
    "checks": result.CheckResult,
    "findings": Finding,
    "mutants": result.MutantResult,
    "generated_mutants": result.GeneratedMutant,
    "kernels": result.KernelInfo,
    "timings": result.Timing,
    "diff": result.FileDiff,
    "reviews": result.Review,
    "structs": result.StructChange,
    "measurements": result.Measurement,
    "sizes": result.SizeChange,
}
# Of a SeriesUnderTest, a BaseInfo and a CoverageSummary, the last counts. The time is the start.
Fact = result.ResultModel | SeriesUnderTest | Coverage | events.Note | datetime
Yielding = Generator[Fact, None, T]


def of_type(facts: Iterable[Fact], kind: type[T]) -> tuple[T, ...]:
    return tuple(fact for fact in facts if isinstance(fact, kind))


def inconclusive(kind: FindingKind, message: str, arch: str | None = None) -> Finding:
    return Finding(kind=kind, severity=Severity.INCONCLUSIVE, message=message, arch=arch)


def failure(error: SeriesError, arch: str | None) -> Finding:
    place: dict[str, Any] = {"patch": error.patch, "file": error.file, "line": error.line}
    return Finding(kind=error.kind, severity=Severity.FAIL, message=str(error), arch=arch, **place)


def attempt(stage: Yielding[T], arch: str | None = None) -> tuple[list[Fact], T | None]:
    """What it yields and what it returns. Any error but bad input becomes its last fact."""
    facts: list[Fact] = []
    try:
        while True:
            facts.append(next(stage))
    except StopIteration as end:
        return facts, end.value
    except SeriesError as error:
        last = failure(error, arch)
    except (LabError, OSError) as error:
        last = inconclusive(FindingKind.LAB, str(error), arch)
    return [*facts, last], None


def record(stage: Yielding[T], arch: str | None = None) -> tuple[list[Fact], T | None]:
    """As `attempt`, with the notes, reviews and timings that were announced meanwhile."""
    heard: list[Fact] = [datetime.now(UTC)]

    def listen(event: events.Event) -> None:
        match event:
            case events.Note():
                heard.append(event)
            case events.Reviewed(kind, on_arch, not_run):
                heard.append(result.Review(kind=kind, arch=on_arch, not_run=not_run))
            case events.Finished(done, seconds):
                named = {"stage": done.name, "title": done.title, "outcome": done.outcome}
                heard.append(result.Timing(**named, seconds=round(seconds, 3)))

    with events.subscribed(listen):
        facts, value = attempt(stage, arch)
    return [*heard, *facts], value


def base_info(declared: str | None, base: Base, trees: Trees | None = None) -> BaseInfo:
    return BaseInfo(
        declared=declared,
        actual=str(base.version),
        origin=base.origin,
        commit=base.user_commit,
        tree=base.source.tree,
        reason=trees.reason if trees else None,
        substitute=bool(trees and trees.substitute),
    )


def coverage_in(facts: Iterable[Fact]) -> Coverage:
    """Of all architectures together."""
    return reduce(Coverage.merged, of_type(facts, Coverage), Coverage())


def series_in(plan: Plan, facts: Sequence[Fact]) -> SeriesUnderTest:
    unread = SeriesUnderTest(Series(" ".join(plan.names)))
    return (unread, *of_type(facts, SeriesUnderTest))[-1]


def make_result(plan: Plan, facts: Sequence[Fact]) -> Result:
    """With the verdict on a series."""
    checks, mutants = of_type(facts, result.CheckResult), of_type(facts, result.MutantResult)
    regressions_fail = series_in(plan, facts).policy.regression == "fail"
    verdict, cause = decide(checks, of_type(facts, Finding), mutants, regressions_fail)
    return Result(**result_fields(plan, facts, verdict, cause))


def result_fields(
    plan: Plan, facts: Sequence[Fact], verdict: Verdict, cause: str
) -> dict[str, Any]:
    """Those that the result of every command has."""
    tested = series_in(plan, facts)
    series = tested.judged or tested.series
    started = (*of_type(facts, datetime), datetime.now(UTC))[0]
    return {name: of_type(facts, kind) for name, kind in _LISTED.items()} | {
        "schema": 1,
        "lab_version": __version__,
        "command": plan.command,
        "verdict": verdict,
        "cause": cause,
        "series": result.SeriesInfo(
            title=series.title,
            patches=tuple(map(_patch_info, series.patches)),
            requires=tuple(required.title for required in series.requires),
            links=series.links,
            subject=series.subject,
            revision=series.revision,
            message_id=series.message_id,
        ),
        "base": (BaseInfo(declared=plan.base), *of_type(facts, BaseInfo))[-1],
        "coverage": (None, *of_type(facts, result.CoverageSummary))[-1],
        "notes": tuple(dict.fromkeys(note.text for note in of_type(facts, events.Note))),
        "selection": plan.keyword,
        "started": started.isoformat(timespec="seconds"),
        "policy": tested.policy.departures,
    }


def _patch_info(patch: Patch) -> result.PatchInfo:
    return result.PatchInfo(
        number=patch.number,
        subject=patch.subject,
        message_id=patch.message_id,
        author=f"{patch.author_name} <{patch.author_email}>".strip() if patch.author_email else "",
        sha256=hashlib.sha256(patch.diff).hexdigest(),
    )
