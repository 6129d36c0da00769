"""Runs a bisection's trials, and keeps each until it ends, so that it can be taken up again."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from kpatch_lab.checks.inquest import Inquest
from kpatch_lab.core import events
from kpatch_lab.core.cache import write_atomically
from kpatch_lab.verdict.trials import Trial
from kpatch_lab.workflows.bisect_probes import Probe
from kpatch_lab.workflows.bisect_steps import Step
from kpatch_lab.workflows.filing import boot_and_file, file_kernel
from kpatch_lab.workflows.output import OutputFolder
from kpatch_lab.workflows.record import RunRecord
from kpatch_lab.workflows.rig import Rig
from kpatch_lab.workflows.sampling import guests_at_once, sample

_FORM = TypeAdapter(dict[str, list[Trial]])


class Journal:
    def __init__(
        self, rig: Rig, probe: Probe, out: OutputFolder, record: RunRecord, key: str
    ) -> None:
        self.probe = probe
        self._rig, self._out, self._record = rig, out, record
        self._file = rig.launcher.cache.root / "bisections" / f"{key}.json"
        self._trials: dict[str, list[Trial]] = {}
        with suppress(OSError, ValidationError):
            self._trials = _FORM.validate_json(self._file.read_bytes())
        if runs := sum(map(len, self._trials.values())):
            events.note(f"Going on with the bisection that was interrupted after {runs} runs.")

    def logs(self, step: Step) -> Path:
        return self._out.for_kernel(self._rig.arch.name, step.side)

    def sample(
        self, step: Step, wanted: str | None, more: Callable[[Sequence[Trial]], int]
    ) -> list[Trial]:
        """Raises SeriesError if the step does not build or boot."""
        rig, kernels = self._rig, self._record.kernels
        source, kernel = step.build()
        if all(it.side != step.side for it in kernels):
            kernels.append(file_kernel(self._out, rig, step.side, kernel, source.tree))
        trials = self._trials.setdefault(f"{kernel.key} {wanted}", [])
        if more(trials):
            snapshot = boot_and_file(self._out, rig, step.side, kernel, Inquest())
            run = self.probe.on(snapshot, self.logs(step), wanted)
            sample(
                run, trials, more, guests_at_once(rig), f"try the {step.side} kernel", self._save
            )
        return trials

    def forget(self) -> None:
        """Whoever asks again after an answer wants it measured again."""
        self._file.unlink(missing_ok=True)

    def _save(self) -> None:
        write_atomically(self._file, _FORM.dump_json(self._trials).decode())
