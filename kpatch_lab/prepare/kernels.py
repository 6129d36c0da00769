"""The kernels of a series on one architecture, with each failure blamed on the right side."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from kpatch_lab.build.builder import Builder
from kpatch_lab.build.config.base import BaseConfig, format_changes
from kpatch_lab.build.config.request import Config, on_top
from kpatch_lab.build.derive.requested import options_for_request
from kpatch_lab.build.external_modules import ModuleDoesNotBuild, with_modules
from kpatch_lab.build.failure import BuildFailed
from kpatch_lab.build.kernel import Kernel
from kpatch_lab.build.userspace.tools import build_tool
from kpatch_lab.core import events
from kpatch_lab.core.cache import digest
from kpatch_lab.core.errors import InputError, LabError, SeriesError
from kpatch_lab.core.finding_kind import FindingKind
from kpatch_lab.prepare.host_setup import HostSetup
from kpatch_lab.prepare.trees import Trees
from kpatch_lab.prepare.trust import confinement_of
from kpatch_lab.series.model import Patch
from kpatch_lab.source.apply import apply_patches
from kpatch_lab.source.store import Source

_NAMED_IN_A_NOTE = 6
# Kconfig files, the scripts that they run, and the Makefiles that set their variables.
_SHAPES_THE_CONFIG = re.compile(r".*Kconfig.*|scripts/.*|arch/[^/]+/(tools/.*|Makefile.*)|Makefile")


class BaseDoesNotWork(LabError):
    """It does not build or does not boot with this config."""


@dataclass(frozen=True)
class BuiltKernel:
    host: HostSetup
    side: str  # base, patched, patch-N, step-N, mutant-NAME or prebuilt
    kernel: Kernel
    trees: Trees | None = None  # a prebuilt kernel has no source here
    source: Source | None = None
    is_mutant: bool = False

    @property
    def title(self) -> str:
        release = f" {self.kernel.release}" if self.side == "prebuilt" else ""
        return f"the {self.side} kernel{release} ({self.host.arch.name})"


class Kernels:
    """Each kernel is built when it is first asked for."""

    def __init__(self, host: HostSetup, trees: Trees, name: str = "") -> None:
        """`name` is for a tree that is neither side of a series."""
        self.arch, self._name = host.arch.name, name
        launcher = replace(host.launcher, base_kernel=lambda: self.base)
        self.host, self.trees = replace(host, launcher=launcher), trees
        confinement = confinement_of(trees) if host.sandboxed else None
        self.builder = Builder(
            trees.store,
            host.toolchain,
            trees.line,
            host.request,
            confinement,
            lambda: self.base_config,
            host.takes_shortcuts,
        )
        self.wanted_options: Config = {}
        self.given_up: Kernels | None = None  # those with a derived config that does not work
        self._plain = self
        self._not_built: SeriesError | None = None

    def with_options(self, wanted_options: Config) -> "Kernels":
        """The plain kernels plus `wanted_options`, which need not survive."""
        if not wanted_options:
            return self._plain
        other = Kernels(self.host, self.trees)
        other.wanted_options, other._plain = wanted_options, self._plain
        return other

    def built(self, side: str) -> BuiltKernel:
        """The base or the patched kernel."""
        if side == "base":
            return BuiltKernel(self.host, side, self.base, self.trees, self.trees.base)
        return BuiltKernel(self.host, side, self.patched, self.trees, self.trees.patched)

    def title(self, side: str) -> str:
        return self._name or f"the {side} kernel ({self.arch})"

    @cached_property
    def base(self) -> Kernel:
        """Without patches, the user's modules are all that sets the patched kernel apart."""
        if not self.trees.patches:
            return self._bare_base
        try:
            return self._with_modules(self._bare_base, self.trees.base, self.base_config, "base")
        except ModuleDoesNotBuild as error:
            events.note(
                f"The module does not build against the base, which goes without it:\n{error}"
            )
            return self._bare_base

    @cached_property
    def _bare_base(self) -> Kernel:
        if missing := self.builder.dropped(self.trees.base, self.base_config):
            # Fine if the series brings them; if it does not, this says so before any build.
            _ = self.patched_config
            events.note(f"Only the patched kernel has {listed(missing)}.")
        with self.base_at_fault():
            return self.builder.build(self.trees.base, self.base_config, self.title("base"))

    @cached_property
    def patched(self) -> Kernel:
        source = self.trees.patched
        if self.trees.patches:
            config = self.patched_config
            if self._not_built:
                raise self._not_built
            try:
                with self._patches_at_fault(self.trees.patches, self.trees.after_each):
                    kernel = self.builder.build(source, config, self.title("patched"))
            except SeriesError as error:
                self._not_built = error
                raise
        else:
            kernel, config = self.base, self.base_config
        with self._module_at_fault():
            return self._with_modules(kernel, source, config, "patched")

    def _with_modules(self, kernel: Kernel, source: Source, config: Config, side: str) -> Kernel:
        if not (modules := self.host.modules):
            return kernel
        if config.get("MODULES") != "y":
            raise InputError("--module needs CONFIG_MODULES, which this config lacks.")
        return with_modules(self.builder, source, config, kernel, modules, self.title(side))

    @contextmanager
    def _module_at_fault(self) -> Iterator[None]:
        try:
            yield
        except ModuleDoesNotBuild as error:
            message = f"The module does not build for {self.arch}:\n{error}"
            if self.trees.patches and not self.base.external_modules:
                raise LabError(f"With and without the series: {message}") from error
            raise SeriesError(
                FindingKind.BUILD, message, file=error.file, line=error.line
            ) from error

    def after(self, number: int, side: str) -> BuiltKernel:
        """With the patches up to `number`. Raises BuildFailed."""
        source, title = self.trees.after_each[number - 1], self.title(f"patch-{number}")
        kernel = self.builder.build(source, config := self.config_after(number), title)
        kernel = self._with_modules(kernel, source, config, f"patch-{number}")
        return BuiltKernel(self.host, side, kernel, self.trees, source)

    def mutant(self, side: str, patches: Sequence[Patch]) -> BuiltKernel:
        trees, title = self.trees, self.title(side)
        sources = apply_patches(trees.store, trees.patched, patches)
        with self._patches_at_fault(patches, sources):
            source = sources[-1]
            config = self._carried(trees.patched, self.patched_config, source, title, self._added)
            kernel = self.builder.build(source, config, title)
        with self._module_at_fault():
            kernel = self._with_modules(kernel, source, config, side)
        return BuiltKernel(self.host, side, kernel, trees, source, is_mutant=True)

    def tools(self, side: str, source: Source, names: Collection[str]) -> dict[str, Path]:
        build = partial(build_tool, self.builder, self.trees.base, source)
        try:
            return {name: build(name, self.title(side)) for name in sorted(names)}
        except SeriesError as error:
            if side == "base":
                raise LabError(str(error)) from error
            # Only a base that builds can put the blame on a patch.
            self.tools("base", self.trees.base, names)
            raise

    @cached_property
    def base_config(self) -> Config:
        if self.wanted_options:
            return self._base_config_from(on_top(self._plain.base_config, self.wanted_options))
        config = self._base_config_with(self._dependencies)
        request = self.builder.request
        lost = {
            name: value
            for name, value in request.profile.items()
            if config.get(name, "n") != value and name not in {*request.required, *request.wished}
        }
        if lost := self.builder.defined_among(self.trees.base, lost):
            events.note(f"Of the lab's profile, this config does without {listed(lost)}.")
        if request.whole:
            self._announce_changes(request.whole, config)
        return config

    def _base_config_with(self, options: Config) -> Config:
        config = self._base_config_from(None)
        return self._base_config_from(on_top(config, options)) if options else config

    def _base_config_from(self, start: Config | None) -> Config:
        with self.base_at_fault():
            return self.builder.configure(self.trees.base, self.title("base"), start)

    @cached_property
    def _dependencies(self) -> Config:
        """Of the options that were asked for. They are the patched tree's, which may add some."""
        request, trees = self.builder.request, self.trees

        def resolve(options: Config) -> Config:
            config = self._base_config_with(options)
            return self._carried(trees.base, config, trees.patched, self.title("patched"), options)

        found: Config = {}
        if request.asks_for_more:
            # A Kconfig file that the series breaks is blamed on it when its kernel is built.
            with suppress(BuildFailed):
                found = options_for_request(self.builder, trees.patched, resolve)
        asked = {*request.required, *request.wished}
        if added := {name: value for name, value in found.items() if name not in asked}:
            dropped = request.dropped_from(resolve({}))
            reasons = [listed(dropped)] if dropped else []
            reasons += ["the tests"] if request.wished else []
            events.note(f"For {', '.join(reasons)}, the config also gets {listed(added)}.")
        return found

    @property
    def _added(self) -> Config:
        """Options that only the patched tree has are lost in the base's config."""
        return on_top(self._plain._dependencies, self.wanted_options)

    def _announce_changes(self, whole: BaseConfig, config: Config) -> None:
        request = self.builder.request
        groups = whole.changes(config, {**request.profile, **self._added, **request.required})
        text = format_changes(groups)
        if not text:
            events.note(f"{whole.path} is used as it is.")
            return
        directory = self.trees.store.cache.entry(
            "config-changes",
            digest(text),
            lambda into: (into / "changes.txt").write_text(text, encoding="utf-8"),
        )
        lines = [f"What became of {whole.path} (all of it is in {directory / 'changes.txt'}):"]
        for kind, changes in groups.items():
            names = [change.name for change in changes[:_NAMED_IN_A_NOTE]]
            more = f" and {len(changes) - len(names)} more" if changes[len(names) :] else ""
            lines += [f"  {kind}: {', '.join(names)}{more}"] if names else []
        events.note("\n".join(lines))

    def config_after(self, number: int) -> Config:
        side = "patched" if number == len(self.trees.patches) else f"patch-{number}"
        source = self.trees.after_each[number - 1]
        return self._carried(
            self.trees.base, self.base_config, source, self.title(side), self._added
        )

    @cached_property
    def patched_config(self) -> Config:
        source, config = self.trees.patched, self.base_config
        if self.trees.patches:
            with self._patches_at_fault(self.trees.patches, self.trees.after_each):
                config = self.config_after(len(self.trees.patches))
        if dropped := self.builder.dropped(source, config):
            raise InputError(self.builder.explain(source, config, dropped))
        before = self.base_config
        if changed := {
            name: config.get(name, "n")
            for name in {**before, **config}
            if before.get(name, "n") != config.get(name, "n")
        }:
            events.note(f"The series changes the config: {listed(changed)}.")
        return config

    def kconfig_changes(self, old: Source, new: Source) -> list[str]:
        changed = self.trees.store.changed_blobs(old, new).items()
        return [f"{path} {blob}" for path, blob in changed if _SHAPES_THE_CONFIG.fullmatch(path)]

    def _carried(
        self, old: Source, config: Config, new: Source, title: str, added: Config
    ) -> Config:
        if not (shaping := self.kconfig_changes(old, new)):
            return config
        kind = digest(old.tree, *shaping)
        return self.builder.configure(new, title, on_top(config, added), kind)

    @contextmanager
    def base_at_fault(self) -> Iterator[None]:
        try:
            yield
        except BuildFailed as error:
            raise BaseDoesNotWork(
                f"The base does not build for {self.arch}, even without the series. "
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
            if "_bare_base" not in vars(self):
                events.note(f"{error}\nBuilding the base, to see whether it has this error too.")
                with self.base_at_fault():
                    self.builder.build(self.trees.base, self.base_config, self.title("base"))
            start = on_top(self.base_config, self._added)
            guilty = patches[self.builder.first_failing(sources, start, error)]
            raise self.does_not_compile(guilty, error) from error

    def does_not_compile(self, patch: Patch, error: BuildFailed, when: str = "") -> SeriesError:
        message = f"{patch.label} does not {error.step} for {self.arch}{when}:\n{error}"
        return SeriesError(
            FindingKind.BUILD, message, patch=patch.number, file=error.file, line=error.line
        )


def listed(options: Config) -> str:
    return ", ".join(f"CONFIG_{name}={value}" for name, value in options.items())
