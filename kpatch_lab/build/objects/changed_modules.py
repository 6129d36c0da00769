"""Which modules of a kernel hold changed code, by the names in their debug info."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from kpatch_lab.build.kernel import Kernel


def changed_modules(kernel: Kernel, changed: Mapping[str, Collection[str]]) -> set[str]:
    """`changed` has each changed file, with its changed functions.

    Nearly every module includes a common header, so a header counts only for the modules beside
    it and for those that use one of its changed functions.
    """
    headers = {path for path in changed if path.endswith(".h")}
    sources = {os.fsencode(path) for path in changed if not path.endswith(".h")}
    if kernel.compiled_files.isdisjoint(changed):
        return set()
    inlined = {name.encode() for path in headers for name in changed[path]}
    found = set()
    for name, file in kernel.debug_modules.items():
        directory = str(file.parent.relative_to(kernel.directory / "modules"))
        beside = (path for path in headers if f"{path}/".startswith(f"{directory}/"))
        wanted = sources | inlined | {os.fsencode(os.path.basename(path)) for path in beside}
        if not wanted.isdisjoint(_debug_names(file)):
            found.add(name)
    return found


def _debug_names(module: Path) -> set[bytes]:
    """Of its functions and files. The compiler names sources from a directory below the tree."""
    with module.open("rb") as file:
        try:
            sections = [
                section.data()
                for section in ELFFile(file).iter_sections()
                if section.name in (".debug_str", ".debug_line_str")
            ]
        except ELFError:
            return set()
    return {name.removeprefix(b"../") for name in b"\0".join(sections).split(b"\0")}
