"""Builds, boots and checks any one kernel of a run, and files its logs."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from kpatch_lab.build.failure import BuildFailed
from kpatch_lab.build.kernel import Kernel
from kpatch_lab.checks import terminal
from kpatch_lab.checks.boot import Boot, boot_failure_text, read_boot
from kpatch_lab.checks.inquest import Inquest
from kpatch_lab.checks.plan import Target
from kpatch_lab.checks.pytest_runner import Suite
from kpatch_lab.core.cache import file_sha256
from kpatch_lab.core.errors import KpatchLabError, SeriesError
from kpatch_lab.guest.snapshot import BootFailed
from kpatch_lab.guest.trace import Trace
from kpatch_lab.source.store import Source
from kpatch_lab.verdict.observation import Check, Runs
from kpatch_lab.verdict.result import KernelInfo
from kpatch_lab.workflows.inquests import inquest_for
from kpatch_lab.workflows.kernels import BaseDoesNotWork, Kernels
from kpatch_lab.workflows.output import OutputFolder
from kpatch_lab.workflows.rig import Rig


@dataclass(frozen=True)
class Side:
    name: str  # base, patched, patch-N or mutant-NAME
    source: Source
    kernel: Kernel


@dataclass
class Sides:
    rig: Rig
    kernels: Kernels
    suite: Suite
    repeat: int
    out: OutputFolder
    used: list[KernelInfo] = field(default_factory=list)
    _inquests: dict[tuple[str, Source], Inquest] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if self.rig.on_failure:
            terminal.require_terminal()

    @property
    def arch(self) -> str:
        return self.rig.arch.name

    def build(self, name: str, source: Source, build: Callable[[], Kernel]) -> Side:
        try:
            kernel = build()
        except KpatchLabError as error:
            if isinstance(error.__cause__, BuildFailed):
                self.file_build_log(name, error.__cause__.log)
            raise
        logs = self.out.for_kernel(self.arch, name)
        shutil.copyfile(kernel.build_log, logs / "build.log")
        config = shutil.copyfile(kernel.config_file, logs / "kernel.config")
        qemu = self.rig.launcher.qemu
        self.used[:] = [it for it in self.used if (it.arch, it.side) != (self.arch, name)]
        self.used.append(
            KernelInfo(
                arch=self.arch,
                side=name,
                release=kernel.release,
                tree=source.tree,
                config=str(config.relative_to(self.out.path)),
                config_sha256=file_sha256(config),
                toolchain=self.rig.toolchain.description,
                qemu=qemu.version,
                accelerator=qemu.accelerator.name,
            )
        )
        return Side(name, source, kernel)

    def file_build_log(self, name: str, log: str) -> None:
        (self.out.for_kernel(self.arch, name) / "build.log").write_text(log, encoding="utf-8")

    def inquest(self, side: Side) -> Inquest:
        """Only the series itself stops a run: a base or a mutant is often meant to fail."""
        key = side.name, side.source
        if key not in self._inquests:
            keep = self.rig.keep_dump and side.name in ("base", "patched")
            dumps = self.out.for_kernel(self.arch, side.name) if keep else None
            on_failure = self.rig.on_failure if side.name == "patched" else None
            self._inquests[key] = inquest_for(self.kernels.trees, side.source, dumps, on_failure)
        return self._inquests[key]

    def boot(self, side: Side, trace: Trace | None = None) -> Boot:
        log = self.out.for_kernel(self.arch, side.name) / "boot.log"
        inquest, title = self.inquest(side), f"boot {self.kernels.title(side.name)}"
        try:
            with terminal.stage("boot", title, inquest.on_failure), inquest.booting():
                snapshot = self.rig.launcher.tracing(trace).snapshot(side.kernel, self.rig.settings)
        except BootFailed as error:
            log.write_text(error.console, encoding="utf-8")
            why = f"The {side.name} kernel does not boot on {self.arch}: {boot_failure_text(error)}"
            failure = BaseDoesNotWork(why) if side.name == "base" else SeriesError("boot", why)
            raise failure from error
        log.write_text(snapshot.boot_log, encoding="utf-8")
        return read_boot(snapshot)

    def check(
        self, side: Side, headers_of: Side, checks: Sequence[Check], trace: Trace | None = None
    ) -> Runs:
        if not checks:
            return {}
        target = Target(
            cache=self.rig.launcher.cache.root,
            kernel=side.kernel.folder,
            headers=headers_of.kernel.headers,
            settings=self.rig.settings,
            logs=self.out.for_kernel(self.arch, side.name),
            sandboxed=self.rig.sandboxed,
            trace=trace,
            inquest=self.inquest(side),
        )
        return self.suite.run(checks, target, self.repeat, self.kernels.title(side.name))
