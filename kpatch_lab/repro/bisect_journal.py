"""Runs a bisection's trials, and keeps each until it ends, so that it can be taken up again."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from pydantic import ValidationError

from kpatch_lab.checks.reads import ReadJournal, Reads
from kpatch_lab.core import events
from kpatch_lab.core.cache import Cache, write_atomically
from kpatch_lab.core.data import Model
from kpatch_lab.observe.boot import boot_kernel
from kpatch_lab.observe.late_watch import late_watch
from kpatch_lab.observe.output import OutputDirectory
from kpatch_lab.postmortem.failure_policy import FailurePolicy
from kpatch_lab.postmortem.late_boot import LateBoot, idle_boot
from kpatch_lab.prepare.trees import Trees
from kpatch_lab.repro.bisect_probes import Probe
from kpatch_lab.repro.bisect_steps import Step
from kpatch_lab.repro.runner import BootedKernel
from kpatch_lab.repro.sampling import sample
from kpatch_lab.verdict.trials import Trial


class _Saved(Model):
    trials: dict[str, list[Trial]]
    owners: dict[str, str]
    reads: Reads


class BisectJournal:
    def __init__(self, probe: Probe, out: OutputDirectory, key: str, trees: Trees | None) -> None:
        """Make it while the checks' reads are recorded. A range of history has no `trees`."""
        reads = ReadJournal.current()
        assert reads
        self.probe, self._reads, self._trees, self._out = probe, reads, trees, out
        self._file = Cache.open().root / "bisections" / f"{key}.json"
        self._trials: dict[str, list[Trial]] = {}
        self._idle: LateBoot | None = None
        with suppress(OSError, ValidationError):
            saved = _Saved.model_validate_json(self._file.read_bytes())
            if saved.reads.still_hold():
                self._trials, probe.owners = saved.trials, saved.owners
                reads.add(saved.reads)
        if runs := sum(map(len, self._trials.values())):
            events.note(f"Going on with the bisection that was interrupted after {runs} runs.")

    def sample(
        self, step: Step, wanted: str | None, more: Callable[[Sequence[Trial]], int]
    ) -> list[Trial]:
        """Raises SeriesError if the step does not build or boot."""
        built = step.build(step.side)
        host, logs = built.host, self._out.for_kernel(built)
        trials = self._trials.setdefault(f"{built.kernel.key} {wanted}", [])
        if more(trials):
            snapshot = boot_kernel(built, FailurePolicy(), logs)
            self._idle = self._idle or idle_boot(host.launcher.cache, snapshot)
            late = late_watch(self._trees, self._idle, built.kernel)
            run = self.probe.on(BootedKernel(built, snapshot, late, logs), wanted)
            sample(
                run, trials, more, host.guests_at_once, f"try the {step.side} kernel", self._save
            )
        return trials

    def forget(self) -> None:
        """Whoever asks again after an answer wants it measured again."""
        self._file.unlink(missing_ok=True)

    def _save(self) -> None:
        saved = _Saved(trials=self._trials, owners=self.probe.owners, reads=self._reads.read())
        write_atomically(self._file, saved.model_dump_json())
