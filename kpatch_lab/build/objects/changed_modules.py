"""Which modules of a kernel hold changed code, by the names in their debug info."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.build.modules import read_sections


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
        names = _debug_names(file)
        # The compiler names sources from a directory below the tree.
        if any(b"\0%s%s\0" % (up, own) in names for own in wanted for up in (b"", b"../")):
            found.add(name)
    return found


def _debug_names(module: Path) -> bytes:
    """Of its functions and files, each between two NULs."""
    return b"\0".join([b"", *read_sections(module, b".debug_str", b".debug_line_str"), b""])
