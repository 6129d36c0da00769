"""One step of a long search: a kernel to build, and a reproducer to run on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from kpatch_lab.build.config.request import Config, ConfigRequest
from kpatch_lab.build.failure import BuildFailed
from kpatch_lab.core import events
from kpatch_lab.core.arch import load_arch
from kpatch_lab.core.data import Model
from kpatch_lab.core.errors import SeriesError
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.observe.output import OutputDirectory
from kpatch_lab.postmortem.failure_policy import FailurePolicy
from kpatch_lab.postmortem.late_boot import LateBoot
from kpatch_lab.prepare.host_setup import prepare_host
from kpatch_lab.prepare.kernels import BuiltKernel, Kernels
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.prepare.trees import Trees
from kpatch_lab.repro.program import Reproducer
from kpatch_lab.repro.runner import BootedKernel, ReproRunner, boot_for_trials
from kpatch_lab.repro.sampling import sample
from kpatch_lab.series.model import Series
from kpatch_lab.source.store import Source
from kpatch_lab.verdict.trials import Trial

More = Callable[[Sequence[Trial]], int]  # how many more runs are needed; it must pickle


@dataclass(frozen=True)
class KernelRecipe:
    kernels: Kernels
    source: Source
    config: Config


class ExperimentResult(Model):
    trials: tuple[Trial, ...] = ()
    why_not: str = ""  # if the kernel does not build or boot


@dataclass(frozen=True)
class Experiment:
    """It names no file of this host, so that a worker can perform it."""

    side: str
    arch: str
    plan: Plan
    sandboxed: bool
    request: ConfigRequest
    settings: GuestSettings
    trees: Trees
    source: Source
    config: Config
    idle: LateBoot
    more: More
    program: Reproducer
    runner: Callable[[Reproducer, BootedKernel], ReproRunner]

    @classmethod
    def like(
        cls, runner: ReproRunner, plan: Plan, recipe: KernelRecipe, side: str, more: More
    ) -> "Experiment":
        """With the reproducer and the guest of `runner`, on another kernel."""
        host = recipe.kernels.host
        return cls(
            side,
            host.arch.name,
            Plan(llvm=plan.llvm, no_shortcuts=plan.no_shortcuts, races=plan.races),
            host.sandboxed,
            host.request,
            runner.kernel.built.host.settings,
            recipe.kernels.trees,
            recipe.source,
            recipe.config,
            runner.kernel.idle,
            more,
            runner.reproducer,
            runner.maker(),
        )

    def perform(self, out: OutputDirectory) -> ExperimentResult:
        with events.without_notes():
            host = prepare_host(load_arch(self.arch), Series(self.side), self.plan, self.sandboxed)
        host = replace(host, request=self.request, settings=self.settings)
        kernels, trials = Kernels(host, self.trees), list[Trial]()
        try:
            kernel = kernels.builder.build(self.source, self.config, kernels.title(self.side))
            built = BuiltKernel(host, self.side, kernel, self.trees, self.source)
            booted = boot_for_trials(built, FailurePolicy(), out.for_kernel(built), self.idle)
        except BuildFailed as error:
            return ExperimentResult(why_not=f"It does not build:\n{error}")
        except SeriesError as error:
            return ExperimentResult(why_not=str(error))
        run = self.runner(self.program, booted).trial
        sample(run, trials, self.more, host.guests_at_once, f"try the {self.side} kernel")
        return ExperimentResult(trials=tuple(trials))


class Experimenter(Protocol):
    """A cluster, or this host."""

    def slots(self) -> int: ...

    def perform(
        self, experiments: Sequence[Experiment], out: OutputDirectory
    ) -> list[ExperimentResult]: ...


class ThisHost:
    def slots(self) -> int:
        return 1

    def perform(
        self, experiments: Sequence[Experiment], out: OutputDirectory
    ) -> list[ExperimentResult]:
        return [experiment.perform(out) for experiment in experiments]
