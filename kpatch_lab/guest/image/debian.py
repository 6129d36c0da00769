"""Turns Debian packages into a root, in an initramfs or on a disk. None is unpacked on the host."""

import io
import os
import posixpath
import re
import stat
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from kpatch_lab.core import apt, events, process
from kpatch_lab.core.arch import Arch
from kpatch_lab.core.cache import Cache, digest
from kpatch_lab.core.errors import LabError
from kpatch_lab.guest.image.cpio import CpioWriter
from kpatch_lab.guest.image.recipe import DebianRoot

NEW_ROOT = "newroot"
_MERGED_INTO_USR = ("bin", "sbin", "lib", "lib64")
_LINK = r"\s+(/[\w./+-]+)\s+[\w.+-]+\s+(/[\w./+-]+)"
_INSTALL = re.compile(rf"update-alternatives\s.*?--install{_LINK}\s+(-?\d+)(.*)")
_FOLLOWER = re.compile(rf"--slave{_LINK}")


class _Entry(NamedTuple):
    mode: int
    data: bytes = b""  # a file's content or a link's target


_Entries = Iterator[tuple[str, _Entry]]


def debian_archive(cache: Cache, arch: Arch, root: DebianRoot) -> Path:
    """A cpio archive that has the root in /newroot."""
    return _root(cache, arch, root, "root.cpio", _write_archive)


def debian_disk(cache: Cache, arch: Arch, root: DebianRoot) -> Path:
    """A squashfs, which takes none of a guest's memory."""
    return _root(cache, arch, root, "root.squashfs", _write_squashfs)


def _root(
    cache: Cache, arch: Arch, root: DebianRoot, name: str, write: Callable[[_Entries, Path], None]
) -> Path:
    def fill(into: Path) -> None:
        with (
            events.stage("image", f"make a Debian root for {arch.name}"),
            tempfile.TemporaryDirectory(dir=into) as downloads,
        ):
            write(_entries_of_root(cache, arch, root, Path(downloads)), into / name)

    key = f"root-{arch.debian_arch}-{digest(root.model_dump_json(), name)}"
    return cache.entry("packages", key, fill) / name


def _write_archive(entries: _Entries, path: Path) -> None:
    with path.open("wb") as stream:
        archive = CpioWriter(stream)
        for name, (mode, data) in entries:
            archive.entry(f"{NEW_ROOT}/{name}", mode, data)
        archive.finish()


def _write_squashfs(entries: _Entries, path: Path) -> None:
    # Under emulation, unpacking would cost more than reading.
    options = [
        "-noI",
        "-noD",
        "-noF",
        "-no-xattrs",
        "-b",
        "32K",
        "-mem",
        "128M",
        "-root-mode",
        "755",
    ]
    argv: process.Argv = [process.require("sqfstar", "squashfs-tools"), "-quiet", *options, path]
    with tempfile.TemporaryFile(dir=path.parent) as stream:
        with tarfile.open(fileobj=stream, mode="w", format=tarfile.GNU_FORMAT) as archive:
            for name, (mode, data) in entries:
                member = tarfile.TarInfo(name)
                member.mode = stat.S_IMODE(mode)
                if stat.S_ISLNK(mode):
                    member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(data)
                elif stat.S_ISDIR(mode):
                    member.type = tarfile.DIRTYPE
                else:
                    member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
        stream.seek(0)
        with process.started(argv, stdin=stream) as sqfstar:
            said = sqfstar.communicate()[0].decode(errors="replace")
    if sqfstar.returncode:
        raise LabError(f"sqfstar cannot make the guest's root: {said.strip()[-500:]}")


def _entries_of_root(cache: Cache, arch: Arch, root: DebianRoot, downloads: Path) -> _Entries:
    """Each name comes once, and only one package at a time is in memory."""
    try:
        packages = apt.download_with_dependencies(
            cache, root.packages, arch.debian_arch, downloads, root.release
        )
    except apt.PackageUnavailable as error:
        raise LabError(f"There is no root for {arch.name}: {error}") from error
    unwanted = [pattern for glob in root.leave_out for pattern in (glob, f"{glob}/*")]
    links, seen = root.links | _alternatives(packages), set[str]()
    for package in packages:
        for name, entry in _entries(package):
            is_new = name not in seen and name not in links
            if is_new and not any(fnmatchcase(name, pattern) for pattern in unwanted):
                seen.add(name)
                yield name, entry
    merged = {name: f"usr/{name}" for name in _MERGED_INTO_USR if f"usr/{name}" in seen}
    for name, target in (merged | links).items():
        if not any(fnmatchcase(name, pattern) for pattern in unwanted):
            yield name, _link(target)


def _alternatives(packages: Iterable[Path]) -> dict[str, str]:
    """The links that their maintainer scripts would make, such as iptables and nc."""
    found = []
    for package in packages:
        script = process.run(["dpkg-deb", "--info", package, "postinst"]).stdout
        found += _INSTALL.findall(script.replace("\\\n", " "))
    links: dict[str, str] = {}
    for link, target, _, rest in sorted(found, key=lambda install: int(install[2])):
        links |= {link: target, **dict(_FOLLOWER.findall(rest))}
    return {_merged(link): to for link, to in links.items() if _merged(link) != _merged(to)}


def _entries(package: Path) -> _Entries:
    with process.started(["dpkg-deb", "--fsys-tarfile", package], stderr=subprocess.PIPE) as dpkg:
        content, said = dpkg.communicate()
    if dpkg.returncode:
        raise LabError(f"Cannot unpack {package.name}: {said.decode(errors='replace').strip()}")
    with tarfile.open(fileobj=io.BytesIO(content)) as tar:
        for member in tar:
            if not (name := _merged(member.name)):
                continue
            if member.isdir():
                yield name, _Entry(stat.S_IFDIR | member.mode)
            elif member.issym():
                target = posixpath.join(posixpath.dirname(member.name), member.linkname)
                # A link from /bin/x to /usr/bin/x would take the place of its own target.
                if _merged(target) != name:
                    yield name, _link(member.linkname)
            elif file := tar.extractfile(member):
                yield name, _Entry(stat.S_IFREG | member.mode, file.read())


def _link(target: str) -> _Entry:
    return _Entry(stat.S_IFLNK | 0o777, os.fsencode(target))


def _merged(path: str) -> str:
    """Packages name /bin or /usr/bin as they please, and count on the two being one."""
    name = posixpath.normpath(f"/{path}").lstrip("/")
    return f"usr/{name}" if name.partition("/")[0] in _MERGED_INTO_USR else name
