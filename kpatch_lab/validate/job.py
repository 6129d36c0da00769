"""All that one architecture's part of a run needs, on this host or on a worker."""

from collections.abc import Sequence
from dataclasses import dataclass

from kpatch_lab.checks.pytest_runner import Suite
from kpatch_lab.core.policy import Policy
from kpatch_lab.prepare.config.in_tree_config import choose_in_tree
from kpatch_lab.prepare.plan import RunPlan
from kpatch_lab.prepare.trees import Trees
from kpatch_lab.series.model import Mutant, Series
from kpatch_lab.source.c.changed_code import is_kernel_code
from kpatch_lab.verdict.observation import Check


@dataclass(frozen=True)
class ArchJob:
    plan: RunPlan
    series: Series
    policy: Policy
    trees: Trees
    sandboxed: bool
    suite: Suite
    checks: Sequence[Check]
    mutants: Sequence[Mutant]

    @property
    def arch(self) -> str:
        return self.suite.arch

    @property
    def has_checks(self) -> bool:
        return bool(self.checks or choose_in_tree(self.series, self.plan))

    @property
    def adds_options_for_exercises(self) -> bool:
        """A series that has checks, or that names its config, keeps the kernel it asked for."""
        plan, has_code = self.plan, any(map(is_kernel_code, self.trees.changed.files))
        is_open = (
            plan.derives(self.series)
            and (plan.races or not self.has_checks)
            and (has_code or plan.module)
        )
        return bool(plan.exercise or (plan.exercises and is_open))

    @property
    def may_use_modules(self) -> bool:
        """Only in the loop of editing and checking. An exercise of the boot needs the real one."""
        return (
            self.plan.may_use_modules
            and bool(self.checks)
            and not (self.plan.exercise or self.plan.races)
        )

    @property
    def builds_each_patch(self) -> bool:
        return self.plan.reviews and bool(self.series.patches)
