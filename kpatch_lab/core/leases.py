"""What each running process uses of the cache, so that pruning leaves it.

A process lists those paths in a file that it keeps locked. It adds one under the shared side of
the cache's gate, and pruning decides under the exclusive side.
"""

import atexit
import fcntl
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

FOLDER = "leases"
SURVEYED = "surveyed"  # a killed run's lease takes this record along, so its leftovers are sought
_MOST_CACHES = 4


class _Lease:
    def __init__(self, root: Path) -> None:
        in_use(root)
        (root / FOLDER).mkdir(exist_ok=True)
        self.descriptor, self.name = tempfile.mkstemp(prefix=f"{os.getpid()}-", dir=root / FOLDER)
        fcntl.flock(self.descriptor, fcntl.LOCK_EX)
        self.paths: set[Path] = set()

    def end(self) -> None:
        with suppress(OSError):
            os.unlink(self.name)
        os.close(self.descriptor)


_held: dict[Path, _Lease] = {}
_mutex = threading.Lock()


@contextmanager
def gate(root: Path, side: int = fcntl.LOCK_EX) -> Iterator[None]:
    """A lock on the folder itself, which can be had on a full disk."""
    descriptor = os.open(root, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, side)
        yield
    finally:
        os.close(descriptor)


def take(root: Path, path: Path) -> None:
    """Keep `path`, which need not exist yet, until this process ends."""
    with _mutex:
        if root in _held and not os.fstat(_held[root].descriptor).st_nlink:
            _held.pop(root).end()  # the cache was deleted
        if root not in _held:
            if len(_held) == _MOST_CACHES:
                _held.pop(next(iter(_held))).end()
            with gate(root):
                _held[root] = _Lease(root)
        lease = _held[root]
        if path not in lease.paths:
            with gate(root, fcntl.LOCK_SH), open(lease.descriptor, "ab", closefd=False) as file:
                file.write(b"\0" + os.fsencode(path) + b"\0")
            lease.paths.add(path)


def in_use(root: Path) -> set[Path]:
    """Call it within the exclusive gate. It drops the leases of processes that were killed."""
    paths: set[Path] = set()
    for name in (root / FOLDER).glob("*"):
        with suppress(FileNotFoundError), name.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                paths.update(Path(os.fsdecode(it)) for it in file.read().split(b"\0") if it)
            else:
                (root / SURVEYED).unlink(missing_ok=True)
                name.unlink()
    return paths


@atexit.register
def give_up() -> dict[Path, set[Path]]:
    """End this process's leases. Returns what it used of each cache."""
    with _mutex:
        used = {root: lease.paths for root, lease in _held.items()}
        while _held:
            _held.popitem()[1].end()
    return used
