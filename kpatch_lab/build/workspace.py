"""A checkout with its objects, which moves from tree to tree so that make redoes little."""

import json
import os
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from re import fullmatch

from kpatch_lab.build.checkout import COMPLETE, OBJECTS, BuildCheckout
from kpatch_lab.build.confinement import disarm, discard
from kpatch_lab.build.environment import install_script, make_environment, needs_network
from kpatch_lab.build.failure import host_fault
from kpatch_lab.build.kasan import kasan_variables
from kpatch_lab.build.objects.directory import (
    ObjectDirectory,
    PrivateDirectory,
    private_directories,
)
from kpatch_lab.build.objects.power_cut import SyncStamp
from kpatch_lab.build.objects.recycling import size_of
from kpatch_lab.build.toolchain import HOST_TOOLS, Toolchain
from kpatch_lab.core import capacity, process
from kpatch_lab.core.cache import PRIVATE_OBJECTS, digest, write_atomically
from kpatch_lab.core.limits import Limits, OverLimit
from kpatch_lab.core.locks import locked
from kpatch_lab.core.sandbox import Sandbox
from kpatch_lab.core.supervisor import DiskNearlyFull, Done, supervise
from kpatch_lab.source.store import GitStore, Source

_ABOUT_RUSTC = ("CONFIG_RUSTC_", "CONFIG_RUST_IS_AVAILABLE=")
_FEWEST_PRIVATE, _MOST_PRIVATE = 3, 8  # object directories of one workspace
_ROOM_FOR_PRIVATE = 8 << 30


class Workspace:
    def __init__(
        self, store: GitStore, toolchain: Toolchain, root: Path, lock: int, sandboxed: bool
    ) -> None:
        self.store = store
        self.toolchain = toolchain
        self.root = root
        self.readable: Sequence[Path] = ()  # the user's files that the config names
        self._checkout = BuildCheckout(store, root)
        self.source = self._checkout.path
        self.directory = self._shared = ObjectDirectory(self.source / OBJECTS, root)
        self._kept = root / PRIVATE_OBJECTS
        self._throwaway = PrivateDirectory.at(root / "private")
        self._sandboxed = sandboxed
        self._lock = lock
        self._synced = SyncStamp(root)
        self._stand_ins = root / "bin"
        self._tmp = root / "tmp"
        self._narrowing: dict[str, str] = {}
        self.takes_shortcuts = True

    @classmethod
    @contextmanager
    def open(
        cls, store: GitStore, toolchain: Toolchain, line: str, sandboxed: bool
    ) -> Iterator["Workspace"]:
        """The workspace for a kernel line (6.12) and toolchain, locked and in a sound state."""
        for program, package in HOST_TOOLS.items():
            process.require(program, package)
        name = f"{line}-{toolchain.arch.name}-{digest(toolchain.description)[:8]}"
        root = store.cache.use(store.cache.workspaces, name)
        with locked(root / "lock", f"the {line} {toolchain.arch.name} build tree") as lock:
            workspace = cls(store, toolchain, root, lock, sandboxed)
            workspace.objects.mkdir(parents=True, exist_ok=True)
            workspace._recover()
            yield workspace

    @property
    def objects(self) -> Path:
        return self.directory.path

    @property
    def is_private(self) -> bool:
        return self.directory is not self._shared

    def is_using(self, scope: str) -> bool:
        return self.directory.records == self._kept / scope

    def has_objects_of(self, scope: str) -> bool:
        return self._kept_for(scope).copied_at is not None

    @contextmanager
    def with_objects_of(self, scope: str, afresh: bool = False) -> Iterator[None]:
        """Within the block, builds write only to objects that are kept for `scope`.

        At first, or `afresh`, those are a copy of the ones in use.
        """
        directory = self._kept_for(scope)
        if directory.copied_at is None:
            directory.remove()
            oldest = self._oldest_copies()
            spare = oldest[0] if oldest and self.takes_shortcuts else None
            directory.copy_from(self.directory, spare=spare)
            for own in oldest:
                with suppress(FileNotFoundError):
                    own.remove()
        elif afresh:
            directory.copy_from(self.directory)
        else:
            directory.recover()
        with self._using(directory):
            yield

    def _oldest_copies(self) -> list[PrivateDirectory]:
        """Those that make way for a new one."""
        copies = private_directories(self._kept)
        size = next(filter(None, (size_of(own.inventory) for own in copies)), 1)
        most = min(max(_ROOM_FOR_PRIVATE // size, _FEWEST_PRIVATE), _MOST_PRIVATE)
        return copies[most - 1 :]

    @contextmanager
    def with_throwaway_objects(self) -> Iterator[None]:
        """For an untrusted tree's kconfig, which needs only the host's programs."""
        try:
            self._throwaway.copy_from(self._shared, "scripts")
            with self._using(self._throwaway):
                yield
        finally:
            self._throwaway.remove()

    def _kept_for(self, scope: str) -> PrivateDirectory:
        return PrivateDirectory.at(self.store.cache.use(self._kept, scope))

    @contextmanager
    def _using(self, directory: PrivateDirectory) -> Iterator[None]:
        assert self._sandboxed
        outer, self.directory = self.directory, directory
        try:
            with self._checkout.lent_to(directory.source_times):
                yield
        finally:
            self.directory = outer

    def checkout(self, source: Source) -> None:
        self._synced.advance()
        self._checkout.move_to(source, self.objects)

    def read_config(self) -> str:
        path = self.objects / ".config"
        return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""

    def write_config(self, text: str) -> None:
        """kconfig rewrites the file in its own layout, and a new one costs seconds."""
        if _settings(self.read_config()) != _settings(text):
            (self.objects / COMPLETE).unlink(missing_ok=True)
            write_atomically(self.objects / ".config", text)

    @contextmanager
    def narrowed_to(self, directories: Collection[str], lean: str) -> Iterator[None]:
        """Within the block, make takes all other directories and all generated files as current.

        What is linked by a Makefile whose suffix starts with `lean` gets no debug info. If that
        includes vmlinux, it is fit only to show the linker's errors.
        """
        for program in ("make", "ccache", "link-once"):
            install_script(f"narrow-{program}.sh", self._stand_ins / program)
        self._narrowing = {
            "PATH": f"{self._stand_ins}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
            "KPATCH_LAB_MAKE": process.require("make", "make"),
            "KPATCH_LAB_DIRECTORIES": " ".join({".", *directories}),
            "KPATCH_LAB_LEAN": lean,
            "KPATCH_LAB_CCACHE": shutil.which("ccache") or "false",
            "KPATCH_LAB_ANSWERS": str(self._shared.path / ".compiler-answers"),
            # An edited file is seldom in ccache, and this spares a run of the preprocessor.
            "CCACHE_DEPEND": "1",
        }
        try:
            yield
        finally:
            self._narrowing = {}

    def make(self, *args: str, on_line: Callable[[str], None] = lambda _: None) -> Done:
        argv = self._make_command(["ccache"] if shutil.which("ccache") else [], args)
        (self.objects / COMPLETE).unlink(missing_ok=True)
        with capacity.turn_to_build():
            result = self.run(argv, on_line=on_line)
        (self.objects / COMPLETE).unlink(missing_ok=True)  # the tree has no say in it
        self._synced.advance()
        return result

    def make_module(self, directory: Path, *args: str, output: Path) -> Done:
        """Build the out-of-tree `directory`, which lies in `output` and can change nothing else."""
        argv = self._make_command([], [f"M={directory}", *args, "modules"])
        return self.run(argv, output=output, only_reads=True)

    def _make_command(self, ccache: list[str], args: Sequence[str]) -> list[str]:
        variables = [f"O={OBJECTS}", *self.toolchain.make_variables(ccache)]
        variables += kasan_variables(self.source, self.objects, self.read_config())
        return ["make", f"-j{capacity.make_jobs()}", "--output-sync=target", *variables, *args]

    def run(
        self,
        argv: process.Argv,
        *,
        in_objects: bool = False,
        on_line: Callable[[str], None] = lambda _: None,
        output: Path | None = None,
        only_reads: bool = False,
    ) -> Done:
        """Run a program on the tree, from its top or from the object directory.

        It may also write to the directory `output`, and with `only_reads` nowhere else.
        """
        own_ccache = self.directory.ccache if self.is_private else None
        ccache = self.store.cache.use("ccache")
        env = make_environment(ccache, self._stand_ins, self._sandboxed, own_ccache)
        writable = [path for path in (None if only_reads else own_ccache, output) if path]
        limits = Limits.read(self.read_config().count("\nCONFIG_"))
        capacity.require_room(self.root)
        self._tmp.mkdir(mode=0o700)
        try:
            with self.directory.busy():
                done = supervise(
                    argv,
                    cwd=self._shared.path if in_objects else self.source,
                    env=env | self._narrowing | {"TMPDIR": str(self._tmp)},
                    sandbox=self._sandbox(env, writable, only_reads) if self._sandboxed else None,
                    limits=limits,
                    directories=[self._tmp, self.objects, *writable],
                    on_line=on_line,
                    # A sandbox ends as a whole with the lab. Elsewhere, stragglers keep the lock.
                    pass_fds=[self._lock],
                )
                # On a full disk ccache loses the compiler's messages, and records are cut short.
                capacity.require_room(self.root, self.store.cache.root)
                if done.returncode and (fault := host_fault(done.log)):
                    raise fault
                if self.is_private:
                    disarm(self.objects)
        except (OverLimit, DiskNearlyFull):
            self.directory.free_space()
            raise
        finally:
            discard(self._tmp)
        return done

    def _sandbox(self, env: dict[str, str], writable: Sequence[Path], only_reads: bool) -> Sandbox:
        ccache = Path(env["CCACHE_DIR"]).absolute()
        ccache.mkdir(parents=True, exist_ok=True)
        return Sandbox(
            programs=self.toolchain.programs,
            readable=[self.source, ccache, self._stand_ins, *self.readable],
            writable=writable if self.is_private or only_reads else [ccache, *writable],
            mounted={self._shared.path: self.objects},
            mounted_read_only=only_reads,
            network=needs_network(env),  # never for an untrusted tree
            tmp=self._tmp,
        )

    def completely_built(self) -> Source | None:
        """The tree that the objects are of, if neither make nor a config has touched them since."""
        with suppress(OSError, ValueError, TypeError):
            source = Source(**json.loads((self.objects / COMPLETE).read_text()))
            # An untrusted Makefile may have written the file, and git gets its words as arguments.
            if fullmatch(r"[0-9a-f]{40,64}", source.tree):
                return source
        return None

    def holds_build_of(self, source: Source, config: str) -> bool:
        built = self.completely_built()
        same_tree = built is not None and built.tree == source.tree
        return same_tree and _settings(self.read_config()) == _settings(config)

    def mark_built(self, source: Source) -> None:
        write_atomically(self.objects / COMPLETE, json.dumps(vars(source)))

    def forget_objects(self) -> None:
        with self.directory.busy():
            discard(self.objects)
            self.objects.mkdir()

    def last_stored(self) -> Path | None:
        """Only code that has had its way with these objects can have shaped that kernel."""
        record = self.directory.last_stored
        key = record.read_text() if self.takes_shortcuts and record.exists() else ""
        return self.store.cache.find("kernels", key) if key else None

    def _recover(self) -> None:
        self._throwaway.remove()
        discard(self._tmp)
        since = self._synced.doubtful_since()
        if since is not None:
            self._shared.discard_since(since)
            for directory in private_directories(self._kept):
                directory.recover_from_power_cut(since)
        self._checkout.recover(thoroughly=since is not None or self._shared.is_cut_off)
        self._shared.recover()
        if since is not None:
            self._synced.renew()


def _settings(config: str) -> set[str]:
    lines = {line for line in config.splitlines() if line.startswith(("CONFIG_", "# CONFIG_"))}
    if "CONFIG_RUST=y" in lines:
        return lines
    # kconfig records the rustc that it finds, and in the sandbox it finds none under HOME.
    return {line for line in lines if not line.startswith(_ABOUT_RUSTC)}
