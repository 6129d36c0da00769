"""Finds out whether make has to visit only a few directories, and which."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from kpatch_lab.build.checkout import OBJECTS
from kpatch_lab.build.objects.records import all_records, built_in_objects, modular_objects
from kpatch_lab.build.workspace import Workspace

_OWN_BUILD_SYSTEM = ("tools/", "scripts/")
_PLAIN_NAME = re.compile(r"[\w./+-]+\.c", re.A)


@dataclass(frozen=True)
class Shortcut:
    outdated: Mapping[str, int]  # objects, with their times
    only_modules: bool

    @property
    def directories(self) -> set[str]:
        """As kbuild names them, which for `../` in a Makefile is not where the object lies."""
        return {str(parent) for name in self.outdated for parent in PurePosixPath(name).parents}

    def was_taken(self, workspace: Workspace) -> bool:
        return all(_time(workspace, name) > old for name, old in self.outdated.items())


def find_shortcut(workspace: Workspace, changed: Sequence[str]) -> Shortcut | None:
    """`changed` differs from the last complete build. None if only a full make can tell."""
    if not changed:
        return Shortcut({}, only_modules=True)
    if not all(_is_plain_c(workspace, path) for path in changed):
        return None
    users = _users(workspace, changed)
    objects = {name for names in users.values() for name in names}
    own, built_in, modular = (
        set(map(os.path.normpath, names))
        for names in (objects, built_in_objects(workspace), modular_objects(workspace))
    )
    # A file may also go into a generated header, the vDSO or the boot code.
    if not all(users.values()) or not own <= built_in | modular:
        return None
    return Shortcut({name: _time(workspace, name) for name in objects}, own.isdisjoint(built_in))


def _is_plain_c(workspace: Workspace, path: str) -> bool:
    file = workspace.source / path
    named_well = _PLAIN_NAME.fullmatch(path) and not path.startswith(_OWN_BUILD_SYSTEM)
    return bool(named_well) and file.is_file() and not file.is_symlink()


def _users(workspace: Workspace, paths: Sequence[str]) -> dict[str, set[str]]:
    """For each file, all that kbuild has recorded as made from it."""
    users: dict[str, set[str]] = {path: set() for path in paths}
    shared = workspace.source / OBJECTS
    for record in all_records(workspace):
        text = record.text
        for path in paths:
            tail = os.fsencode("/" + path.rpartition("/")[2])
            named = (word for word in text.split() if word.endswith(tail)) if tail in text else ()
            wanted = str(workspace.source / path)
            if any(os.path.normpath(shared / os.fsdecode(word)) == wanted for word in named):
                users[path].add(record.target or str(record.path))
    return users


def _time(workspace: Workspace, name: str) -> int:
    try:
        return (workspace.objects / name).stat().st_mtime_ns
    except OSError:
        return 0
