"""Measures the cache, and removes what was used least recently down to a cap."""

import json
import os
import re
import secrets
import shutil
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from kpatch_lab.core import events, leases
from kpatch_lab.core.cache import PRIVATE_OBJECTS, SEAL, Cache, size_cap, write_atomically
from kpatch_lab.core.errors import KpatchLabError
from kpatch_lab.core.locks import is_locked, locked_directory
from kpatch_lab.core.sizes import size_text, stats_below

OTHER = "other"
_SERIES_OBJECTS = "series-objects"
_RUN = re.compile(r"\d{8}-\d{6}-\w+|each-[0-9a-f]{24}")
_USERS_WORK = (".git", "series.toml", "*.patch", "*.vmcore")
_UNFINISHED = re.compile(r".*\.partial|\.removed-[0-9a-f]{16}")
_SECONDS_BETWEEN_SURVEYS = 600
_HEADROOM = 0.9  # so that a cache at its cap is not surveyed after every run


@dataclass(frozen=True)
class CacheItem:
    kind: str
    path: Path
    size: int = 0
    last_used: float = 0
    kept: bool = False  # it holds a user's work, or is not the lab's to remove
    leftover: bool = False  # of a step that was cut off, unless it is in use


@dataclass(frozen=True)
class Pruned:
    removed: list[CacheItem]
    left: list[CacheItem]


def total(items: Collection[CacheItem]) -> int:
    return sum(item.size for item in items)


def survey(cache: Cache) -> list[CacheItem]:
    found = []
    for item in _items(cache):
        with suppress(FileNotFoundError):
            used = item.path.lstat().st_mtime
            apart = item.path / PRIVATE_OBJECTS if item.kind == "workspaces" else None
            found.append(replace(item, size=_disk_use(item.path, apart), last_used=used))
    return found


def prune(cache: Cache, cap: int, spared: Collection[Path] = (), down_to: float = 1) -> Pruned:
    """Leftovers always go. A cache that is over `cap` without them is brought to a share of it."""
    items = survey(cache)
    size, removed = total(items), list[CacheItem]()
    goal = cap * down_to if total([item for item in items if not item.leftover]) > cap else cap
    # Workspaces name objects of the git store, so that goes after them.
    order = sorted(items, key=lambda item: (not item.leftover, item.kind == "git", item.last_used))
    for item in order:
        wanted = item.leftover or size > goal
        if wanted and not item.kept and item.path not in spared and _remove(cache, item):
            size -= item.size
            removed.append(item)
    _sweep_git(cache)
    with suppress(OSError):
        record = json.dumps([size, shutil.disk_usage(cache.root).used])
        write_atomically(cache.root / leases.SURVEYED, record)
    gone = set(removed)
    return Pruned(removed, [item for item in items if item not in gone])


def keep_to_cap() -> None:
    """At the end of a command. Its own result stays."""
    for root, used in leases.give_up().items():
        with suppress(OSError, KpatchLabError):  # the verdict stands, whatever becomes of this
            cache, cap = Cache(root), size_cap()
            if _is_surely_within(cache, cap):
                continue
            results = [path for path in used if path.parent == root / "runs"]
            removed = prune(cache, cap, results, _HEADROOM).removed
            if freed := total([item for item in removed if not item.leftover]):
                events.note(
                    f"Removed {size_text(freed)} from the cache, to keep it within "
                    f"{size_text(cap)}. KPATCH_LAB_CACHE_MAX sets that."
                )


def _is_surely_within(cache: Cache, cap: int) -> bool:
    """A survey takes a second. Since the last, the cache has grown about as its disk has."""
    record = cache.root / leases.SURVEYED
    try:
        size, used = json.loads(record.read_text())
        grown = max(shutil.disk_usage(cache.root).used - used, 0)
        recent = 0 <= time.time() - record.stat().st_mtime < _SECONDS_BETWEEN_SURVEYS
        return recent and bool(size + grown <= cap)
    except (OSError, ValueError, TypeError):
        return False


def _items(cache: Cache) -> Iterator[CacheItem]:
    for top in sorted(cache.root.iterdir()):
        if top.is_symlink() or not top.is_dir():
            yield CacheItem(OTHER, top, kept=True)
        elif _UNFINISHED.fullmatch(top.name) and top.name.startswith("."):
            yield CacheItem(OTHER, top, leftover=True)
        elif top.name in ("git", "ccache"):
            yield CacheItem(top.name, top)
        elif top.name != "workspaces":
            yield from (_item(top.name, path) for path in _children(top))
    for path in _children(cache.workspaces) if (cache.root / "git" / "HEAD").exists() else ():
        unfinished = bool(_UNFINISHED.fullmatch(path.name))
        ours = unfinished or (path / "lock").exists()
        for own in _children(path / PRIVATE_OBJECTS) if ours else ():
            leftover = unfinished or bool(_UNFINISHED.fullmatch(own.name))
            yield CacheItem(_SERIES_OBJECTS, own, leftover=leftover)
        yield CacheItem("workspaces", path, kept=not ours, leftover=unfinished)


def _item(kind: str, path: Path) -> CacheItem:
    if path.is_symlink() or not path.is_dir():
        return CacheItem(kind if kind == "bisections" else OTHER, path, kept=True)
    if kind == "downloads" or _UNFINISHED.fullmatch(path.name):
        return CacheItem(kind, path, leftover=True)
    if kind == "runs" and _RUN.fullmatch(path.name):
        return CacheItem(kind, path, kept=any(any(path.rglob(name)) for name in _USERS_WORK))
    if kind == "apt" or (path / SEAL).exists():
        return CacheItem(kind, path)
    return CacheItem(OTHER, path, kept=True)


def _remove(cache: Cache, item: CacheItem) -> bool:
    path = item.path
    doomed = path.with_name(f".removed-{secrets.token_hex(8)}")
    with locked_directory(cache.root):
        if path.with_name(path.name.removesuffix(".partial")) in leases.in_use(cache.root):
            return False
        # A killed run's compilers hold the lock of its workspace, but no lease.
        if item.kind == "workspaces" and is_locked(path / "lock"):
            return False
        if item.kind == "git" and any(cache.workspaces.glob("*/lock")):
            return False
        try:
            path.rename(doomed)
        except FileNotFoundError:  # it went with its workspace, or another run removed it
            return True
        except OSError:  # the disk has no room for a name
            return _remove_in_place(path)
        (cache.root / "locks" / f"{item.kind}-{path.name}").unlink(missing_ok=True)
    shutil.rmtree(doomed, ignore_errors=True)
    return True


def _remove_in_place(path: Path) -> bool:
    """Only for an entry, which counts as absent once its seal is gone."""
    if not (path / SEAL).exists():
        return False
    (path / SEAL).unlink()
    shutil.rmtree(path, ignore_errors=True)
    return True


def _sweep_git(cache: Cache) -> None:
    store = cache.root / "git"
    with locked_directory(cache.root):
        if store not in leases.in_use(cache.root):
            for path in [*store.glob("objects/*/tmp_*"), *store.glob("fast_import_crash_*")]:
                path.unlink(missing_ok=True)


def _children(directory: Path) -> list[Path]:
    try:
        return sorted(directory.iterdir())
    except (FileNotFoundError, PermissionError):
        return []


def _disk_use(path: Path, without: Path | None) -> int:
    below = () if path.is_symlink() else stats_below([path], without)
    return 512 * path.lstat().st_blocks + sum(map(_share_of, below))


def _share_of(status: os.stat_result) -> int:
    """Kernels share their files by links."""
    return 512 * status.st_blocks // (status.st_nlink if stat.S_ISREG(status.st_mode) else 1)
