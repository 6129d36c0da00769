"""A workspace's objects: those that all runs share, or the private ones of one scope."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from kpatch_lab.build.checkout import COMPLETE, has_sound_times
from kpatch_lab.build.confinement import disarm, discard
from kpatch_lab.build.objects.recycling import Inventory, make_like, read_inventory, take_inventory
from kpatch_lab.core import events, process

_INVENTORY = "inventory"
# No step of kbuild leaves one of these empty.
_NEVER_EMPTY = ("*.o", "*.a", "*.ko", "*.s", "*.lds", "*.c", "*.cmd", "*Image", "*auto*conf*")


@dataclass(frozen=True)
class ObjectDirectory:
    path: Path
    records: Path  # the lab's own files about it, which no build can write

    @property
    def ccache(self) -> Path:
        return self.records / "ccache"

    @property
    def source_times(self) -> Path:
        return self.records / "source-times"

    @property
    def last_stored(self) -> Path:
        """Names the kernel that was last stored from these objects, or from their origin."""
        return self.records / "last-stored"

    @property
    def is_cut_off(self) -> bool:
        return self._marker.exists()

    @property
    def _marker(self) -> Path:
        return self.records / "busy"

    @property
    def _copied(self) -> Path:
        return self.records / "copied"

    @contextmanager
    def busy(self) -> Iterator[None]:
        """The marker stays behind if the block is cut off, in whatever way."""
        self._marker.touch()
        yield
        self._marker.unlink()

    def recover(self) -> None:
        """Undo a step that was cut off: make would take its half-written files for current."""
        if self.is_cut_off:
            events.note("The last build here was cut off; discarding what it had written.")
            self.discard_since(self._marker.stat().st_mtime_ns)
            self._marker.unlink()
        self._discard_empty()

    def free_space(self) -> None:
        """After a step that was stopped at a limit."""
        self.discard_since(self._marker.stat().st_mtime_ns)

    def discard_since(self, since: int) -> None:
        # kconfig's record of which options changed must stay; a new .config brings it up to date.
        option_stamps = self.path / "include" / "config"
        self._forget_config()
        for directory, _, names in os.walk(self.path):
            for path in (Path(directory, name) for name in names):
                if path.lstat().st_mtime_ns >= since and path.parent != option_stamps:
                    path.unlink()

    def _discard_empty(self) -> None:
        """A power cut leaves them, with a time that make takes for current."""
        named = [word for name in _NEVER_EMPTY for word in ("-o", "-name", name)]
        suspect = ["(", "-perm", "-u+x", *named, ")"]
        found = process.run(["find", self.path, "-type", "f", *suspect, "-empty", "-print0"])
        for path in map(Path, found.stdout.split("\0")[:-1]):
            self._forget_config()
            path.unlink(missing_ok=True)
            if path.suffix == ".cmd" and (target := path.with_name(path.stem[1:] or "_")).is_file():
                target.unlink()

    def _forget_config(self) -> None:
        for name in (".config", COMPLETE):
            (self.path / name).unlink(missing_ok=True)


class PrivateDirectory(ObjectDirectory):
    """Untrusted code writes `path` and `ccache`."""

    @classmethod
    def at(cls, records: Path) -> "PrivateDirectory":
        return cls(records / "objects", records)

    @property
    def copied_at(self) -> int | None:
        """None unless it is complete."""
        if self._copied.exists() and has_sound_times(self.source_times):
            return self._copied.stat().st_mtime_ns
        return None

    @property
    def inventory(self) -> Inventory:
        """Of its files as they were copied. Empty unless those were the shared ones."""
        return read_inventory(self.records / _INVENTORY)

    def copy_from(
        self, origin: ObjectDirectory, part: str = ".", spare: "PrivateDirectory | None" = None
    ) -> None:
        """With the files' times, so that make goes on from where `origin` is.

        It takes over what `spare` still has of them.
        """
        self._copied.unlink(missing_ok=True)
        self._marker.unlink(missing_ok=True)
        for directory in (self.path, self.ccache):
            discard(directory)
        self.records.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.records / _INVENTORY).unlink(missing_ok=True)
        self.ccache.mkdir()
        if not (spare and self._recycle(origin, spare)):
            self._copy(origin, part)
        if part == "." and not isinstance(origin, PrivateDirectory):
            take_inventory(self.path, self.records / _INVENTORY)
        for record in (origin.source_times, origin.last_stored):
            (self.records / record.name).unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                shutil.copyfile(record, self.records / record.name)
        self._copied.touch()

    def _copy(self, origin: ObjectDirectory, part: str) -> None:
        self.path.mkdir()
        wanted = [
            path
            for path in origin.path.iterdir()
            if part in (".", path.name) and not path.name.startswith(".tmp_")
        ]
        if wanted:
            process.output(["cp", "-a", "--reflink=auto", *wanted, self.path])
            disarm(self.path)

    def _recycle(self, origin: ObjectDirectory, spare: "PrivateDirectory") -> bool:
        if spare.copied_at is None or not (inventory := spare.inventory):
            return False
        try:
            spare._copied.unlink()
            spare.path.rename(self.path)
        except FileNotFoundError:  # pruned just now
            return False
        disarm(self.path)
        make_like(origin.path, self.path, inventory)
        return True

    def recover(self) -> None:
        if self.is_cut_off:
            disarm(self.path)
        super().recover()

    def free_space(self) -> None:
        self.remove()

    def recover_from_power_cut(self, since: int) -> None:
        copied_at = self.copied_at
        if copied_at is None or copied_at >= since:
            self.remove()
        else:
            disarm(self.path)
            self.discard_since(since)

    def remove(self) -> None:
        self._copied.unlink(missing_ok=True)
        discard(self.records)


def private_directories(parent: Path) -> list[PrivateDirectory]:
    """The most recently used first."""
    times = {}
    for records in parent.glob("[!.]*"):
        with suppress(FileNotFoundError):  # pruned just now
            times[records] = records.stat().st_mtime_ns
    return [PrivateDirectory.at(path) for path in sorted(times, key=lambda path: -times[path])]
