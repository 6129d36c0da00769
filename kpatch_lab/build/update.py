"""Brings a workspace's objects up to date, by a shortcut where there is one.

After a change to C files alone, make visits only the directories whose objects use them. Elsewhere
it would spend seconds on finding nothing to do. It is still the tree's own make that compiles and
links, and whatever is in doubt goes the long way.
"""

import os
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import PurePosixPath

from elftools.elf.elffile import ELFFile

from kpatch_lab.build.checkout import OBJECTS
from kpatch_lab.build.config.request import Config, format_options
from kpatch_lab.build.failure import BuildFailed
from kpatch_lab.build.objects.records import all_records, linked_objects
from kpatch_lab.build.progress import Estimate, ObjectCounter
from kpatch_lab.build.workspace import Workspace
from kpatch_lab.core import events
from kpatch_lab.source.changes import is_prose
from kpatch_lab.source.store import Source

_LINK_THROUGH_VMLINUX_O = ("LTO_CLANG", "X86_KERNEL_IBT", "KLP_BUILD")
_OWN_BUILD_SYSTEM = ("tools/", "scripts/")
_PLAIN_NAME = re.compile(r"[\w./+-]+\.c", re.A)


class Update:
    """`workspace` holds `source`. Without `wants_kernel`, the link only has to show its errors."""

    def __init__(
        self,
        stage: events.Stage,
        workspace: Workspace,
        source: Source,
        config: Config,
        wants_kernel: bool,
    ) -> None:
        self._workspace, self._source = workspace, source
        self._vmlinux = workspace.objects / "vmlinux"
        self._is_trial = not wants_kernel and config.get("DEBUG_INFO_BTF") != "y"
        # Mostly only modpost reads vmlinux.o, and its debug info is most of the work.
        goes_on = any(config.get(name) == "y" for name in _LINK_THROUGH_VMLINUX_O)
        self._lean = "vmlinux" if self._is_trial else "" if goes_on else "vmlinux_o"
        self._has_debug_info = config.get("DEBUG_INFO") == "y"
        workspace.write_config(format_options(config))
        self._outdated = outdated = _find_shortcut(workspace, source)
        total = Estimate(workspace, source, config) if outdated is None else lambda _: len(outdated)
        self.counter = ObjectCounter(stage, total)

    def narrowed(self) -> AbstractContextManager[None]:
        if self._outdated is None:
            return nullcontext()
        # As kbuild names them, which for `../` in a Makefile is not where the object lies.
        parents = {str(parent) for name in self._outdated for parent in PurePosixPath(name).parents}
        return self._workspace.narrowed_to(parents, self._lean)

    def finish(self, targets: Sequence[str]) -> str:
        """Returns the log."""
        workspace, outdated, log = self._workspace, self._outdated, ""
        done = outdated == {} and (self._is_trial or self._vmlinux.exists())
        if outdated is not None and not done:
            with self.narrowed():
                result = workspace.make(*targets, on_line=self.counter.count)
            rebuilt = all(_time(workspace, name) > old for name, old in outdated.items())
            done = not result.returncode and rebuilt and not self._lacks_debug_info()
            log = "" if result.returncode else result.log
            if self._is_trial:
                self._vmlinux.unlink(missing_ok=True)
        if not done:
            # Only the full make may blame an error on the tree.
            result = workspace.make(*targets, on_line=self.counter.count)
            if result.returncode:
                raise BuildFailed(result.log)
            log += result.log
        workspace.mark_built(self._source)
        return log

    def _lacks_debug_info(self) -> bool:
        """A newer tree may have other reasons to link through vmlinux.o."""
        if self._is_trial or not self._has_debug_info:
            return False
        with self._vmlinux.open("rb") as file:
            section = ELFFile(file).get_section_by_name(".debug_info")
            # The few objects that join only the last link bring a little of their own.
            return section is None or section["sh_size"] < self._vmlinux.stat().st_size // 50


def _find_shortcut(workspace: Workspace, source: Source) -> dict[str, int] | None:
    """The objects that are out of date, with their times. None if only a full make can tell."""
    built = workspace.completely_built()
    if built is None:
        return None
    changed = [path for path in workspace.store.changed_files(built, source) if not is_prose(path)]
    if not all(_is_plain_c(workspace, path) for path in changed):
        return None
    users = _users(workspace, changed) if changed else {}
    linked = {os.path.normpath(name) for name in linked_objects(workspace)} if changed else set()
    objects = {name for names in users.values() for name in names}
    # A file may also go into a generated header, the vDSO or the boot code.
    if not all(users.values()) or not linked.issuperset(map(os.path.normpath, objects)):
        return None
    return {name: _time(workspace, name) for name in objects}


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
