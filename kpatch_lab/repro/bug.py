"""Fits a reproducer, and the report that it came with, to a kernel."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from kpatch_lab.build.toolchain import find_toolchain
from kpatch_lab.build.userspace.libraries import read_elf
from kpatch_lab.core import events
from kpatch_lab.core.arch import load_arch
from kpatch_lab.core.data import read_bytes
from kpatch_lab.core.errors import LabError
from kpatch_lab.crash.bug_report import (
    BugReport,
    read_bug_report,
    read_pasted_reports,
    read_source_lines,
)
from kpatch_lab.crash.reports import KernelReport
from kpatch_lab.postmortem.failure_policy import FailurePolicy
from kpatch_lab.prepare.kernels import BuiltKernel
from kpatch_lab.prepare.plan import BugPlan, Plan
from kpatch_lab.repro.program import (
    Reproducer,
    is_c,
    is_syz,
    prepare_reproducer,
    prepare_syz_program,
    refuse_unfit,
)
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
    report_file: Path | None = None
    execprog: Path | None = None
    home: Path | None = (
        None  # of the original, if `reproducer` was made from one that includes files
    )

    @classmethod
    def of(cls, plan: BugPlan) -> "Bug":
        assert plan.reproducer
        refuse_unfit(plan.reproducer, plan.syz_execprog)
        report = read_bug_report(plan.report) if plan.report else None
        return cls(plan.reproducer, report, plan.report, plan.syz_execprog)

    @property
    def traces(self) -> list[KernelReport]:
        return read_pasted_reports(self.report_file) if self.report_file else []

    @property
    def lines(self) -> dict[str, list[int]]:
        return read_source_lines(self.report_file) if self.report_file else {}

    @property
    def is_c(self) -> bool:
        return is_c(self.reproducer)

    def is_32_bit_c(self, arches: Collection[str]) -> bool:
        is_narrow = self.report and self.report.user_arch == "i386" and set(arches) <= {"x86_64"}
        return bool(is_narrow) and self.is_c

    def rewritten(self, text: str, directory: Path) -> "Bug":
        path = directory / ("repro.syz" if is_syz(self.reproducer) else self.reproducer.name)
        includes = self.is_c and b'#include "' in read_bytes(self.reproducer)
        home = self.home or (self.reproducer.resolve().parent if includes else None)
        path.write_text(text, encoding="utf-8")
        return replace(self, reproducer=path, home=home)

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
        if option is None or plan.kernel or set(plan.arch) == {"i386"}:
            return plan
        events.note(f"The reproducer is a 32-bit program, so the config gets CONFIG_{option}=y.")
        return replace(plan, config=(f"CONFIG_{option}=y", *plan.config))

    def _compat_option(self, arches: Collection[str]) -> str | None:
        if elf := read_elf(self.reproducer):
            machine, bits, _ = elf.machine
            return _COMPAT_OPTIONS.get(machine) if bits == 32 else None
        return _COMPAT_OPTIONS["EM_386"] if self.is_32_bit_c(arches) else None

    def program(self, built: BuiltKernel) -> Reproducer:
        host, kernel = built.host, built.kernel
        cache, toolchain = host.launcher.cache, host.launcher.toolchain
        if is_syz(self.reproducer):
            return prepare_syz_program(cache, toolchain, self.reproducer, self.execprog)
        flags = [f"-I{self.home}"] if self.home else []
        if self.is_32_bit_c([host.arch.name]):
            try:
                toolchain = find_toolchain(load_arch("i386"))
            except LabError:  # Debian's gcc-multilib and its cross compilers exclude each other
                flags.append("-m32")
        return prepare_reproducer(
            cache,
            toolchain,
            self.reproducer,
            headers=kernel.headers if kernel.headers.is_dir() else None,
            confined=host.sandboxed,
            flags=tuple(flags),
        )

    def runner(
        self, program: Reproducer, kernel: BootedKernel, plan: Plan, policy: FailurePolicy
    ) -> ReproRunner:
        timeout = kernel.built.host.settings.timeout * kernel.snapshot.plan.timeout_scale
        seconds = plan.timeout or timeout * _SHARE_OF_THE_TIMEOUT
        policy = policy.model_copy(update={"dumps": kernel.logs if plan.keep_dump else None})
        return ReproRunner(program, kernel, seconds, policy, self.report, self.title)
