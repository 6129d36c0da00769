"""The marker `enters`: a check that no longer gets to its function shows nothing about it."""

from collections.abc import Iterator, Sequence

from kpatch_lab.core import events
from kpatch_lab.core.errors import InputError, suggestion
from kpatch_lab.core.finding_kind import FindingKind
from kpatch_lab.observe.coverage import CoverageTracer
from kpatch_lab.observe.facts import inconclusive
from kpatch_lab.observe.runner import KernelRunner
from kpatch_lab.prepare.trees import Trees
from kpatch_lab.source.c.changed_code import ChangedCode, counterparts
from kpatch_lab.source.c.files import read_c_file
from kpatch_lab.validate.job import ArchJob
from kpatch_lab.verdict.evidence import accepted_as
from kpatch_lab.verdict.lines import Coverage
from kpatch_lab.verdict.observation import Check, Runs, Status
from kpatch_lab.verdict.result import Finding

_NOT_ENTERED = (
    "{check} passes with the series, but does not get to {name}(), so a bug may still be there.\n"
    "If the series is meant to keep it away, accept that in series.toml or a --policy:\n"
    '  [policy.accept]\n  {name} = "the reason"'
)


class RequiredEntries:
    def __init__(self, job: ArchJob, checks: Sequence[Check]) -> None:
        self._job = job
        self._marked = [check for check in checks if check.enters and job.plan.traces_coverage]
        self._units = {
            entry: _in_the_patched_tree(job.trees, check, *entry)
            for check in self._marked
            for entry in check.enters
        }
        self._coverage: dict[Check, Coverage] = {}

    @property
    def code(self) -> list[ChangedCode]:
        """All that has to be traced for them."""
        return [unit for units in self._units.values() for unit in units]

    def observe(
        self, runner: KernelRunner, checks: Sequence[Check], tracer: CoverageTracer
    ) -> Runs:
        """On the patched kernel. Each marked check runs apart, so no other can vouch for it."""
        patched, runs = runner.kernels.built("patched"), Runs()
        for check in self._marked:
            earlier = tracer.logs()
            runs |= runner.check(patched, [check], tracer.trace)
            self._coverage[check] = tracer.coverage(boots=False, without=earlier)
        others = [check for check in checks if check not in self._marked]
        return runs | runner.observe(patched, others, tracer.trace)

    def findings(self, patched: Runs) -> Iterator[Finding]:
        for check in self._marked:
            if not any(run.status is Status.PASSED for run in patched.get(check.id, ())):
                continue
            for name, path in check.enters:
                if self._has_entered(check, self._units[name, path]):
                    continue
                if reason := accepted_as(name, path, self._job.policy):
                    events.note(f"{check.id} does not get to {name}(), as accepted: {reason}")
                else:
                    message = _NOT_ENTERED.format(check=check.id, name=name)
                    yield inconclusive(FindingKind.NOT_EXECUTED, message, self._job.arch)

    def _has_entered(self, check: Check, units: Sequence[ChangedCode]) -> bool:
        coverage = self._coverage.get(check, Coverage())
        if units:
            return any(map(coverage.has_entered, units))
        # The series removes it, and any changed function may have taken its place.
        marks = set(map(coverage.has_entered, self._job.trees.changed_code))
        return True in marks and False not in marks


def _in_the_patched_tree(trees: Trees, check: Check, name: str, path: str) -> list[ChangedCode]:
    """Empty if the series removes it."""
    store, names = trees.store, set()
    for source in (trees.parent, trees.patched):
        found = read_c_file(store, source, path).functions if store.has_file(source, path) else []
        for function in found:
            if function.name == name:
                return counterparts(store, source, trees.patched, path, function.lines.start)
            names.add(function.name)
    raise InputError(
        f"{check.id}: enters() names {name}(), which {path} does not define."
        + suggestion(name, names)
    )
