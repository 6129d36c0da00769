"""Builds, boots and checks any one kernel of a run, and files its logs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from kpatch_lab.build.failure import BuildFailed
from kpatch_lab.build.kernel import Kernel
from kpatch_lab.checks import terminal
from kpatch_lab.checks.boot import Boot, read_boot
from kpatch_lab.checks.inquest import Inquest
from kpatch_lab.checks.plan import Target
from kpatch_lab.checks.pytest_runner import Suite
from kpatch_lab.core import capacity
from kpatch_lab.core.errors import KpatchLabError
from kpatch_lab.guest.trace import Trace
from kpatch_lab.source.store import Source
from kpatch_lab.verdict.observation import Check, Runs
from kpatch_lab.verdict.result import KernelInfo
from kpatch_lab.workflows.filing import boot_and_file, file_kernel
from kpatch_lab.workflows.inquests import inquest_for
from kpatch_lab.workflows.kernels import Kernels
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
        self.used[:] = [it for it in self.used if (it.arch, it.side) != (self.arch, name)]
        self.used.append(file_kernel(self.out, self.rig, name, kernel, source.tree))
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
        inquest = self.inquest(side)
        return read_boot(boot_and_file(self.out, self.rig, side.name, side.kernel, inquest, trace))

    def check(
        self,
        side: Side,
        headers_of: Side,
        checks: Sequence[Check],
        trace: Trace | None = None,
        repeat: int | None = None,
        meanwhile: Callable[[], object] | None = None,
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
        title = self.kernels.title(side.name)
        return self.suite.run(checks, target, repeat or self.repeat, title, meanwhile)

    @property
    def fit_two_guests(self) -> bool:
        """Whether neither of two guests would take the other's cores, or draw over its prompt."""
        native = self.rig.launcher.qemu.accelerator.name == "kvm"
        cores_each = self.rig.settings.cpus if native else 1
        memory_each = self.rig.settings.memory << 20
        roomy = capacity.cores() >= 2 * cores_each and capacity.memory() >= 4 * memory_each
        return roomy and not self.rig.on_failure
