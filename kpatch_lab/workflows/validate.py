"""From a series to its verdict."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kpatch_lab import __version__
from kpatch_lab.build.kconfig import defined_options
from kpatch_lab.checks.pytest_runner import Suite
from kpatch_lab.core import events
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.errors import InputError, LabError, SeriesError, suggestion
from kpatch_lab.series.model import Mutant, Series
from kpatch_lab.series.reader import read_mutants
from kpatch_lab.source.base import Base
from kpatch_lab.verdict.decide import decide
from kpatch_lab.verdict.findings import not_compiled_findings
from kpatch_lab.verdict.observation import Check
from kpatch_lab.verdict.result import (
    BaseInfo,
    Finding,
    PatchInfo,
    Result,
    SeriesInfo,
    Severity,
    Timing,
)
from kpatch_lab.workflows.comparison import Comparison, Tally
from kpatch_lab.workflows.inputs import Inputs, revision_to_compare, series_to_judge
from kpatch_lab.workflows.options import Options
from kpatch_lab.workflows.output import OutputFolder
from kpatch_lab.workflows.rig import prepare_rig
from kpatch_lab.workflows.trees import NoBaseFits, Trees, compared_with, prepare_trees

_NO_CHECKS = (
    "The series has no checks. All that was tested is that it builds, boots and adds no kernel "
    "warning at boot; nothing more was shown."
)
_NO_PATCHES = "The series has no patches yet, so both sides are the base."


@dataclass(frozen=True)
class RunOptions:
    checks: tuple[Path, ...] = ()
    repeat: int = 1
    mutants: bool = False
    out: Path | None = None
    keyword: str | None = None
    against: tuple[str, ...] = ()


def validate(inputs: Inputs, options: Options, run: RunOptions) -> tuple[Result, Path]:
    """The result and the folder that holds it. Bad input is raised; all else is in the result."""
    cache = Cache.open()
    validation = _Validation(cache, inputs, options, run)
    with events.subscribed(validation.record), validation.as_findings(None):
        validation.run()
    result = validation.result()
    validation.out.write_result(result)
    return result, validation.out.path


def _refuse_unknown_options(trees: Trees, checks: Sequence[Check]) -> None:
    """A check that needs a misspelt option would be skipped for ever."""
    needed = {option: check.id for check in checks for option in check.needed_options}
    sources = (trees.base, trees.patched) if needed else ()
    known = {
        f"CONFIG_{name}" for source in sources for name in defined_options(trees.store, source)
    }
    for option, check_id in needed.items():
        if option not in known:
            nearest = suggestion(option, known)
            raise InputError(f"{check_id} needs {option}, which neither tree has.{nearest}")


class _Validation:
    def __init__(self, cache: Cache, inputs: Inputs, options: Options, run: RunOptions) -> None:
        self.cache = cache
        self.inputs = inputs
        self.series = Series(" ".join(inputs.names))  # until it has been read
        self.options = options
        self.run_options = run
        self.out = OutputFolder(cache, run.out)
        self.tally = Tally()
        self.base = BaseInfo(declared=options.base)
        self.notes: list[str] = []
        self.timings: list[Timing] = []

    def run(self) -> None:
        cache, options, keyword = self.cache, self.options, self.run_options.keyword
        self.series = series = series_to_judge(self.inputs, options)
        self.base = BaseInfo(declared=options.declared_base(series))
        against = None
        if self.run_options.against:
            against = revision_to_compare(self.run_options.against, self.inputs, options)
        mutants = read_mutants(series) if self.run_options.mutants else ()
        owner = against if against and not series.checks else series
        paths = tuple(path.resolve() for path in self.run_options.checks) or owner.checks
        if mutants and not paths:
            raise InputError("--mutants was given, but there are no checks to catch them.")
        if keyword is not None and (mutants or not paths):
            raise InputError("-k selects among a series' checks, and does not go with --mutants.")
        if not paths:
            self.notes.append(_NO_CHECKS)
        architectures = options.architectures(series)
        suites = [Suite(paths, owner.fixtures, arch.name, keyword) for arch in architectures]
        checks = [suite.collect() if paths else () for suite in suites]
        if against:
            # What a check proves, it proves against the base. Both revisions should pass it.
            checks = [tuple(c.model_copy(update={"proves": False}) for c in own) for own in checks]
        rigs = [prepare_rig(cache, arch, series, options) for arch in architectures]

        trees = self._prepare_trees(against)
        if not series.patches:
            self.tally.findings.append(
                Finding(kind="empty", severity=Severity.INCONCLUSIVE, message=_NO_PATCHES)
            )
        _refuse_unknown_options(trees, [check for own in checks for check in own])

        finished = []
        for rig, suite, own in zip(rigs, suites, checks, strict=True):
            repeat = self.run_options.repeat
            comparison = Comparison(rig, trees, suite, own, repeat, self.out, self.tally)
            with self.as_findings(rig.arch.name):
                comparison.run()
                finished.append(comparison)
        if len(finished) == len(rigs):
            changed = trees.store.changed_files(trees.beneath, trees.patched)
            self.tally.findings += not_compiled_findings(changed, self.tally.compiled_files)
            self._try_mutants(mutants, finished)

    def _prepare_trees(self, against: Series | None) -> Trees:
        try:
            trees = prepare_trees(self.cache, self.series, self.options)
        except NoBaseFits as error:
            self._record_base(error.base)
            raise
        self._record_base(trees.found, reason=trees.reason, substitute=trees.substitute)
        if against:
            self.base = self.base.model_copy(
                update={"against": f"{against.title} (v{against.revision})"}
            )
            return compared_with(trees, against, self.options)
        return trees

    def _record_base(self, base: Base, reason: str | None = None, substitute: bool = False) -> None:
        self.base = BaseInfo(
            declared=self.base.declared,
            actual=str(base.version),
            origin=base.origin,
            commit=base.user_commit,
            tree=base.source.tree,
            reason=reason,
            substitute=substitute,
        )

    def _try_mutants(self, mutants: Sequence[Mutant], comparisons: Sequence[Comparison]) -> None:
        """Each is tried on the first architecture that has a check that it names."""
        every_check = [check for comparison in comparisons for check in comparison.checks]
        for mutant in mutants:
            able = (each for each in comparisons if each.names_a_check_of(mutant))
            self.tally.mutants.append(next(able, comparisons[0]).try_mutant(mutant, every_check))

    @contextmanager
    def as_findings(self, arch: str | None) -> Iterator[None]:
        try:
            yield
        except SeriesError as error:
            self.tally.findings.append(
                Finding(
                    kind=error.kind,
                    severity=Severity.FAIL,
                    message=str(error),
                    arch=arch,
                    patch=error.patch,
                    file=error.file,
                    line=error.line,
                )
            )
        except (LabError, OSError) as error:
            self.tally.findings.append(
                Finding(kind="lab", severity=Severity.INCONCLUSIVE, message=str(error), arch=arch)
            )

    def record(self, event: events.Event) -> None:
        if isinstance(event, events.Note) and event.text not in self.notes:
            self.notes.append(event.text)
        elif isinstance(event, events.Finished):
            stage, seconds = event.stage, round(event.seconds, 3)
            self.timings.append(
                Timing(stage=stage.name, title=stage.title, seconds=seconds, outcome=stage.outcome)
            )

    def result(self) -> Result:
        tally, series = self.tally, self.series
        verdict, cause = decide(tally.checks, tally.findings, tally.mutants)
        return Result(
            schema=1,
            lab_version=__version__,
            verdict=verdict,
            cause=cause,
            series=SeriesInfo(
                title=series.title,
                patches=tuple(
                    PatchInfo(number=p.number, subject=p.subject, message_id=p.message_id)
                    for p in series.patches
                ),
                requires=tuple(required.title for required in series.requires),
                links=series.links,
                revision=series.revision,
                message_id=series.message_id,
            ),
            base=self.base,
            checks=tuple(tally.checks),
            findings=tuple(tally.findings),
            mutants=tuple(tally.mutants),
            notes=tuple(self.notes),
            kernels=tuple(tally.kernels),
            timings=tuple(self.timings),
            selection=self.run_options.keyword,
        )
