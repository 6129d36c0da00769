"""A checkout with its objects, which moves from tree to tree so that make redoes little."""

import json
import os
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from re import fullmatch

from kpatch_lab.build.checkout import OBJECTS, WHOLE, Checkout
from kpatch_lab.build.confinement import copy_objects, disarm, discard
from kpatch_lab.build.toolchain import HOST_TOOLS, Toolchain, tool_environment
from kpatch_lab.core import capacity, events, process
from kpatch_lab.core.cache import digest, write_atomically
from kpatch_lab.core.errors import LabError, host_trouble
from kpatch_lab.core.locks import locked
from kpatch_lab.core.sandbox import Sandbox
from kpatch_lab.core.scratch import scratch_folder
from kpatch_lab.source.store import GitStore, Source

_ABOUT_RUSTC = ("CONFIG_RUSTC_", "CONFIG_RUST_IS_AVAILABLE=")
_KILLED = 128  # bubblewrap adds the signal's number to it
_PASSED_ON = ("CCACHE_", "DISTCC_")
_CCACHE_SETTINGS = ("CCACHE_DIR", "CCACHE_DISABLE", "CCACHE_MAXSIZE", "CCACHE_TEMPDIR")
_REMOTE_SETTINGS = ("CCACHE_REMOTE_STORAGE", "DISTCC_HOSTS")
# A kernel must follow from its key alone, so it may not record who built it or when.
_REPRODUCIBLE = {
    "KBUILD_BUILD_TIMESTAMP": "Thu Jan  1 00:00:00 UTC 1970",
    "KBUILD_BUILD_USER": "kpatch",
    "KBUILD_BUILD_HOST": "lab",
    "KBUILD_BUILD_VERSION": "1",
    "LOCALVERSION": "",
}
# The linker spends a tenth to a fifth of its time on faulting its heap in.
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


@dataclass(frozen=True)
class MakeResult:
    returncode: int
    log: str


class Workspace:
    def __init__(
        self, store: GitStore, toolchain: Toolchain, root: Path, lock: int, sandboxed: bool
    ) -> None:
        self.store = store
        self.toolchain = toolchain
        self.root = root
        self._checkout = Checkout(store, root)
        self.source = self._checkout.path
        self.objects = self._shared = self.source / OBJECTS
        self._private = root / "private"
        self._sandboxed = sandboxed
        self._lock = lock
        self._busy_marker = root / "busy"
        self._stand_ins = root / "bin"
        self._narrowing: dict[str, str] = {}

    @classmethod
    @contextmanager
    def open(
        cls, store: GitStore, toolchain: Toolchain, line: str, sandboxed: bool = False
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

    @contextmanager
    def with_private_objects(self, parts: tuple[str, ...] = (".",)) -> Iterator[None]:
        """Within the block, builds write to a copy of the objects, and only read ccache."""
        assert self._sandboxed
        try:
            copy_objects(self._shared, self._private, parts)
            self.objects = self._private
            self._checkout.set_out()
            yield
        finally:
            self.objects = self._shared
            discard(self._private)
            if not self._busy_marker.exists():
                with self._busy():
                    self._checkout.come_back(self._shared)

    @property
    def is_private(self) -> bool:
        return self.objects == self._private

    def checkout(self, source: Source) -> None:
        with self._busy():
            self._checkout.move_to(source, {self.objects, self._shared})

    def read_config(self) -> str:
        path = self.objects / ".config"
        return path.read_text(encoding="utf-8") if path.exists() else ""

    def write_config(self, text: str) -> None:
        """kconfig rewrites the file in its own layout, and a new one costs seconds."""
        if _settings(self.read_config()) != _settings(text):
            (self.objects / WHOLE).unlink(missing_ok=True)
            write_atomically(self.objects / ".config", text)

    @contextmanager
    def narrowed_to(self, folders: Collection[str], lean: str) -> Iterator[None]:
        """Within the block, make takes all other folders, and all that is generated, as current.

        What is linked by a Makefile whose suffix starts with `lean` gets no debug info.
        """
        for program in ("make", "ccache"):
            script = files(__package__).joinpath(f"narrow-{program}.sh").read_text()
            write_atomically(self._stand_ins / program, script)
            (self._stand_ins / program).chmod(0o755)
        self._narrowing = {
            "PATH": f"{self._stand_ins}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
            "KPATCH_LAB_MAKE": process.require("make", "make"),
            "KPATCH_LAB_FOLDERS": " ".join({".", *folders}),
            "KPATCH_LAB_LEAN": lean,
            "KPATCH_LAB_CCACHE": shutil.which("ccache") or "false",
            "KPATCH_LAB_ANSWERS": str(self._shared / ".compiler-answers"),
            # An edited file is seldom in ccache, and this spares a run of the preprocessor.
            "CCACHE_DEPEND": "1",
        }
        try:
            yield
        finally:
            self._narrowing = {}

    def make(self, *args: str, on_line: Callable[[str], None] = lambda _: None) -> MakeResult:
        ccache = ["ccache"] if shutil.which("ccache") else []
        jobs = f"-j{capacity.make_jobs()}"
        variables = [f"O={OBJECTS}", *self.toolchain.make_variables(ccache)]
        argv = ["make", jobs, "--output-sync=target", *variables, *args]
        (self.objects / WHOLE).unlink(missing_ok=True)
        with capacity.turn_to_build():
            result = self.run(argv, on_line=on_line)
        (self.objects / WHOLE).unlink(missing_ok=True)  # the tree has no say in it
        return result

    def run(
        self,
        argv: process.Argv,
        *,
        in_objects: bool = False,
        on_line: Callable[[str], None] = lambda _: None,
    ) -> MakeResult:
        """Run a program on the tree, from its top or from the object folder."""
        cwd = self._shared if in_objects else self.source
        env = self._make_environment()
        # A sandbox ends as a whole with the lab. Elsewhere, stragglers must keep the lock.
        command = self._sandbox(env).wrap(argv, cwd) if self._sandboxed else argv
        inherited = [] if self._sandboxed else [self._lock]
        lines = []
        with (
            self._busy(),
            scratch_folder() as scratch,  # a killed compiler leaves its files
            process.started(
                command, cwd=cwd, env=env | {"TMPDIR": str(scratch)}, pass_fds=inherited
            ) as child,
        ):
            assert child.stdout
            for raw in child.stdout:
                lines.append(raw.decode(errors="replace"))
                on_line(lines[-1])
            status = child.wait()
            if status < 0 or (self._sandboxed and status > _KILLED):
                raise LabError(f"{argv[0]} was killed by signal {abs(status) % _KILLED}.")
            # On a full disk ccache loses the compiler's messages, and make's records are cut short.
            capacity.require_room(self.root, self.store.cache.root)
            if status and (trouble := host_trouble("".join(lines))):
                raise LabError(f"The host could not finish the build: {trouble}")
        if self.is_private:
            disarm(self._private)
        if status and lines and lines[0].startswith("bwrap: "):
            raise LabError(f"The sandbox could not start {argv[0]}: {lines[0].strip()}")
        return MakeResult(status, "".join(lines))

    def _sandbox(self, env: dict[str, str]) -> Sandbox:
        ccache = Path(env["CCACHE_DIR"]).absolute()
        ccache.mkdir(parents=True, exist_ok=True)
        return Sandbox(
            programs=self.toolchain.programs,
            readable=[self.source, ccache, self._stand_ins],
            writable=[] if self.is_private else [ccache],
            mounted={self._shared: self.objects},
            network=any(name in env for name in _REMOTE_SETTINGS),  # never for a stranger's tree
        )

    def changes_since_build(self, source: Source) -> list[str]:
        """The files in which `source` differs from the last tree that was built here."""
        built = _read_source(self.root / "built")
        return self.store.changed_files(built, source) if built else []

    def wholly_built(self) -> Source | None:
        """The tree that the objects are of, if neither make nor a config has touched them since."""
        return _read_source(self.objects / WHOLE)

    def mark_built(self, source: Source) -> None:
        write_atomically(self.objects / WHOLE, json.dumps(vars(source)))
        if not self.is_private:
            write_atomically(self.root / "built", json.dumps(vars(source)))

    def _make_environment(self) -> dict[str, str]:
        ccache = {"CCACHE_DIR": str(self.store.cache.use("ccache")), "CCACHE_NOHASHDIR": "1"}
        chosen = {name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)}
        if self._sandboxed:
            chosen["CCACHE_TEMPDIR"] = "/tmp"
        if self.is_private:
            # The others may hold the password of a remote store.
            chosen = {name: chosen[name] for name in _CCACHE_SETTINGS if name in chosen}
            chosen |= {"CCACHE_READONLY": "1", "CCACHE_NOSTATS": "1"}
        return tool_environment() | _REPRODUCIBLE | _HUGE_PAGES | ccache | chosen | self._narrowing

    @contextmanager
    def _busy(self) -> Iterator[None]:
        """The marker stays behind if the block is cut off, in whatever way."""
        self._busy_marker.touch()
        yield
        self._busy_marker.unlink()

    def _recover(self) -> None:
        """Undo a step that was cut off: make would take its half-written files for current."""
        discard(self._private)
        if not self._busy_marker.exists():
            return
        events.note("The last build here was cut off; discarding what it had written.")
        since = self._busy_marker.stat().st_mtime_ns
        # kconfig's record of which options changed must stay; a new .config brings it up to date.
        option_stamps = self.objects / "include" / "config"
        for name in (".config", WHOLE):
            (self.objects / name).unlink(missing_ok=True)
        for folder, _, names in os.walk(self.objects):
            for path in (Path(folder, name) for name in names):
                if path.lstat().st_mtime_ns >= since and path.parent != option_stamps:
                    path.unlink()
        self._checkout.clean()
        self._busy_marker.unlink()


def _settings(config: str) -> set[str]:
    lines = {line for line in config.splitlines() if line.startswith(("CONFIG_", "# CONFIG_"))}
    if "CONFIG_RUST=y" in lines:
        return lines
    # kconfig records the rustc that it finds, and in the sandbox it finds none under HOME.
    return {line for line in lines if not line.startswith(_ABOUT_RUSTC)}


def _read_source(path: Path) -> Source | None:
    """A stranger's Makefile may have written the file, and git gets its words as arguments."""
    try:
        source = Source(**json.loads(path.read_text()))
        return source if fullmatch(r"[0-9a-f]{40,64}", source.tree) else None
    except (OSError, ValueError, TypeError):
        return None
