"""Fits a reproducer, and the report that it came with, to a kernel."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from kpatch_lab.build.userspace.libraries import read_elf
from kpatch_lab.core import events
from kpatch_lab.crash.bug_report import BugReport, read_bug_report, read_pasted_reports
from kpatch_lab.crash.reports import KernelReport
from kpatch_lab.postmortem.failure_policy import FailurePolicy
from kpatch_lab.prepare.kernels import BuiltKernel
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.repro.program import Reproducer, prepare_reproducer, refuse_unfit
from kpatch_lab.repro.runner import BootedKernel, ReproRunner
from kpatch_lab.source.base import resolve_commit

P = TypeVar("P", bound=Plan)

# Many reproducers never end, and each clean run of such a one takes its whole time.
_SHARE_OF_THE_TIMEOUT = 1 / 3
_COMPAT_OPTIONS = {
    "EM_386": "IA32_EMULATION",
    "EM_X86_64": "X86_X32_ABI",
    "EM_ARM": "COMPAT",
    "EM_S390": "COMPAT",
}


@dataclass(frozen=True)
class Bug:
    reproducer: Path
    report: BugReport | None
    traces: tuple[KernelReport, ...] = ()

    @classmethod
    def read(cls, reproducer: Path, report: Path | None) -> "Bug":
        refuse_unfit(reproducer)
        if report is None:
            return cls(reproducer, None)
        return cls(reproducer, read_bug_report(report), tuple(read_pasted_reports(report)))

    @property
    def title(self) -> str | None:
        return self.report.title if self.report else None

    def on_its_commit(self, plan: P) -> P:
        """With the report's commit as the base, if --tree has it and nothing names another."""
        commit = self.report.commit if self.report else None
        if not commit or plan.base or plan.kernel:
            return plan
        if plan.tree and resolve_commit(plan.tree, commit):
            events.note(f"The base is {commit}, which the report names.")
            return replace(plan, base=commit)
        events.note(f"The report is of commit {commit}. To run on that, give a --tree that has it.")
        return plan

    def with_its_abi(self, plan: P) -> P:
        option = self._compat_option(plan.arch)
        if option is None or plan.kernel:
            return plan
        events.note(f"The reproducer is a 32-bit program, so the config gets CONFIG_{option}=y.")
        return replace(plan, config=(f"CONFIG_{option}=y", *plan.config))

    def _compat_option(self, arches: Collection[str]) -> str | None:
        if elf := read_elf(self.reproducer):
            machine, bits, _ = elf.machine
            return _COMPAT_OPTIONS.get(machine) if bits == 32 else None
        is_narrow = self.report and self.report.user_arch == "i386" and set(arches) <= {"x86_64"}
        return _COMPAT_OPTIONS["EM_386"] if is_narrow and self.reproducer.suffix == ".c" else None

    def program(self, built: BuiltKernel) -> Reproducer:
        host, kernel = built.host, built.kernel
        narrow = self._compat_option([host.arch.name]) is not None
        return prepare_reproducer(
            host.launcher.cache,
            host.launcher.toolchain,
            self.reproducer,
            headers=kernel.headers if kernel.headers.is_dir() else None,
            confined=host.sandboxed,
            flags=("-m32",) if narrow else (),
        )

    def runner(
        self, program: Reproducer, kernel: BootedKernel, plan: Plan, policy: FailurePolicy
    ) -> ReproRunner:
        timeout = kernel.built.host.settings.timeout * kernel.snapshot.plan.timeout_scale
        seconds = plan.timeout or timeout * _SHARE_OF_THE_TIMEOUT
        policy = policy.model_copy(update={"dumps": kernel.logs if plan.keep_dump else None})
        return ReproRunner(program, kernel, seconds, policy, self.report, self.title)
