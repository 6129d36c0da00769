"""Finds the cheapest kernel on which a bug from syzbot shows."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from kpatch_lab.build.config.base import read_config
from kpatch_lab.build.config.request import STANDARD, format_options
from kpatch_lab.core import events
from kpatch_lab.core.errors import InputError, LabError, SeriesError
from kpatch_lab.observe.output import OutputDirectory
from kpatch_lab.postmortem.failure_policy import FailurePolicy
from kpatch_lab.prepare.kernels import BuiltKernel, listed
from kpatch_lab.prepare.pipeline import choose_kernel, prepare_kernels
from kpatch_lab.prepare.plan import BugPlan, ReproPlan
from kpatch_lab.repro.bug import Bug
from kpatch_lab.repro.runner import boot_for_trials
from kpatch_lab.repro.sampling import sample
from kpatch_lab.repro.small_config import options_for_bug
from kpatch_lab.series.model import Series
from kpatch_lab.series.remote.syzbot.fetching import fetch_asset
from kpatch_lab.verdict.trials import Trial, more_for_a_hit, titles_of

P = TypeVar("P", bound=BugPlan)


@dataclass(frozen=True)
class KernelChoice:
    bug: Bug
    out: OutputDirectory

    def on_syzbots_kernel(self, plan: ReproPlan) -> ReproPlan | None:
        """If syzbot offers its kernel, the user asks for no other, and the bug shows there."""
        assets = plan.syzbot.assets if plan.syzbot else {}
        if "kernel image" not in assets or plan.needs_a_build or plan.kernel:
            return None
        try:
            files = tuple(self._assets(assets))
            prebuilt = replace(plan, kernel=files, tree=None)
            built = choose_kernel(Series("syzbot's kernel"), prebuilt)
        except (InputError, LabError) as error:
            events.note(f"syzbot's kernel cannot be used, so one is built. {error}")
            return None
        if why_not := self._misses(built, prebuilt):
            events.note(f"On syzbot's kernel, {why_not} So one is built.")
            return None
        return prebuilt

    def with_its_config(self, plan: P, series: Series) -> P:
        """`series` gives the kernel that has the bug."""
        if not plan.syzbot or plan.kernel or plan.base_config or plan.chosen_defconfig(series):
            return plan
        with events.without_notes():
            standard = prepare_kernels(series, replace(plan, defconfig=STANDARD))
            options = options_for_bug(self.bug, standard, read_config(plan.syzbot.config))
        config = (*format_options(options).splitlines(), *plan.config)
        events.note(f"For this bug, the standard config gets {listed(options) or 'nothing more'}.")
        small = replace(plan, defconfig=STANDARD, config=config)
        if plan.races:  # plain runs would not show it
            return small
        try:
            with events.without_notes():
                built = choose_kernel(series, small)
            why_not = self._misses(replace(built, side="small-config"), small)
        except (LabError, SeriesError) as error:
            why_not = f"there is no kernel to try. {error}"
        if not why_not:
            return small
        events.note(
            f"With that config, {why_not} So the report's own is built, which takes longer."
        )
        return replace(plan, base_config=plan.syzbot.config)

    def _assets(self, assets: dict[str, str]) -> list[Path]:
        files = [fetch_asset("kernel image", assets["kernel image"])]
        try:
            files += [fetch_asset("vmlinux", assets["vmlinux"])] if "vmlinux" in assets else []
        except (InputError, LabError) as error:
            events.note(f"Without syzbot's vmlinux, frames have no lines. {error}")
        return files

    def _misses(self, built: BuiltKernel, plan: BugPlan) -> str:
        """Why the bug did not show. Empty if it did."""
        program, title, trials = self.bug.program(built), self.bug.title, list[Trial]()
        more = partial(more_for_a_hit, wanted=title, patience=plan.repeat)
        try:
            booted = boot_for_trials(built, FailurePolicy(), self.out.for_kernel(built))
            runner = self.bug.runner(program, booted, plan, FailurePolicy())
            sample(runner.trial, trials, more, built.host.guests_at_once, f"try {built.title}")
        except (LabError, SeriesError) as error:
            return f"the reproducer could not run: {error}"
        if title in (seen := titles_of(trials)):
            return ""
        instead = f", but there was {min(seen)}" if seen else ""
        return f"the crash did not come in {len(trials)} runs{instead}."
