"""Runs a bisection's trials, and keeps each until it ends, so that it can be taken up again."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from pydantic import ValidationError

from kpatch_lab.build.objects.code import code_digest
from kpatch_lab.checks.reads import ReadJournal, Reads
from kpatch_lab.core import events
from kpatch_lab.core.cache import Cache, write_atomically
from kpatch_lab.core.data import Model
from kpatch_lab.core.errors import SeriesError
from kpatch_lab.core.finding_kind import FindingKind
from kpatch_lab.observe.output import OutputDirectory
from kpatch_lab.postmortem.failure_policy import FailurePolicy
from kpatch_lab.postmortem.late_boot import LateBoot
from kpatch_lab.prepare.kernels import BuiltKernel
from kpatch_lab.repro.bisect_probes import Probe
from kpatch_lab.repro.bisect_steps import Step
from kpatch_lab.repro.experiments import Experiment, Experimenter, ExperimentResult, More
from kpatch_lab.repro.runner import BootedKernel, boot_for_trials
from kpatch_lab.repro.sampling import sample
from kpatch_lab.verdict.trials import Trial


class _Saved(Model):
    trials: dict[str, list[Trial]]
    owners: dict[str, str]
    reads: Reads
    elsewhere: dict[str, ExperimentResult]


class BisectJournal:
    def __init__(self, probe: Probe, out: OutputDirectory, key: str) -> None:
        """Make it while the checks' reads are recorded."""
        reads = ReadJournal.current()
        assert reads
        self.probe, self._reads, self._out = probe, reads, out
        self._file = Cache.open().root / "bisections" / f"{key}.json"
        self._trials: dict[str, list[Trial]] = {}
        self._elsewhere: dict[str, ExperimentResult] = {}  # by side
        self._codes: dict[int, str] = {}  # by step, in the order tried
        self._idle: LateBoot | None = None
        with suppress(OSError, ValidationError):
            saved = _Saved.model_validate_json(self._file.read_bytes())
            if saved.reads.still_hold():
                self._trials, probe.owners = saved.trials, saved.owners
                self._elsewhere = saved.elsewhere
                reads.add(saved.reads)
        if runs := sum(map(len, self._trials.values())):
            events.note(f"Going on with the bisection that was interrupted after {runs} runs.")

    def sample(self, step: Step, wanted: str | None, more: More) -> list[Trial]:
        """Raises SeriesError if the step does not build or boot."""
        if done := self._elsewhere.get(step.side):
            if done.why_not:
                raise SeriesError(FindingKind.BUILD, done.why_not)
            return list(done.trials)
        built = step.build(step.side)
        code = self._codes[step.suspect.number] = code_digest(built.kernel)
        trials = self._trials.setdefault(f"{code} {wanted}", [])
        title = f"try the {step.side} kernel"
        if more(trials):
            run = self.probe.on(self.boot(built), wanted)
            sample(run, trials, more, built.host.guests_at_once, title, self._save)
        return trials

    def keep(self, step: Step, wanted: str | None, trials: list[Trial]) -> None:
        """For the steps with its code, once it is known which failure these runs have shown."""
        self._trials.setdefault(f"{self._codes[step.suspect.number]} {wanted}", trials)

    def twin_of(self, step: Step) -> int | None:
        """The earlier step that has the same code."""
        number, codes = step.suspect.number, self._codes
        first = next((other for other in codes if codes[other] == codes.get(number)), None)
        return None if first == number else first

    def boot(self, built: BuiltKernel) -> BootedKernel:
        booted = boot_for_trials(built, FailurePolicy(), self._out.for_kernel(built), self._idle)
        self._idle = booted.idle
        return booted

    def try_on_workers(
        self, hosts: Experimenter, experiment: Callable[[Step], Experiment], untried: Sequence[Step]
    ) -> Step:
        """One of `untried` that a worker has tried. They take evenly spaced ones, all at once."""
        if not any(step.side in self._elsewhere for step in untried):
            count = min(max(hosts.slots(), 1), len(untried))
            experiments = []
            for at in range(1, count + 1):
                step = untried[len(untried) * at // (count + 1)]
                try:
                    experiments.append(experiment(step))
                except SeriesError as error:
                    self._elsewhere[step.side] = ExperimentResult(why_not=str(error))
            results = hosts.perform(experiments, self._out)
            self._elsewhere |= zip((own.side for own in experiments), results, strict=True)
            self._save()
        return next(step for step in untried if step.side in self._elsewhere)

    def forget(self) -> None:
        """Whoever asks again after an answer wants it measured again."""
        self._file.unlink(missing_ok=True)

    def _save(self) -> None:
        saved = _Saved(
            trials=self._trials,
            owners=self.probe.owners,
            reads=self._reads.read(),
            elsewhere=self._elsewhere,
        )
        write_atomically(self._file, saved.model_dump_json())
