"""What a disk holds when a guest starts: nothing, a new file system, or the user's image."""

import os
import shutil
import stat
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kpatch_lab.core import process
from kpatch_lab.core.cache import Cache, digest
from kpatch_lab.core.data import VMIMAGES, Model, read_toml
from kpatch_lab.core.errors import InputError, suggestion
from kpatch_lab.core.settings import LARGEST_DISK, DiskSettings
from kpatch_lab.core.sizes import parse_size, size_text

SECTOR = 512
_USUAL_SIZE = 1 << 30
_ADMINS_PATH = "/usr/local/sbin:/usr/sbin:/sbin"
_NOT_RAW = {b"QFI\xfb": "qcow2", b"KDMV": "vmdk", b"vhdx": "vhdx"}


class FileSystem(Model):
    mkfs: tuple[str, ...]
    package: str
    needs: dict[str, str]


class _FileSystems(Model):
    filesystems: dict[str, FileSystem]


@dataclass(frozen=True)
class DiskImage:
    size: int
    file: Path | None = None  # it is only ever read
    identity: str = ""  # changes with the file


@cache
def file_system(name: str) -> FileSystem:
    known = read_toml(VMIMAGES / "filesystems.toml", _FileSystems).filesystems
    if name not in known:
        raise InputError(
            f"Unknown file system {name!r}; there is {', '.join(known)}.{suggestion(name, known)}"
        )
    return known[name]


def disk_image(cache: Cache, disk: DiskSettings) -> DiskImage:
    size = _in_sectors(parse_size(disk.size, "The disk's size")) if disk.size else None
    if disk.image:
        return _users_image(Path(disk.image), size)
    if disk.format:
        return _formatted(cache, disk.format, size or _USUAL_SIZE)
    return DiskImage(size or _USUAL_SIZE)


def _in_sectors(size: int) -> int:
    return size + -size % SECTOR


def _users_image(path: Path, size: int | None) -> DiskImage:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode) or not status.st_size:
            raise InputError(f"The disk image {path} is empty, or no plain file.")
        with path.open("rb") as file:
            kind = _NOT_RAW.get(file.read(4))
    except OSError as error:
        raise InputError(f"Cannot read the disk image {path}: {error.strerror}.") from error
    if kind:
        raise InputError(
            f"{path} is a {kind} image, and a disk takes a raw one. "
            "`qemu-img convert -O raw` makes that."
        )
    if status.st_size > (size or LARGEST_DISK):
        raise InputError(
            f"{path} has {size_text(status.st_size)}, which a disk of "
            f"{size_text(size or LARGEST_DISK)} cannot hold."
        )
    identity = f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return DiskImage(size or _in_sectors(status.st_size), path, identity)


def _formatted(cache: Cache, name: str, size: int) -> DiskImage:
    """By the host, so that both kernels start from the same bytes."""
    chosen = file_system(name)
    program, *options = chosen.mkfs
    mkfs = shutil.which(program, path=_ADMINS_PATH) or process.require(program, chosen.package)

    def fill(into: Path) -> None:
        with (into / "disk").open("wb") as file:
            file.truncate(size)
        done = process.run([mkfs, *options, into / "disk"])
        if done.returncode:
            said = (done.stderr or done.stdout).strip().partition("\nUsage")[0]
            raise InputError(f"{program} cannot format a disk of {size_text(size)}: {said}")

    key = digest(mkfs, str(os.stat(mkfs).st_mtime_ns), *options, str(size))
    file = cache.entry("disks", key, fill) / "disk"
    return DiskImage(size, file, f"{key} {file.stat().st_mtime_ns}")
