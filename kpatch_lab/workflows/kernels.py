"""The kernels of a series on one architecture, with each failure laid at the right door."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from kpatch_lab.build.builder import Builder
from kpatch_lab.build.config import Options as Config
from kpatch_lab.build.failure import BuildFailed
from kpatch_lab.build.kernel import Kernel
from kpatch_lab.core import events
from kpatch_lab.core.errors import InputError, LabError, SeriesError
from kpatch_lab.series.model import Patch
from kpatch_lab.source.store import Source
from kpatch_lab.workflows.rig import Rig
from kpatch_lab.workflows.trees import Trees


class Kernels:
    """Each kernel is built when it is first asked for."""

    def __init__(self, rig: Rig, trees: Trees) -> None:
        self._arch = rig.arch.name
        self.trees = trees
        self._builder = Builder(trees.store, rig.toolchain, trees.line, rig.request)

    def title(self, side: str) -> str:
        return f"the {side} kernel ({self._arch})"

    @cached_property
    def base(self) -> Kernel:
        if missing := self._builder.dropped(self.trees.base, self._base_config):
            # Fine if the series brings them; if it does not, this says so before any build.
            _ = self._patched_config
            events.note(f"Only the patched kernel has {_listed(missing)}.")
        with self._base_at_fault():
            return self._builder.build(self.trees.base, self._base_config, self.title("base"))

    @cached_property
    def patched(self) -> Kernel:
        if not self.trees.patches:
            return self.base
        config = self._patched_config
        with self._patches_at_fault(self.trees.patches, self.trees.after_each):
            return self._builder.build(self.trees.patched, config, self.title("patched"))

    def mutant(self, name: str, patches: Sequence[Patch], sources: Sequence[Source]) -> Kernel:
        title = self.title(f"mutant-{name}")
        with self._patches_at_fault(patches, sources):
            config = self._builder.configure(sources[-1], title, self._patched_config)
            return self._builder.build(sources[-1], config, title)

    @cached_property
    def _base_config(self) -> Config:
        with self._base_at_fault():
            config = self._builder.configure(self.trees.base, self.title("base"))
        request = self._builder.request
        lost = {
            name: value
            for name, value in request.profile.items()
            if config.get(name, "n") != value and name not in request.required
        }
        if lost:
            events.note(f"Of the lab's profile, this config does without {_listed(lost)}.")
        return config

    @cached_property
    def _patched_config(self) -> Config:
        source, config = self.trees.patched, self._base_config
        if self.trees.patches:
            with self._patches_at_fault(self.trees.patches, self.trees.after_each):
                config = self._builder.configure(source, self.title("patched"), config)
        if dropped := self._builder.dropped(source, config):
            raise InputError(self._builder.explain(source, config, dropped))
        before = self._base_config
        if changed := {
            name: config.get(name, "n")
            for name in {**before, **config}
            if before.get(name, "n") != config.get(name, "n")
        }:
            events.note(f"The series changes the config: {_listed(changed)}.")
        return config

    @contextmanager
    def _base_at_fault(self) -> Iterator[None]:
        try:
            yield
        except BuildFailed as error:
            raise LabError(
                f"The base does not build for {self._arch}, even without the series. "
                f"`kpatch-lab doctor` lists what this host lacks.\n{error}"
            ) from error

    @contextmanager
    def _patches_at_fault(
        self, patches: Sequence[Patch], sources: Sequence[Source]
    ) -> Iterator[None]:
        try:
            yield
        except BuildFailed as error:
            # Only a base that builds can put the blame on a patch.
            if "base" not in vars(self):
                events.note(f"{error}\nBuilding the base, to see whether it has this error too.")
                with self._base_at_fault():
                    self._builder.build(self.trees.base, self._base_config, self.title("base"))
            guilty = patches[self._builder.first_failing(sources, self._base_config, error)]
            raise SeriesError(
                "build",
                f"{guilty.label} does not compile for {self._arch}:\n{error}",
                patch=guilty.number,
                file=error.file,
                line=error.line,
            ) from error


def _listed(options: Config) -> str:
    return ", ".join(f"CONFIG_{name}={value}" for name, value in options.items())
