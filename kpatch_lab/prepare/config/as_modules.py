"""Has the code that a run turns on be modules, so that both sides share a vmlinux and a boot.

A guest loads them before anything else and keeps them, so a check finds what it would find if they
were built in. Whatever could tell the two apart keeps the code built in.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kpatch_lab import __version__
from kpatch_lab.build.config.kconfig import tristate_options
from kpatch_lab.build.config.request import Config, format_options, on_top
from kpatch_lab.build.derive.files import TreeFiles
from kpatch_lab.build.derive.makefiles import Makefiles
from kpatch_lab.build.derive.preprocessor import holds
from kpatch_lab.build.failure import BuildFailed
from kpatch_lab.core import events
from kpatch_lab.core.cache import digest
from kpatch_lab.core.errors import SeriesError
from kpatch_lab.guest.snapshot import BootFailed
from kpatch_lab.prepare.kernels import BaseDoesNotWork, Kernels
from kpatch_lab.prepare.trees import Trees
from kpatch_lab.source.c.conditionals import read_lines
from kpatch_lab.source.c.files import read_c_file
from kpatch_lab.source.c.statements import CFile
from kpatch_lab.source.changes import file_changes, is_prose

_TELLS_THEM_APART = re.compile(
    r"\b(__(?:mem|net_)?(?:init|exit)\w*|__ref\w*|__ro_after_init|__setup\w*|\w+_initcall\w*"
    r"|(?:early|core)_param\w*|(?:module|builtin)_\w+|MODULE|THIS_MODULE|system_state"
    r"|IS_(?:BUILTIN|MODULE|REACHABLE))\b"
)


def as_modules(built_in: Kernels) -> Kernels | None:
    """None if the changed code cannot be modular, or if nothing is gained."""
    builder, trees = built_in.builder, built_in.trees
    changed = [path for path in trees.changed.files if not is_prose(path)]
    if not (builder.request.standard and changed and trees.base == trees.parent):
        return None
    if not all(
        path.endswith((".c", ".h")) and "include" not in path.split("/") for path in changed
    ):
        return None
    with suppress(BaseDoesNotWork, BootFailed, RecursionError):
        if builder.stored(trees.patched, built_in.base_config):
            return None
        modular = _with_modules(built_in)
        if modular and _holds_the_change(modular, changed):
            is_alike = all(_is_alike(trees, built_in.base_config, modular.base_config))
            return modular if is_alike and _works(modular) else None
    return None


def _with_modules(built_in: Kernels) -> Kernels | None:
    """The lab's own config and the user's options stay as they are."""
    host, trees, request = built_in.host, built_in.trees, built_in.builder.request
    config, own = built_in.base_config, request.as_given(host.arch)
    usual = Kernels(replace(host, request=own), trees).base_config
    added = {name for name, value in config.items() if value == "y" and usual.get(name) != "y"}
    if not (options := added and added & tristate_options(trees.store, trees.base)):
        return None
    required = {name: value for name, value in request.required.items() if name not in options}
    modular = Kernels(replace(host, request=replace(request, required=required)), trees)
    with modular.base_at_fault():
        start = on_top(config, dict.fromkeys(sorted(options), "m"))
        found = modular.builder.configure(trees.base, "the modules", start)
    pairs = {(config.get(name, "n"), found.get(name, "n")) for name in {*config, *found}}
    if {(old, new) for old, new in pairs if old != new} != {("y", "m")}:
        return None
    modular.base_config = found
    modular.builder = replace(modular.builder, stand_ins=_moved_objects(built_in, found))
    return modular


def _moved_objects(built_in: Kernels, modular: Config) -> frozenset[str]:
    trees, configs = built_in.trees, (built_in.base_config, modular)

    def find(into: Path) -> None:
        files, arch = TreeFiles(trees.store, trees.base), built_in.host.arch.kernel_arch
        before, after = map(Makefiles(files, arch, has_modules=False).listed, configs)
        (into / "objects.json").write_text(json.dumps(sorted(before - after)))

    key = digest(__version__, trees.base.tree, built_in.arch, *map(format_options, configs))
    directory = trees.store.cache.entry("stand-ins", key, find)
    return frozenset(json.loads((directory / "objects.json").read_text()))


def _holds_the_change(modular: Kernels, changed: list[str]) -> bool:
    objects = modular.builder.stand_ins
    directories = set(map(os.path.dirname, objects))
    return all(
        f"{path[:-2]}.o" in objects if path.endswith(".c") else os.path.dirname(path) in directories
        for path in changed
    )


def _is_alike(trees: Trees, built_in: Config, modular: Config) -> Iterator[bool]:
    """For each changed line, whether it means the same under both configs."""
    for change in file_changes(trees.store, trees.base, trees.patched):
        yield change.old_path == change.new_path
        for source, side in ((trees.base, "old"), (trees.patched, "new")):
            if change.old_path == change.new_path and not is_prose(change.new_path or ""):
                text = read_c_file(trees.store, source, change.new_path)
                lines = read_lines(text.text)
                spans = (getattr(hunk, side) for hunk in change.hunks)
                for line in {line for span in spans for line in span}:
                    tests = lines[line].conditions
                    yield holds(tests, built_in) == holds(tests, modular)
                    yield not _TELLS_THEM_APART.search(" ".join([*tests, _context(text, line)]))


def _context(text: CFile, line: int) -> str:
    """The line, and the head of the function or the definition that it is in."""
    heads = (
        text.code[item.start : item.head_end]
        for item in text.items
        if text.line(item.head_end) <= line <= text.line(item.end - 1)
    )
    return " ".join([*heads, text.text.split("\n", line)[line - 1]])


def _works(modular: Kernels) -> bool:
    """Only a compiler's error is surely the same for built-in code."""
    host = modular.host
    base = modular.base
    with events.stage("boot", f"load the changed code as modules ({modular.arch})"):
        host.launcher.snapshot(base, host.settings)
    try:
        patched = modular.patched
    except SeriesError as error:
        return isinstance(error.__cause__, BuildFailed) and error.__cause__.object is not None
    return patched.stand_ins == base.stand_ins
