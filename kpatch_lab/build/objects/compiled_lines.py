"""Which lines got past the preprocessor and IS_ENABLED() in a kernel's build."""

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from pathlib import Path

from kpatch_lab.build.builder import Builder
from kpatch_lab.build.config.request import format_options
from kpatch_lab.build.derive.preprocessor import holds
from kpatch_lab.build.kernel import Kernel
from kpatch_lab.build.objects.records import objects_using, remove_objects
from kpatch_lab.build.workspace import Workspace
from kpatch_lab.core import events
from kpatch_lab.source.c.conditionals import Line, in_c, read_lines
from kpatch_lab.source.c.guards import read_guards
from kpatch_lab.source.store import Source

_MARKER = re.compile(rb'# (\d+) "(?:\.\./)?([^"]*)"')
_MOST_USERS = 6


def compiled_lines(
    builder: Builder, source: Source, kernel: Kernel, lines: Mapping[str, Collection[int]]
) -> dict[str, dict[int, bool]]:
    """For those of `lines` that are code. Where the config does not tell, the compiler does."""
    marks: dict[str, dict[int, bool]] = {}
    unsettled: dict[str, dict[int, Line]] = {}
    for path, numbers in lines.items():
        text = builder.store.read(source, path).decode(errors="replace")
        every = read_lines(text)
        guards = read_guards(text, every)
        marks[path] = {}
        for number in (number for number in numbers if every[number].is_code):
            conditions = every[number].conditions
            conditions = in_c(conditions) if path.endswith(".h") else conditions
            is_dead = holds(guards.get(number, ()), kernel.config) is False
            is_out = is_dead or path not in kernel.compiled_files
            answer = False if is_out else holds(conditions, kernel.config)
            marks[path][number] = answer is not False
            if answer is None:
                unsettled[path] = every
    for path, seen in _preprocessed(builder, source, kernel, unsettled, lines).items():
        every = unsettled[path]
        taken = {every[at].branch for at in seen if at in every and every[at].is_code}
        for number, is_compiled in marks[path].items():
            if is_compiled and holds(in_c(every[number].conditions), kernel.config) is None:
                marks[path][number] = every[number].branch in taken
    return marks


def _preprocessed(
    builder: Builder, source: Source, kernel: Kernel, paths: Collection[str], near: Collection[str]
) -> dict[str, list[int]]:
    """The lines of each of `paths` that show in the output for a few objects that use it."""

    def fill(into: Path) -> None:
        with (
            builder.workspace(source) as workspace,
            events.stage("build", "see which #if branches are compiled"),
        ):
            workspace.write_config(format_options(kernel.config))
            users = (_users(workspace, kernel, path, near) for path in paths)
            targets = sorted({name for names in users for name in names})
            remove_objects(workspace, targets)
            keep_defines = ("KBUILD_NOCMDDEP=1", "CFLAGS_KERNEL=-dD -dI", "CFLAGS_MODULE=-dD -dI")
            if targets:
                workspace.make("prepare")
                workspace.make("--keep-going", *keep_defines, "--", *targets)
            seen: dict[str, set[int]] = {path: set() for path in paths}
            for output in (workspace.objects / target for target in targets):
                for path, number in _origins(output.read_bytes() if output.exists() else b""):
                    seen.get(path, set()).add(number)
                output.unlink(missing_ok=True)
        listed = {path: sorted(numbers) for path, numbers in seen.items()}
        (into / "lines.json").write_text(json.dumps(listed))

    if not paths:
        return {}
    entry = builder.entry("lines", source, (kernel.key, *sorted(paths), "", *sorted(near)), fill)
    return dict(json.loads((entry / "lines.json").read_text()))


def _users(workspace: Workspace, kernel: Kernel, path: str, near: Collection[str]) -> list[str]:
    if path.endswith(".S"):
        return [f"{path[:-2]}.s"]
    sources = sorted(name for name in kernel.compiled_files if name.endswith(".c"))
    directory = os.path.dirname(path)
    sources.sort(key=lambda name: os.path.dirname(name) != directory)
    users = objects_using(workspace, path, (f"{name[:-2]}.o" for name in sources))
    own = [name for name in sources if name == path or (name in near and path.endswith(".h"))]
    return [f"{name[:-2]}.i" for name in (*own[:_MOST_USERS], *islice(users, _MOST_USERS))]


def _origins(output: bytes) -> Iterator[tuple[str, int]]:
    path, number = "", 0
    for row in output.split(b"\n"):
        if marker := _MARKER.match(row):
            path, number = os.path.normpath(os.fsdecode(marker[2])), int(marker[1])
            continue
        if row.strip():
            yield path, number
        number += 1
