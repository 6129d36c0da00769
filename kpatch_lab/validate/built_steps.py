"""Remembers what the build of each patch showed, for a later series that starts with the same.

A step is stored before any later patch has run its code, so no other series can have shaped it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from pydantic import TypeAdapter

from kpatch_lab.build.config.request import Config, format_options
from kpatch_lab.build.diagnostics import Diagnostic
from kpatch_lab.build.failure import BuildFailed
from kpatch_lab.core.cache import digest
from kpatch_lab.prepare.kernels import Kernels
from kpatch_lab.prepare.trust import confinement_of

_KIND, _FILE = "steps", "step.json"


@dataclass(frozen=True)
class BuiltStep:
    diagnostics: list[Diagnostic]
    no_sparse: str


class BuiltSteps:
    def __init__(
        self, kernels: Kernels, configs: Sequence[Config | BuildFailed], settings: Sequence[str]
    ) -> None:
        self._builder, self._trees = builder, trees = kernels.builder, kernels.trees
        self._cache, self._keys = trees.store.cache, list[str]()
        # Untrusted prerequisites are built among objects that the whole series may have written.
        if builder.confinement and builder.scope_of([trees.parent]) == builder.confinement.scope:
            return
        key = digest(*settings, trees.parent.commit, format_options(kernels.base_config))
        for source, config in zip(trees.after_each, configs, strict=True):
            if isinstance(config, BuildFailed):
                break
            key = builder.key(source, [key, source.commit, format_options(config)])
            self._keys.append(key)

    def known(self) -> list[BuiltStep]:
        """Those of the first patches. The last patch is always built, for its kernel."""
        keys = self._keys[: len(self._trees.patches) - 1]
        found = takewhile(bool, (self._cache.find(_KIND, key) for key in keys))
        form = TypeAdapter(BuiltStep)
        return [form.validate_json((entry / _FILE).read_bytes()) for entry in found if entry]

    def keep(self, number: int, step: BuiltStep) -> None:
        def write(into: Path) -> None:
            (into / _FILE).write_bytes(TypeAdapter(BuiltStep).dump_json(step))

        if number <= len(self._keys):
            self._cache.entry(_KIND, self._keys[number - 1], write)

    def scope_of_first(self, count: int) -> str | None:
        """In which a series of only those patches was built."""
        trees = self._trees
        first = replace(trees, patches=trees.patches[:count], after_each=trees.after_each[:count])
        return confinement_of(first).scope if count and self._builder.confinement else None
