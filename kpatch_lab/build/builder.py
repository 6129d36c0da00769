"""From a tree and a config to a stored kernel, doing nothing twice."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kpatch_lab.build import kconfig
from kpatch_lab.build.config import ConfigRequest, Options, format_options, parse_options
from kpatch_lab.build.failure import BuildFailed
from kpatch_lab.build.kernel import Kernel, save_kernel
from kpatch_lab.build.objects import objects_to_compile
from kpatch_lab.build.toolchain import Toolchain
from kpatch_lab.build.workspace import Workspace
from kpatch_lab.core import events
from kpatch_lab.core.cache import digest
from kpatch_lab.source.store import GitStore, Source

_COMPILING = re.compile(r"  (CC|AS)( \[M\])? +(?!/)\S+\.o$")


@dataclass(frozen=True)
class Builder:
    """Builds the trees of one kernel line with one toolchain and one config request."""

    store: GitStore
    toolchain: Toolchain
    line: str
    request: ConfigRequest

    def configure(self, source: Source, title: str, start: Options | None = None) -> Options:
        """The full config for `source`, from `start` (the base's) or else from the profile."""

        def resolve(folder: Path) -> None:
            with self._workspace(source) as workspace, events.stage("config", f"configure {title}"):
                text = kconfig.resolve(workspace, self.request, start)
            (folder / "config").write_text(text, encoding="utf-8")

        origin = format_options(self.request.profile if start is None else start)
        key = self._key(source, str(start is None), origin, format_options(self.request.required))
        path = self.store.cache.entry("configs", key, resolve) / "config"
        return parse_options(path.read_text(encoding="utf-8"), str(path))

    def dropped(self, source: Source, config: Options) -> dict[str, str]:
        """The required options that `config` lacks, and those to be off that `source` lacks."""
        dropped = self.request.dropped_from(config)
        # kconfig leaves hidden options out, so a misspelt name looks just like one that is off.
        unseen = [name for name in self.request.required if name not in {*config, *dropped}]
        defined = kconfig.defined_options(self.store, source) if unseen else set()
        return dropped | {name: "n" for name in unseen if name not in defined}

    def explain(self, source: Source, config: Options, dropped: Options) -> str:
        with self._workspace(source) as workspace:
            return "\n".join(
                kconfig.explain(workspace, source, name, wanted, config)
                for name, wanted in dropped.items()
            )

    def build(self, source: Source, config: Options, title: str) -> Kernel:
        key = self._key(source, format_options(config), self.toolchain.arch.image)
        folder = self.store.cache.find("kernels", key)
        if folder:
            with events.stage("build", f"build {title}") as stage:
                stage.outcome = "stored already"
        else:
            folder = self.store.cache.entry(
                "kernels", key, lambda into: self._compile(source, config, title, into)
            )
        return Kernel(folder, self.toolchain.arch)

    def first_failing(self, sources: Sequence[Source], start: Options, error: BuildFailed) -> int:
        """The index of the tree that brought `error`, which the last of `sources` has."""
        good, bad = -1, len(sources) - 1
        if bad == 0:
            return bad
        with events.stage("build", "find the patch that broke the build"):
            while bad - good > 1:
                middle = (good + bad) // 2
                if error.recurs_in(self._try_building(sources[middle], start, error.object)):
                    bad = middle
                else:
                    good = middle
        return bad

    def _try_building(self, source: Source, start: Options, target: str | None) -> str:
        with self._workspace(source) as workspace:
            try:
                text = kconfig.resolve(workspace, self.request, start)
            except BuildFailed as error:
                return error.log
            workspace.write_config(text)
            targets = [target] if target else self._targets(parse_options(text, "config"))
            result = workspace.make("--keep-going", *targets)
            return result.log if result.returncode else ""

    def _compile(self, source: Source, config: Options, title: str, into: Path) -> None:
        with self._workspace(source) as workspace, events.stage("build", f"build {title}") as stage:
            expected = objects_to_compile(workspace, config, workspace.changes_since_build(source))
            workspace.write_config(format_options(config))
            compiled = 0

            def count(line: str) -> None:
                nonlocal compiled
                if _COMPILING.match(line):
                    compiled += 1
                    stage.progress(compiled, max(expected, compiled), "objects")

            result = workspace.make(*self._targets(config), on_line=count)
            if result.returncode:
                raise BuildFailed.from_log(result.log)
            workspace.mark_built(source)
            save_kernel(workspace, result.log, into)
            stage.outcome = f"{compiled} objects"

    def _targets(self, config: Options) -> list[str]:
        modules = ["modules"] if config.get("MODULES") == "y" else []
        return [
            *dict.fromkeys(["vmlinux", Path(self.toolchain.arch.image).name]),
            *modules,
            "headers",
        ]

    def _key(self, source: Source, *parts: str) -> str:
        return digest(source.tree, self.toolchain.arch.name, self.toolchain.description, *parts)

    @contextmanager
    def _workspace(self, source: Source) -> Iterator[Workspace]:
        with Workspace.open(self.store, self.toolchain, self.line) as workspace:
            workspace.checkout(source)
            yield workspace
