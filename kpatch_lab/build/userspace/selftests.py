"""Builds one kselftest target of a tree, and packs it for a guest."""

import io
import os
import re
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from kpatch_lab.build.builder import Builder
from kpatch_lab.build.kernel import Kernel
from kpatch_lab.build.toolchain import Toolchain
from kpatch_lab.build.userspace.libraries import find_libraries
from kpatch_lab.build.userspace.tools import make_arguments, run_in_scratch
from kpatch_lab.core import events
from kpatch_lab.core.data import VMIMAGES, Model
from kpatch_lab.core.errors import LabError
from kpatch_lab.source.store import Source

SELFTESTS = "tools/testing/selftests"
_IN_GUEST = "/kselftest"
_SCRATCH = "kselftest"
_NOT_SHIPPED = (".c", ".h", ".o", ".d", ".S", ".a")
USES_NET_LIBRARY = re.compile(r"(drivers/)?net(/|$)")
_LONGEST_TIMEOUT = 3600


class Program(Model):
    name: str
    path: str | None = None  # in the guest; None if it was not built
    interpreter: tuple[str, ...] = ()  # a script's first line
    lacks: str | None = None  # a library that this host does not have for the guest


class SelftestListing(Model):
    programs: tuple[Program, ...]
    complete: bool  # whether make succeeded
    timeout: float | None  # from the target's `settings`
    log: str


@dataclass(frozen=True)
class Selftests:
    contents: SelftestListing
    archive: bytes  # a tar file, to be unpacked at the guest's root


def build_selftests(
    builder: Builder, source: Source, kernel: Kernel, target: str, title: str
) -> Selftests:
    """A build that failed is not stored, since the host may only lack a package."""
    script = (VMIMAGES / "build-selftests.sh").read_text(encoding="utf-8")
    key = (target, script)
    if directory := builder.find("selftests", source, *key):
        contents = SelftestListing.model_validate_json((directory / "contents.json").read_bytes())
        return Selftests(contents, (directory / "root.tar").read_bytes())
    argv = ["sh", "-c", script, "sh", _SCRATCH, target, *make_arguments(builder.toolchain)]
    with (
        events.stage("build", f"build the {target} selftests for {title}"),
        run_in_scratch(builder, source, _SCRATCH, argv, kernel.headers) as (top, done),
    ):
        if not (top / "started").exists():
            raise LabError(f"The selftests could not be copied for building:\n{done.log}")
        built = _pack(builder.toolchain, top, target, done.returncode == 0, done.log)

    def save(into: Path) -> None:
        (into / "contents.json").write_text(built.contents.model_dump_json(), encoding="utf-8")
        (into / "root.tar").write_bytes(built.archive)

    if built.contents.complete and not any(program.lacks for program in built.contents.programs):
        builder.entry("selftests", source, key, save)
    return built


def _pack(toolchain: Toolchain, top: Path, target: str, made: bool, log: str) -> Selftests:
    root = top / SELFTESTS
    home = root / target
    included = (Path(os.path.normpath(home / name)) for name in _text(top / "includes").split())
    candidates = [*sorted(home.rglob("*")), *(root / "kselftest").glob("*"), *included]
    if USES_NET_LIBRARY.match(target):
        candidates += [*sorted((root / "net/lib").rglob("*")), root / "kselftest-list.txt"]
    shipped = {
        path: f"{_IN_GUEST}/{path.relative_to(root)}"
        for path in candidates
        if path.is_relative_to(root) and path.is_file() and _is_for_the_guest(path)
    }
    libraries = find_libraries(toolchain, shipped)

    def program(name: str) -> Program:
        # A target with subdirectories lists their programs without the directory.
        places = (home / name, *(file for file in shipped if file.is_relative_to(home)))
        path = next((file for file in places if file.name == name and file in shipped), None)
        if path is None:
            return Program(name=name)
        first = re.match(r"#!(.*)", _text(path, 256))
        return Program(
            name=name,
            path=shipped[path],
            interpreter=tuple(first[1].split()) if first else (),
            lacks=libraries.lacking.get(path),
        )

    names = re.findall(rf"^{re.escape(target)}:(\S+)$", _text(top / "list"), re.M)
    programs = tuple(map(program, dict.fromkeys(names)))
    stated = re.search(r"^timeout=(\d{1,9})\s*$", _text(home / "settings"), re.M)
    contents = SelftestListing(
        programs=programs,
        complete=made and all(program.path for program in programs),
        timeout=min(int(stated[1]) or _LONGEST_TIMEOUT, _LONGEST_TIMEOUT) if stated else None,
        log=log,
    )
    files = {name: path for path, name in shipped.items()} | libraries.files
    return Selftests(contents, pack_files(files))


def _is_for_the_guest(path: Path) -> bool:
    return path.suffix not in _NOT_SHIPPED or path.name.endswith(".bpf.o")


def pack_files(files: Mapping[str, Path]) -> bytes:
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.GNU_FORMAT) as archive:
        written: dict[Path, str] = {}
        for name, path in files.items():
            member = tarfile.TarInfo(name.lstrip("/"))
            member.mode = 0o755 if path.stat().st_mode & 0o100 else 0o644
            if path in written:
                member.type, member.linkname = tarfile.LNKTYPE, written[path]
                archive.addfile(member)
                continue
            written[path], member.size = member.name, path.stat().st_size
            with path.open("rb") as file:
                archive.addfile(member, file)
    return stream.getvalue()


def _text(path: Path, limit: int = 1 << 20) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return file.read(limit).decode(errors="replace")
