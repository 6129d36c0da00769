"""The loader and the shared libraries that dynamic programs need in a guest.

The programs may be untrusted. They are only read, and a name in them is only ever looked up
among the compiler's own libraries.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile
from elftools.elf.segments import InterpSegment

from kpatch_lab.build.toolchain import Toolchain, tool_environment
from kpatch_lab.core import process

_LIBRARY = r"\w[\w+.-]{0,100}\.so[\d.]*"
_LOADER = re.compile(rf"/lib(32|64|x32)?/{_LIBRARY}", re.A)
# glibc opens it only when a thread is cancelled or exits, so no program names it.
_UNWINDER = "libgcc_s.so.1"


@dataclass(frozen=True)
class Elf:
    path: Path
    machine: tuple[str, int, bool]
    loader: str | None
    needed: tuple[str, ...]


@dataclass
class Libraries:
    files: dict[str, Path] = field(default_factory=dict)  # by their path in the guest
    lacking: dict[Path, str] = field(default_factory=dict)  # a program, and what was not found


def read_elf(path: Path) -> Elf | None:
    try:
        with path.open("rb") as file:
            elf = ELFFile(file)
            segments = list(elf.iter_segments())
            loaders = [seg.get_interp_name() for seg in segments if isinstance(seg, InterpSegment)]
            needed = [
                tag.needed  # type: ignore[attr-defined]
                for segment in segments
                if isinstance(segment, DynamicSegment)
                for tag in segment.iter_tags("DT_NEEDED")
            ]
            machine = (elf["e_machine"], elf.elfclass, elf.little_endian)
            return Elf(path, machine, next(iter(loaders), None), tuple(needed))
    except (ELFError, OSError, ValueError, OverflowError, AssertionError):
        return None


def find_libraries(toolchain: Toolchain, files: Collection[Path]) -> Libraries:
    """For those of `files` that are dynamic. A library that is among them is taken as found."""
    found, brought = Libraries(), {path.name for path in files}
    known = cache(lambda name: _compilers_library(toolchain, name))

    def find(name: str, user: Elf) -> Elf | None:
        library = known(name)
        return library if library and library.machine == user.machine else None

    def add(names: Iterable[str], user: Elf) -> list[str]:
        """Put `names` and all that they need into /lib. Returns those that are unavailable."""
        lacking = []
        for name in names:
            library = find(name, user)
            if library is None:
                lacking.append(name)
            elif f"/lib/{name}" not in found.files:
                found.files[f"/lib/{name}"] = library.path
                lacking += add(library.needed, user)
        return lacking

    for path in files:
        elf = read_elf(path)
        if elf is None or not (elf.loader or elf.needed):
            continue
        lacking = add([name for name in elf.needed if name not in brought], elf)
        add([_UNWINDER], elf)
        if elf.loader:
            loader = find(PurePosixPath(elf.loader).name, elf)
            if loader and _LOADER.fullmatch(elf.loader):
                found.files[elf.loader] = loader.path
            else:
                lacking.append(elf.loader)
        if lacking:
            found.lacking[path] = lacking[0]
    # Which directories a loader searches depends on its distribution, but its own is always one.
    directories = {str(PurePosixPath(name).parent) for name in found.files}
    shared = [PurePosixPath(name).name for name in found.files if name.startswith("/lib/")]
    copies = {f"{to}/{name}": found.files[f"/lib/{name}"] for to in directories for name in shared}
    found.files = copies | found.files
    return found


def _compilers_library(toolchain: Toolchain, name: str) -> Elf | None:
    if not re.fullmatch(_LIBRARY, name, re.A):
        return None
    argv = [*toolchain.compiler, f"-print-file-name={name}"]
    path = Path(process.output(argv, env=tool_environment()).strip())
    return read_elf(path) if path.is_absolute() else None
