"""Brings a workspace's objects up to date, by a shortcut where there is one.

After a change to C files alone, make visits only the directories whose objects use them. Elsewhere
it would spend seconds on finding nothing to do. It is still the tree's own make that compiles and
links, and whatever is in doubt goes the long way.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from elftools.elf.elffile import ELFFile

from kpatch_lab.build.config.request import Config, format_options
from kpatch_lab.build.failure import BuildFailed
from kpatch_lab.build.objects.spared import spare_objects
from kpatch_lab.build.progress import Estimate, ObjectCounter
from kpatch_lab.build.shortcut import find_shortcut
from kpatch_lab.build.workspace import Workspace
from kpatch_lab.core import events
from kpatch_lab.source.changes import is_prose
from kpatch_lab.source.store import Source

_LINK_THROUGH_VMLINUX_O = ("LTO_CLANG", "X86_KERNEL_IBT", "KLP_BUILD")
_TIE_VMLINUX_TO_MODULES = ("TRIM_UNUSED_KSYMS", "DEBUG_INFO_BTF_MODULES")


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
        self._workspace, self._source, self._config = workspace, source, config
        self._vmlinux = workspace.objects / "vmlinux"
        self._is_trial = not wants_kernel and not self._has("DEBUG_INFO_BTF")
        workspace.write_config(format_options(config))
        self._shortcut = shortcut = None
        if workspace.takes_shortcuts and (built := workspace.completely_built()):
            changed = workspace.store.changed_files(built, source)
            changed = [path for path in changed if not is_prose(path)]
            self._shortcut = shortcut = find_shortcut(workspace, changed)
            if not shortcut:
                spare_objects(workspace, config, built, source)
        self._keeps_vmlinux = bool(
            shortcut
            and shortcut.only_modules
            and (self._is_trial or self._vmlinux.exists())
            and not (shortcut.outdated and self._has(*_TIE_VMLINUX_TO_MODULES))
        )
        known = len(shortcut.outdated) if shortcut else None
        total = Estimate(workspace, source, config) if known is None else lambda _: known
        self.counter = ObjectCounter(stage, total)

    def narrowed(self) -> AbstractContextManager[None]:
        if not self._shortcut:
            return nullcontext()
        # Mostly only modpost reads vmlinux.o, and its debug info is most of the work.
        lean = "" if self._has(*_LINK_THROUGH_VMLINUX_O) else "vmlinux_o"
        lean = "vmlinux" if self._is_trial else lean
        return self._workspace.narrowed_to(self._shortcut.directories, lean)

    def finish(self, targets: Sequence[str]) -> str:
        """Returns the log."""
        done, log = self._take_shortcut(targets)
        if not done:
            # Only the full make may blame an error on the tree.
            result = self._workspace.make(*targets, on_line=self.counter.count)
            if result.returncode:
                raise BuildFailed(result.log)
            log += result.log
        self._workspace.mark_built(self._source)
        return log

    def _take_shortcut(self, targets: Sequence[str]) -> tuple[bool, str]:
        workspace, shortcut = self._workspace, self._shortcut
        if not shortcut or (self._keeps_vmlinux and not shortcut.outdated):
            return bool(shortcut), ""
        with self.narrowed():
            wanted = ["modules"] if self._keeps_vmlinux else targets
            result = workspace.make(*wanted, on_line=self.counter.count)
        if self._is_trial and not self._keeps_vmlinux:
            self._vmlinux.unlink(missing_ok=True)
        if result.returncode:
            return False, ""
        return shortcut.was_taken(workspace) and not self._lacks_debug_info(), result.log

    def _has(self, *options: str) -> bool:
        return any(self._config.get(name) == "y" for name in options)

    def _lacks_debug_info(self) -> bool:
        """A newer tree may have other reasons to link through vmlinux.o."""
        if self._is_trial or not self._has("DEBUG_INFO"):
            return False
        with self._vmlinux.open("rb") as file:
            section = ELFFile(file).get_section_by_name(".debug_info")
            # The few objects that join only the last link bring a little of their own.
            return section is None or section["sh_size"] < self._vmlinux.stat().st_size // 50
