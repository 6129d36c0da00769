"""Turns one copy of a workspace's objects into another, by copying only what differs.

Untrusted code has written the old copy. It can forge a file's size and time, but neither its inode
nor its time of change, so those show which files it has left alone.
"""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from kpatch_lab.core.cache import write_atomically

Inventory = Mapping[str, list[int]]  # by name: size, mtime, inode and ctime


def take_inventory(directory: Path, record: Path) -> None:
    write_atomically(record, json.dumps({name: _identity(own) for name, own in _files(directory)}))


def read_inventory(record: Path) -> Inventory:
    try:
        return dict(json.loads(record.read_bytes()))
    except (OSError, ValueError):
        return {}


def size_of(inventory: Inventory) -> int:
    return sum(size for size, *_ in inventory.values())


def make_like(origin: Path, copy: Path, inventory: Inventory) -> None:
    """`copy` holds only plain files and directories, and was as `inventory` says."""
    wanted = {name: own for name, own in _files(origin) if not name.startswith(".tmp_")}
    for name, status in list(_files(copy)):
        is_untouched = (identity := _identity(status)) == inventory.get(name)
        if is_untouched and name in wanted and identity[:2] == _identity(wanted[name])[:2]:
            del wanted[name]
        else:
            os.unlink(copy / name)
    for directory, _, _ in os.walk(copy, topdown=False):
        if not (origin / os.path.relpath(directory, copy)).is_dir():
            os.rmdir(directory)
    for directory, _, _ in os.walk(origin):
        (copy / os.path.relpath(directory, origin)).mkdir(exist_ok=True)
    for name in wanted:
        shutil.copy2(origin / name, copy / name)


def _identity(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_mtime_ns, status.st_ino, status.st_ctime_ns]


def _files(top: Path, below: str = "") -> Iterator[tuple[str, os.stat_result]]:
    for entry in list(os.scandir(top / below)):
        if entry.is_dir(follow_symlinks=False):
            yield from _files(top, f"{below}{entry.name}/")
        elif entry.is_file(follow_symlinks=False):
            yield below + entry.name, entry.stat(follow_symlinks=False)
