"""From a tree and a config to a stored kernel, doing nothing twice."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kpatch_lab.build.boot_image import boot_image
from kpatch_lab.build.config import kconfig
from kpatch_lab.build.config.request import Config, ConfigRequest, format_options, parse_options
from kpatch_lab.build.confinement import Confinement
from kpatch_lab.build.failure import BuildFailed
from kpatch_lab.build.kernel import Kernel
from kpatch_lab.build.saving import save_kernel
from kpatch_lab.build.toolchain import Toolchain
from kpatch_lab.build.update import Update
from kpatch_lab.build.workspace import Workspace
from kpatch_lab.core import events, process
from kpatch_lab.core.cache import digest, write_atomically
from kpatch_lab.source.store import GitStore, Source

_NAMING_FILES = ("INITRAMFS_SOURCE", "EXTRA_FIRMWARE_DIR", "MODULE_SIG_KEY", "SYSTEM_TRUSTED_KEYS")


@dataclass(frozen=True)
class Builder:
    """Builds the trees of one kernel line with one toolchain and one config request."""

    store: GitStore
    toolchain: Toolchain
    line: str
    request: ConfigRequest
    confinement: Confinement | None = None
    base_config: Callable[[], Config] | None = None
    takes_shortcuts: bool = True
    stand_ins: frozenset[str] = frozenset()  # objects that are modular only to save time

    def configure(
        self, source: Source, title: str, start: Config | None = None, kind: str | None = None
    ) -> Config:
        """The full config for `source`, from `start` (the base's) or else from the request.

        Trees of one `kind` have the same Kconfig files, and share the answer.
        """
        start = self.request.start if start is None else start

        def resolve(directory: Path) -> None:
            with (
                self.workspace(source, only_kconfig=True) as workspace,
                events.stage("config", f"configure {title}"),
            ):
                text = kconfig.resolve(workspace, self.request, start)
            (directory / "config").write_text(text, encoding="utf-8")

        origin = format_options(self.request.profile if start is None else start)
        parts = (str(start is None), origin, format_options(self.request.required))
        keyed_by = Source(kind, kind) if kind else source
        path = self.entry("configs", keyed_by, parts, resolve) / "config"
        return parse_options(path.read_text(encoding="utf-8"), str(path))

    def dropped(self, source: Source, config: Config) -> dict[str, str]:
        """The required options that `config` lacks, and those to be off that `source` lacks."""
        dropped = self.request.dropped_from(config)
        # kconfig leaves hidden options out, so a misspelt name looks just like one that is off.
        unseen = [name for name in self.request.required if name not in {*config, *dropped}]
        defined = kconfig.defined_options(self.store, source) if unseen else set()
        return dropped | {name: "n" for name in unseen if name not in defined}

    def defined_among(self, source: Source, options: Config) -> dict[str, str]:
        defined = kconfig.defined_options(self.store, source) if options else set()
        return {name: value for name, value in options.items() if name in defined}

    def explain(self, source: Source, config: Config, dropped: Config) -> str:
        with self.workspace(source, only_kconfig=True) as workspace:
            return "\n".join(
                kconfig.explain(workspace, source, name, wanted, config)
                for name, wanted in dropped.items()
            )

    def build(self, source: Source, config: Config, title: str) -> Kernel:
        if kernel := self.stored(source, config):
            with events.stage("build", f"build {title}") as stage:
                stage.outcome = "stored already"
            return kernel
        with self.workspace(source) as workspace:
            # Another run may have built it while this one waited.
            return self.stored(source, config) or self.keep(
                workspace, source, config, self.compile(workspace, source, config, title)
            )

    def stored(self, source: Source, config: Config) -> Kernel | None:
        directory = self.find("kernels", source, *self._kernel_key(config))
        return Kernel(directory, self.toolchain.arch) if directory else None

    def keep(self, workspace: Workspace, source: Source, config: Config, log: str) -> Kernel:
        """Store the kernel that was just built in `workspace`."""
        save = partial(save_kernel, workspace, self._image(config), log, self.stand_ins)
        directory = self.entry("kernels", source, self._kernel_key(config), save)
        write_atomically(workspace.directory.last_stored, directory.name)
        return Kernel(directory, self.toolchain.arch)

    def first_failing(self, sources: Sequence[Source], start: Config, error: BuildFailed) -> int:
        """The index of the tree that brought `error`, which the last of `sources` has."""
        good, bad = -1, len(sources) - 1
        if bad == 0:
            return bad
        with (
            events.stage("build", "find the patch that broke the build"),
            self.workspace(*sources) as workspace,
        ):
            while bad - good > 1:
                middle = (good + bad) // 2
                workspace.checkout(sources[middle])
                if error.recurs_in(self._try_building(workspace, start, error.object)):
                    bad = middle
                else:
                    good = middle
        return bad

    def _try_building(self, workspace: Workspace, start: Config, target: str | None) -> str:
        try:
            text = kconfig.resolve(workspace, self.request, start)
        except BuildFailed as error:
            return error.log
        workspace.write_config(text)
        targets = [target] if target else self.targets(parse_options(text, "config"))
        result = workspace.make("--keep-going", *targets)
        return result.log if result.returncode else ""

    def compile(
        self,
        workspace: Workspace,
        source: Source,
        config: Config,
        title: str,
        wants_kernel: bool = True,
    ) -> str:
        """Bring the objects of `workspace`, which holds `source`, up to date. Returns the log."""
        with events.stage("build", f"build {title}") as stage:
            update = Update(stage, workspace, source, config, wants_kernel)
            return update.finish(self.targets(config))

    def targets(self, config: Config) -> list[str]:
        modules = ["modules"] if config.get("MODULES") == "y" else []
        image = Path(self._image(config)).name
        words = [*dict.fromkeys(["vmlinux", image]), *modules, "headers"]
        if image != "vmlinux" and config.get("KERNEL_LZ4") == "y":
            process.require("lz4", "lz4")
            words.append("LZ4=lz4")  # older trees call lz4c, which lz4 no longer installs
        return words

    def _image(self, config: Config) -> str:
        return boot_image(self.toolchain.arch, self.line, config)

    def find(self, kind: str, source: Source, *parts: str) -> Path | None:
        found = (self.store.cache.find(kind, key) for key in self._keys(source, parts))
        return next(filter(None, found), None)

    def entry(
        self, kind: str, source: Source, parts: Sequence[str], fill: Callable[[Path], object]
    ) -> Path:
        """A cache entry for something that follows from `source`, the toolchain and `parts`."""
        key = self._keys(source, parts)[-1]
        return self.find(kind, source, *parts) or self.store.cache.entry(kind, key, fill)

    @contextmanager
    def workspace(
        self, *sources: Source, only_kconfig: bool = False, few_objects: bool = False
    ) -> Iterator[Workspace]:
        """At the first of `sources`. The block may move it to the others."""
        scope = self.scope_of(sources)
        # This may open the workspace itself.
        start_config = self._start_config() if scope and not (only_kconfig or few_objects) else None
        line = self.line + self.request.flavour + "-no-shortcuts" * (not self.takes_shortcuts)
        with ExitStack() as stack:
            workspace = stack.enter_context(
                Workspace.open(self.store, self.toolchain, line, self.confinement is not None)
            )
            workspace.readable = self._named_files()
            workspace.takes_shortcuts = self.takes_shortcuts
            if scope and only_kconfig:
                stack.enter_context(workspace.with_throwaway_objects())
            elif scope:
                if start_config and not workspace.has_objects_of(scope):
                    stack.enter_context(self._at_start(workspace, scope, start_config))
                stack.enter_context(workspace.with_objects_of(scope))
            workspace.checkout(sources[0])
            yield workspace

    @contextmanager
    def confined(
        self, workspace: Workspace, sources: Sequence[Source], origin: str | None = None
    ) -> Iterator[None]:
        """Within it, `workspace` may build `sources`.

        It goes on from the objects of the scope `origin` if they are there, or else from its own.
        """
        scope = self.scope_of(sources)
        with ExitStack() as stack:
            if scope and not workspace.is_using(scope):
                if origin and workspace.has_objects_of(origin):
                    stack.enter_context(workspace.with_objects_of(origin))
                stack.enter_context(workspace.with_objects_of(scope, afresh=True))
            yield

    def scope_of(self, sources: Sequence[Source]) -> str | None:
        return self.confinement.scope_of(sources) if self.confinement else None

    def _start_config(self) -> Config | None:
        """Never a config that the series' code has written: make would run its values."""
        assert self.confinement
        with suppress(BuildFailed):
            if self.base_config and self.confinement.starts_at_base:
                return self.base_config()
            return self.configure(self.confinement.start, "the base")
        return None

    @contextmanager
    def _at_start(self, workspace: Workspace, scope: str, config: Config) -> Iterator[None]:
        """Build the objects that `scope` will copy where they serve other series too."""
        assert self.confinement
        start, own_scope = self.confinement.start, self.confinement.start_scope
        if scope == own_scope:
            yield
            return
        with workspace.with_objects_of(own_scope) if own_scope else nullcontext():
            workspace.checkout(start)
            if not workspace.holds_build_of(start, format_options(config)):
                title = f"the base's objects ({self.toolchain.arch.name})"
                with suppress(BuildFailed):  # the series may fix that
                    self.compile(workspace, start, config, title, wants_kernel=False)
            yield

    def _named_files(self) -> list[Path]:
        values = (self.request.required.get(name, "") for name in _NAMING_FILES)
        words = (word for value in values for word in value.strip('"').split())
        return [Path(word) for word in words if word.startswith("/")]

    def _kernel_key(self, config: Config) -> list[str]:
        return [format_options(config), self.toolchain.arch.image, *sorted(self.stand_ins)]

    def _keys(self, source: Source, parts: Sequence[str]) -> list[str]:
        """Those that may be read. Only the last may be written."""
        key = self.key(source, parts)
        if not (self.confinement and (scope := self.scope_of([source]))):
            return [key]
        scopes = dict.fromkeys([self.confinement.strict_scope or scope, scope])
        return [key, *(digest(key, own) for own in scopes)]

    def key(self, source: Source, parts: Sequence[str]) -> str:
        """Of what is shared."""
        key = digest(source.tree, self.toolchain.arch.name, self.toolchain.description, *parts)
        return key if self.takes_shortcuts else digest(key, "no shortcuts")
