"""Tells without a link which of an object's calls no kernel could satisfy."""

import re
from collections.abc import Collection

from kpatch_lab.build.workspace import Workspace

# The compiler calls these of libgcc, which is not linked, for a 64-bit division or for floats.
_OF_LIBGCC = re.compile(
    r"__(u?(div|mod|divmod)[dt]i[34]|(add|sub|mul|div|neg|eq|ne|[lg][te]|unord|extend|trunc)"
    r"([sdxt]f)+[23]|(float|fix)(uns?)?([sdxt][if]){2})"
)
# A macro calls one of these for a size or a value that it cannot handle, and nothing defines them.
_MEANT_TO_FAIL = re.compile(r"__(bad_(udelay|ndelay|size_call_parameter)|(get|put)_user_bad)")
_UNDEFINED = re.compile(r"^(\S+): +U (\w+)(?:\t\S*?(?:/\.\./)?([\w./+-]+:\d+))?", re.M)


def link_errors(workspace: Workspace, objects: Collection[str]) -> str:
    """In the linker's words."""
    if not objects or workspace.toolchain.arch.cpu.word_size != 4:
        return ""
    nm = [workspace.toolchain.binutil("nm"), "--undefined-only", "--print-file-name"]

    def unresolved(*arguments: str) -> list[tuple[str, str, str]]:
        found = _UNDEFINED.findall(workspace.run([*nm, *arguments], in_objects=True).log)
        return [
            own for own in found if _OF_LIBGCC.fullmatch(own[1]) or _MEANT_TO_FAIL.fullmatch(own[1])
        ]

    # Finding the lines takes nm a second for each object.
    broken = sorted({name for name, _, _ in unresolved("--", *objects)})
    return "".join(
        f"{place.rpartition('/../')[2] or name}: undefined reference to `{symbol}'\n"
        for name, symbol, place in (unresolved("--line-numbers", "--", *broken) if broken else ())
    )
