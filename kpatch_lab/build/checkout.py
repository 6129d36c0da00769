"""The source files of a workspace. Only those that differ are rewritten: make goes by time."""

import os
from contextlib import suppress
from pathlib import Path

from kpatch_lab.core import events
from kpatch_lab.core.errors import SeriesError
from kpatch_lab.source.store import GitStore, Source, nul_separated

# Directly below the source, kbuild names sources by relative paths, which ccache can share.
OBJECTS = ".build"
WHOLE = ".wholly-built"  # among the objects: the tree that all of them are of


class Checkout:
    def __init__(self, store: GitStore, root: Path) -> None:
        self.path = root / "linux"
        self._store = store
        self._index = root / "index"
        self._home: str | None = None
        self._first_times: dict[str, int] = {}

    def move_to(self, source: Source, object_folders: set[Path]) -> None:
        if self._git("ls-tree", source.tree, OBJECTS):
            message = f"The tree has a {OBJECTS} of its own, where the lab keeps its objects."
            raise SeriesError("apply", message, file=OBJECTS)
        if not self._index.exists():
            with events.stage("source", "check out the tree"):
                self._git("read-tree", "-u", "--reset", source.tree)
            return
        listed = self._git("diff-index", "--cached", "-z", source.tree).split("\0")
        changes = dict(zip(listed[1::2], (it[1:].split() for it in listed[:-1:2]), strict=True))
        for name, (*_, status) in changes.items():
            self._remember_time(name)
            # make takes an object without a source for current, and would link another tree's code.
            if status == "A" and name.endswith((".c", ".S", ".rs")):
                for stale in ((folder / name).with_suffix(".o") for folder in object_folders):
                    if stale.is_file():
                        stale.unlink()
                        for folder in object_folders:
                            (folder / WHOLE).unlink(missing_ok=True)
        if any(it[-1] != "M" for it in changes.values()) or self._git("diff-files", "--name-only"):
            self._git("read-tree", "-u", "--reset", source.tree)
        elif changes:  # in half the time
            entries = (f"{mode} {blob}\t{name}" for name, (mode, _, blob, *_) in changes.items())
            self._git("update-index", "-z", "--index-info", stdin=nul_separated(entries))
            self._git("checkout-index", "-f", "-u", "-z", "--stdin", stdin=nul_separated(changes))

    def set_out(self) -> None:
        """Remember this tree and its files' times, for `come_back`."""
        self._home = self._git("write-tree") if self._index.exists() else None
        self._first_times = {}

    def come_back(self, objects: Path) -> None:
        """After this, `objects` are as current as they were, if nothing was built into them."""
        if self._home is None:
            return
        self.move_to(Source(self._home, self._home), {objects})
        times, self._home = self._first_times, None
        restored = times.keys() & self._git("ls-files", "-z").split("\0")
        for name in restored:
            os.utime(self.path / name, ns=(times[name], times[name]), follow_symlinks=False)
        # git rewrites a file whose time is not the one in its index.
        self._git("update-index", "-z", "--stdin", stdin=nul_separated(restored))

    def clean(self) -> None:
        """After git was cut off."""
        self._index.with_suffix(".lock").unlink(missing_ok=True)
        self._git("clean", "-ffdxq", f"--exclude=/{OBJECTS}")

    def _remember_time(self, name: str) -> None:
        if self._home and name not in self._first_times:
            with suppress(OSError):
                self._first_times[name] = (self.path / name).lstat().st_mtime_ns

    def _git(self, *args: str, stdin: bytes = b"") -> str:
        env = {"GIT_INDEX_FILE": str(self._index), "GIT_WORK_TREE": str(self.path)}
        return self._store.git("-C", str(self.path), *args, env=env, stdin=stdin)
