"""Takes any one kernel of a series to observations, and keeps its logs."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from kpatch_lab.build.failure import BuildFailed
from kpatch_lab.checks.protocol import Target
from kpatch_lab.checks.pytest_runner import Suite
from kpatch_lab.core.errors import KpatchLabError, SeriesError
from kpatch_lab.core.finding_kind import FindingKind
from kpatch_lab.crash.reports import KernelReport
from kpatch_lab.guest.trace import Trace
from kpatch_lab.observe.boot import boot_kernel, failure_policy_for
from kpatch_lab.observe.in_tree import InTreeTests
from kpatch_lab.observe.late_watch import late_watch
from kpatch_lab.observe.output import OutputDirectory
from kpatch_lab.postmortem import terminal
from kpatch_lab.postmortem.boot_reports import Boot, read_boot
from kpatch_lab.postmortem.failure_policy import FailurePolicy
from kpatch_lab.postmortem.late_boot import LateBoot, idle_boot, watch_boot
from kpatch_lab.postmortem.late_reports import LateWatch
from kpatch_lab.prepare.config.in_tree_config import InTreeChoice
from kpatch_lab.prepare.kernels import BaseDoesNotWork, BuiltKernel, Kernels
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.suites.target import SuiteTarget
from kpatch_lab.verdict.observation import Check, Runs


def check_target(
    kernels: Kernels,
    built: BuiltKernel,
    checks: Sequence[Check],
    headers: Path,
    logs: Path,
    late: LateWatch,
    policy: FailurePolicy,
) -> Target:
    """With the tools that `checks` ask for, from the kernel's own tree."""
    assert built.source
    names = {name for check in checks for name in check.tools}
    return Target(
        cache=built.host.launcher.cache.root,
        kernel=built.kernel.directory,
        base_kernel=kernels.base.directory,
        headers=headers,
        settings=built.host.settings,
        source=built.source,
        logs=logs,
        sandboxed=built.host.sandboxed,
        late=late,
        failure_policy=policy,
        tools=kernels.tools(built.side, built.source, names),
    )


class KernelRunner:
    def __init__(
        self, kernels: Kernels, plan: Plan, suite: Suite, choice: InTreeChoice, out: OutputDirectory
    ) -> None:
        self.kernels, self.arch, self.out = kernels, kernels.arch, out
        self.in_tree = InTreeTests(kernels, choice, plan.repeat)
        self._plan, self._suite = plan, suite
        self._policies: dict[str, FailurePolicy] = {}
        self._watches: dict[str, LateWatch] = {}
        self._late_reports: dict[str, tuple[KernelReport, ...]] = {}

    def build(self, side: str, build: Callable[[str], BuiltKernel] | None = None) -> BuiltKernel:
        """`build` is given the side, and by default makes the base or the patched kernel."""
        try:
            built = (build or self.kernels.built)(side)
        except KpatchLabError as error:
            if isinstance(error.__cause__, BuildFailed):
                self.keep_build_log(side, error.__cause__.log)
            raise
        self.out.for_kernel(built)
        return built

    def keep_build_log(self, side: str, log: str) -> None:
        (self.out.for_side(self.arch, side) / "build.log").write_text(log, encoding="utf-8")

    def boot(self, built: BuiltKernel, trace: Trace | None = None) -> Boot:
        """With the seconds that follow it. The base may stop in those: the series may fix that."""
        policy, logs = self.failure_policy(built), self.out.for_kernel(built)
        snapshot = boot_kernel(built, policy, logs, trace)
        with terminal.stage("watch", f"watch {built.title} after its boot", policy.on_failure):
            late = idle = self._idle_base
            if built.side != "base":
                # What the base reports by itself must get its chance here, to be seen as old.
                waits = bool(idle.reports or idle.stop)
                late = watch_boot(snapshot, self._late(built), policy, waits)
        self._late_reports[built.kernel.key] = late.reports
        with (logs / "boot.log").open("a", encoding="utf-8") as log:
            log.write(late.console)
        if late.stop and built.side != "base":
            when, name = f"stops within seconds of its boot on {self.arch}", f"{built.side} kernel"
            if idle.stop:
                raise BaseDoesNotWork(f"The base {when}, and the {name} too: {idle.stop}")
            raise SeriesError(FindingKind.BOOT, f"The {name} {when}: {late.stop}")
        return read_boot(snapshot).followed_by(late)

    def observe(
        self, built: BuiltKernel, checks: Sequence[Check], trace: Trace | None = None
    ) -> Runs:
        """`checks`, the changed modules' loading and the in-tree tests."""
        runs = self.check(built, checks, trace)
        return runs | self.in_tree.run(built, self.suite_target(built, trace))

    def suite_target(self, built: BuiltKernel, trace: Trace | None = None) -> SuiteTarget:
        host, logs, late = built.host, self.out.for_kernel(built), self._late(built)
        policy = self.failure_policy(built)
        return SuiteTarget(host.launcher, built.kernel, host.settings, logs, late, trace, policy)

    def check(
        self,
        built: BuiltKernel,
        checks: Sequence[Check],
        trace: Trace | None = None,
        repeat: int | None = None,
        meanwhile: Callable[[], object] | None = None,
        until_failure: bool = False,
    ) -> Runs:
        """Workloads get the series' headers, or a mutant's, so both sides run the same program."""
        if not checks:
            return {}
        headers = (built.kernel if built.is_mutant else self.kernels.patched).headers
        logs, policy = self.out.for_kernel(built), self.failure_policy(built)
        target = check_target(self.kernels, built, checks, headers, logs, self._late(built), policy)
        target = target.model_copy(update={"trace": trace})
        repeat = repeat or self._plan.repeat
        return self._suite.run(checks, target, repeat, built.title, meanwhile, until_failure)

    def failure_policy(self, built: BuiltKernel) -> FailurePolicy:
        """Only the series itself stops a run: a base or a mutant is often meant to fail."""
        side, plan = built.side, self._plan
        if side not in self._policies:
            keeps_dumps = plan.keep_dump and side in ("base", "patched")
            dumps = self.out.for_kernel(built) if keeps_dumps else None
            on_failure = plan.on_failure if side == "patched" else None
            self._policies[side] = failure_policy_for(built.trees, built.source, dumps, on_failure)
        return self._policies[side]

    def _late(self, built: BuiltKernel) -> LateWatch:
        """The same on both sides, but for the modules that a kernel lacks."""
        kernels, own = self.kernels, built.kernel
        if own.key not in self._watches:
            old, new = kernels.base, kernels.patched if built.side == "base" else own
            base, patched = (late_watch(kernels.trees, self._idle_base, one) for one in (old, new))
            added = new.debug_modules.keys() - old.debug_modules.keys()
            modules = {*base.modules, *patched.modules, *added, *own.external_modules}
            modules &= own.debug_modules.keys() - set(own.stand_ins)
            self._watches[own.key] = base.model_copy(update={"modules": tuple(sorted(modules))})
        reports = self._late_reports.get(own.key, ())
        return self._watches[own.key].model_copy(update={"boot_reports": reports})

    @cached_property
    def _idle_base(self) -> LateBoot:
        host = self.kernels.host
        return idle_boot(
            host.launcher.cache, host.launcher.snapshot(self.kernels.base, host.settings)
        )
