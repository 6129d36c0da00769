"""Whether a reproducer's clean runs went through the fix, and through the function that crashed."""

from collections.abc import Collection

from kpatch_lab.core.policy import Policy
from kpatch_lab.crash.model import Crash
from kpatch_lab.observe.coverage import CoverageTracer, compiled_coverage
from kpatch_lab.observe.facts import Yielding
from kpatch_lab.observe.marked_diff import marked_diff
from kpatch_lab.prepare.kernels import Kernels
from kpatch_lab.source.c.changed_code import ChangedCode, counterparts
from kpatch_lab.source.store import GitStore, Source
from kpatch_lab.source.unbuilt import unbuilt_code
from kpatch_lab.verdict.evidence import Scope, accepted_as, judge_evidence
from kpatch_lab.verdict.investigation import ReproOutcome
from kpatch_lab.verdict.reproduction import Judgement
from kpatch_lab.verdict.result import Accepted, Severity

_NOT_REACHED = (
    "With the fix the reproducer no longer gets to {0}(), where it crashed, so the bug may still "
    "be there. If the fix is meant to refuse it earlier, say so in the fix's series.toml:\n"
    '  [policy.accept]\n  {0} = "the reason"'
)


def crashed_code(
    crash: Crash | None, store: GitStore, old: Source, new: Source
) -> list[ChangedCode] | None:
    """Its function as `new` has it: empty if that is gone, None if the crash names no place."""
    frames = (frame for frame in crash.frames if not frame.inlined) if crash else ()
    frame = next((frame for frame in frames if crash and frame.function == crash.function), None)
    if frame and frame.file and frame.line and store.has_file(old, frame.file):
        return counterparts(store, old, new, frame.file, frame.line)
    return None


class FixEvidence:
    def __init__(self, kernels: Kernels, crash: Crash | None, policy: Policy) -> None:
        self._kernels, self._policy, trees = kernels, policy, kernels.trees
        self._ends = trees.store, trees.parent, trees.patched
        self._function = crash.function if crash else ""
        self._crashed = crashed_code(crash, *self._ends)

    @property
    def code(self) -> list[ChangedCode]:
        """All that has to be traced."""
        return [*self._kernels.trees.changed_code, *(self._crashed or ())]

    def objection(
        self, tracer: CoverageTracer, pending: Collection[str]
    ) -> Yielding[Judgement | None]:
        """`pending` is what the clean runs left for later. It yields the lines that ran."""
        kernels, trees = self._kernels, self._kernels.trees
        coverage = compiled_coverage(kernels).narrowed_by(tracer.coverage(trusts_exits=True))
        # Nothing else shows that the reproducer gets to what has taken a removed function's place.
        vouched_for = bool(self._crashed)
        unbuilt = unbuilt_code(*self._ends, trees.changed, ())
        arches = [kernels.patched.arch.kernel_arch]
        scope = Scope(trees.changed, trees.changed_code, unbuilt, arches, vouched_for)
        findings, summary = judge_evidence(scope, coverage, self._policy)
        yield summary
        yield from marked_diff(trees, coverage)

        if self._crashed and not any(map(tracer.coverage(boots=False).has_entered, self._crashed)):
            reason = accepted_as(self._function, self._crashed[0].path, self._policy)
            if reason is None:
                return ReproOutcome.NOT_FIXED, _NOT_REACHED.format(self._function)
            accepted = (*summary.accepted, Accepted(name=self._function, reason=reason))
            yield summary.model_copy(update={"accepted": accepted})
        for unit in self.code:
            if unit.name in pending and not coverage.has_entered(unit):
                return ReproOutcome.INCONCLUSIVE, (
                    f"With the fix, {unit.name}() was still to run when each run ended, so the "
                    "crash may only come later. Have the reproducer sleep until it has run."
                )
        if gaps := [finding for finding in findings if finding.severity is not Severity.WARN]:
            what = gaps[0].message.partition("\n")[0]
            return ReproOutcome.INCONCLUSIVE, (
                f"The crash did not come, but that may not be the fix's doing. {what}"
            )
        if self._crashed is None and not summary.executed:
            return ReproOutcome.INCONCLUSIVE, (
                "The crash names no place in the source and the fix has no statement, so nothing "
                "shows that the reproducer still gets to the bug."
            )
        return None
