"""A checkout with its objects, which moves from tree to tree so that make redoes little."""

import json
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from re import fullmatch

from kpatch_lab.build.toolchain import HOST_TOOLS, Toolchain, tool_environment
from kpatch_lab.core import events, process
from kpatch_lab.core.cache import digest, write_atomically
from kpatch_lab.core.errors import LabError
from kpatch_lab.core.locks import locked
from kpatch_lab.source.store import GitStore, Source

# Directly below the source, kbuild names sources by relative paths, which ccache can share.
_OBJECTS = ".build"
# A kernel must follow from its key alone, so it may not record who built it or when.
_REPRODUCIBLE = {
    "KBUILD_BUILD_TIMESTAMP": "Thu Jan  1 00:00:00 UTC 1970",
    "KBUILD_BUILD_USER": "kpatch",
    "KBUILD_BUILD_HOST": "lab",
    "KBUILD_BUILD_VERSION": "1",
    "LOCALVERSION": "",
}


@dataclass(frozen=True)
class MakeResult:
    returncode: int
    log: str


class Workspace:
    def __init__(self, store: GitStore, toolchain: Toolchain, root: Path, lock: int) -> None:
        self.store = store
        self.toolchain = toolchain
        self.root = root
        self.source = root / "linux"
        self.objects = self.source / _OBJECTS
        self._lock = lock
        self._busy_marker = root / "busy"
        self._git_env = {"GIT_INDEX_FILE": str(root / "index"), "GIT_WORK_TREE": str(self.source)}

    @classmethod
    @contextmanager
    def open(cls, store: GitStore, toolchain: Toolchain, line: str) -> Iterator["Workspace"]:
        """The workspace for a kernel line (6.12) and toolchain, locked and in a sound state."""
        for program, package in HOST_TOOLS.items():
            process.require(program, package)
        name = f"{line}-{toolchain.arch.name}-{digest(toolchain.description)[:8]}"
        root = _workspaces_folder(store.cache.root) / name
        with locked(root / "lock", f"the {line} {toolchain.arch.name} build tree") as lock:
            workspace = cls(store, toolchain, root, lock)
            workspace.objects.mkdir(parents=True, exist_ok=True)
            workspace._recover()
            yield workspace

    def checkout(self, source: Source) -> None:
        """Rewrite only the files that differ, so that the others keep their times."""
        first = not (self.root / "index").exists()
        with self._busy():
            if first:
                with events.stage("source", "check out the tree"):
                    self._git("read-tree", "-u", "--reset", source.tree)
            else:
                self._drop_orphaned_objects(source)
                self._git("read-tree", "-u", "--reset", source.tree)

    def _drop_orphaned_objects(self, source: Source) -> None:
        """make takes an object without a source for current, and would link another tree's code."""
        gone = self._git(
            "diff-index", "--cached", "-z", "--name-only", "--diff-filter=A", source.tree
        )
        for path in (self.objects / name for name in gone.split("\0")[:-1]):
            if path.suffix in (".c", ".S", ".rs") and path.parent.is_dir():
                path.with_suffix(".o").unlink(missing_ok=True)

    def write_config(self, text: str) -> None:
        path = self.objects / ".config"
        if not path.exists() or path.read_text(encoding="utf-8") != text:
            write_atomically(path, text)

    def make(self, *args: str, on_line: Callable[[str], None] = lambda _: None) -> MakeResult:
        ccache = ["ccache"] if shutil.which("ccache") else []
        argv = [
            "make",
            f"-j{len(os.sched_getaffinity(0))}",
            f"O={_OBJECTS}",
            *self.toolchain.make_variables(ccache),
            *args,
        ]
        lines = []
        with (
            self._busy(),
            process.started(
                argv, cwd=self.source, env=self._make_environment(), pass_fds=[self._lock]
            ) as make,
        ):
            assert make.stdout
            for raw in make.stdout:
                lines.append(raw.decode(errors="replace"))
                on_line(lines[-1])
            if make.wait() < 0:
                raise LabError(f"make was killed by signal {-make.returncode}.")
        return MakeResult(make.returncode, "".join(lines))

    def changes_since_build(self, source: Source) -> list[str]:
        """The files in which `source` differs from the last tree that was built here."""
        try:
            built = Source(**json.loads((self.root / "built").read_text()))
        except (OSError, ValueError):
            return []
        return self.store.changed_files(built, source)

    def mark_built(self, source: Source) -> None:
        write_atomically(self.root / "built", json.dumps(vars(source)))

    def _make_environment(self) -> dict[str, str]:
        ccache = {"CCACHE_DIR": str(self.store.cache.root / "ccache"), "CCACHE_NOHASHDIR": "1"}
        chosen = {name: value for name, value in os.environ.items() if name.startswith("CCACHE_")}
        return tool_environment() | _REPRODUCIBLE | ccache | chosen

    def _git(self, *args: str) -> str:
        return self.store.git("-C", str(self.source), *args, env=self._git_env)

    @contextmanager
    def _busy(self) -> Iterator[None]:
        """The marker stays behind if the block is cut off, in whatever way."""
        self._busy_marker.touch()
        yield
        self._busy_marker.unlink()

    def _recover(self) -> None:
        """Undo a step that was cut off: make would take its half-written files for current."""
        if not self._busy_marker.exists():
            return
        events.note("The last build here was cut off; discarding what it had written.")
        since = self._busy_marker.stat().st_mtime_ns
        # kconfig's record of which options changed must stay; a new .config brings it up to date.
        option_stamps = self.objects / "include" / "config"
        (self.objects / ".config").unlink(missing_ok=True)
        for folder, _, names in os.walk(self.objects):
            for path in (Path(folder, name) for name in names):
                if path.lstat().st_mtime_ns >= since and path.parent != option_stamps:
                    path.unlink()
        (self.root / "index.lock").unlink(missing_ok=True)
        self._git("clean", "-ffdxq", f"--exclude=/{_OBJECTS}")
        self._busy_marker.unlink()


def _workspaces_folder(cache_root: Path) -> Path:
    """kbuild cannot work below a path with a space or a comma, so such a cache builds aside."""
    if fullmatch(r"[\w./+@-]+", str(cache_root)):
        return cache_root / "workspaces"
    private = Path("/var/tmp", f"kpatch-lab-{os.getuid()}")
    private.mkdir(mode=0o700, exist_ok=True)
    found = private.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise LabError(f"{private} is not private to you, so kernels cannot be built in it.")
    # The store's identity is in the name: a workspace's index is of no use with another store.
    store_id = cache_root / "git" / "HEAD"
    return private / digest(str(cache_root), str(store_id.stat().st_mtime_ns))
