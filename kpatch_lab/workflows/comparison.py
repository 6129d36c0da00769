"""Base against patched, and the mutants, on one architecture."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from kpatch_lab.build.failure import BuildFailed
from kpatch_lab.build.kernel import Kernel
from kpatch_lab.checks.boot import BUILT_IN, Boot, boot_failure_text, built_in_runs, read_boot
from kpatch_lab.checks.plan import Target
from kpatch_lab.checks.pytest_runner import Suite
from kpatch_lab.core import events
from kpatch_lab.core.cache import file_sha256
from kpatch_lab.core.errors import KpatchLabError, LabError, SeriesError, suggestion
from kpatch_lab.guest.snapshot import BootFailed
from kpatch_lab.series.model import Mutant
from kpatch_lab.source.apply import apply_patches
from kpatch_lab.source.store import Source
from kpatch_lab.verdict.compare import compare
from kpatch_lab.verdict.findings import boot_findings, detector_findings
from kpatch_lab.verdict.mutants import judge_mutant, mutant_error
from kpatch_lab.verdict.observation import Check, Observation
from kpatch_lab.verdict.result import CheckResult, Finding, KernelInfo, MutantResult
from kpatch_lab.workflows.kernels import Kernels
from kpatch_lab.workflows.output import OutputFolder
from kpatch_lab.workflows.rig import Rig
from kpatch_lab.workflows.trees import Trees

Runs = dict[str, list[Observation]]


@dataclass
class Tally:
    """What a run has found so far. It is kept when a later stage fails."""

    checks: list[CheckResult] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    mutants: list[MutantResult] = field(default_factory=list)
    kernels: list[KernelInfo] = field(default_factory=list)
    compiled_files: set[str] = field(default_factory=set)


@dataclass
class Comparison:
    rig: Rig
    trees: Trees
    suite: Suite
    checks: Sequence[Check]
    repeat: int
    out: OutputFolder
    tally: Tally

    def __post_init__(self) -> None:
        self._arch = self.rig.arch.name
        self._kernels = Kernels(self.rig, self.trees)
        self._patched_runs: Runs = {}

    def run(self) -> None:
        base = self._build("base", self.trees.base, lambda: self._kernels.base)
        base_boot = self._boot("base", base)
        patched = self._build("patched", self.trees.patched, lambda: self._kernels.patched)
        patched_boot = self._boot("patched", patched)
        self.tally.compiled_files |= base.compiled_files | patched.compiled_files

        if self.checks:
            base_runs = self._check("base", base, patched, self.checks)
            self._patched_runs = self._check("patched", patched, patched, self.checks)
        else:
            base_runs, self._patched_runs = built_in_runs(base_boot), built_in_runs(patched_boot)
        self.tally.checks += [
            compare(check, self._arch, base_runs[check.id], self._patched_runs[check.id])
            for check in self.checks or BUILT_IN
        ]
        # A check with guest settings of its own had a boot of its own.
        before, after = (
            base_boot.with_those_of(base_runs),
            patched_boot.with_those_of(self._patched_runs),
        )
        self.tally.findings += boot_findings(self._arch, before.reports, after.reports)
        self.tally.findings += detector_findings(self._arch, after.detectors_off)

    def names_a_check_of(self, mutant: Mutant) -> bool:
        return any(map(self._named, mutant.expected_catchers))

    def try_mutant(self, mutant: Mutant, every_check: Sequence[Check]) -> MutantResult:
        """Run on the mutant the checks that it names. `every_check` spans all architectures."""
        functions = [check.id.partition("[")[0].rpartition("::")[2] for check in every_check]
        unknown = [
            f"it names the check {name}, which does not exist.{suggestion(name, functions)}"
            for name in mutant.expected_catchers
            if not any(check.is_named(name) for check in every_check)
        ]
        if unknown:
            return mutant_error(mutant.name, self._arch, unknown)
        named = [check for name in mutant.expected_catchers for check in self._named(name)]
        side = f"mutant-{mutant.name}"
        try:
            sources = apply_patches(self.trees.store, self.trees.patched, mutant.patches)
            kernel = self._build(
                side,
                sources[-1],
                lambda: self._kernels.mutant(mutant.name, mutant.patches, sources),
            )
            self._boot(side, kernel)
        except SeriesError as error:
            return mutant_error(mutant.name, self._arch, [str(error)])
        runs = self._check(side, kernel, kernel, named)
        return judge_mutant(mutant.name, self._arch, self._patched_runs, runs)

    def _named(self, name: str) -> list[Check]:
        return [check for check in self.checks if check.is_named(name)]

    def _build(self, side: str, source: Source, build: Callable[[], Kernel]) -> Kernel:
        try:
            kernel = build()
        except KpatchLabError as error:
            if isinstance(error.__cause__, BuildFailed):
                log = self.out.for_kernel(self._arch, side) / "build.log"
                log.write_text(error.__cause__.log, encoding="utf-8")
            raise
        logs = self.out.for_kernel(self._arch, side)
        shutil.copyfile(kernel.build_log, logs / "build.log")
        config = shutil.copyfile(kernel.config_file, logs / "kernel.config")
        launcher = self.rig.launcher
        self.tally.kernels.append(
            KernelInfo(
                arch=self._arch,
                side=side,
                release=kernel.release,
                tree=source.tree,
                config=str(config.relative_to(self.out.path)),
                config_sha256=file_sha256(config),
                toolchain=self.rig.toolchain.description,
                qemu=launcher.qemu.version,
                accelerator=launcher.qemu.accelerator.name,
            )
        )
        return kernel

    def _boot(self, side: str, kernel: Kernel) -> Boot:
        log = self.out.for_kernel(self._arch, side) / "boot.log"
        try:
            with events.stage("boot", f"boot {self._kernels.title(side)}"):
                snapshot = self.rig.launcher.snapshot(kernel, self.rig.settings)
        except BootFailed as error:
            log.write_text(error.console, encoding="utf-8")
            message = f"The {side} kernel does not boot on {self._arch}: {boot_failure_text(error)}"
            raise (LabError(message) if side == "base" else SeriesError("boot", message)) from error
        log.write_text(snapshot.boot_log, encoding="utf-8")
        return read_boot(snapshot)

    def _check(
        self, side: str, kernel: Kernel, headers_of: Kernel, checks: Sequence[Check]
    ) -> Runs:
        target = Target(
            cache=self.rig.launcher.cache.root,
            kernel=kernel.folder,
            headers=headers_of.headers,
            settings=self.rig.settings,
            logs=self.out.for_kernel(self._arch, side),
        )
        return self.suite.run(checks, target, self.repeat, self._kernels.title(side))
