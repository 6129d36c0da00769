"""Keeps make from compiling the objects that a changed header leaves exactly as they are."""

import os
import re
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from itertools import compress
from pathlib import Path

from kpatch_lab.build.checkout import OBJECTS
from kpatch_lab.build.config.request import Config
from kpatch_lab.build.derive.preprocessor import holds
from kpatch_lab.build.objects.records import CommandRecord, inside, linked_objects
from kpatch_lab.build.workspace import Workspace
from kpatch_lab.core import capacity, events, process
from kpatch_lab.core.confined import binutils_command
from kpatch_lab.core.text import counted
from kpatch_lab.source.c.conditionals import in_c
from kpatch_lab.source.c.prototypes import DeclarationChange, declaration_change
from kpatch_lab.source.changes import file_changes
from kpatch_lab.source.store import Source

_NEEDED = ("CC_IS_GCC", "DEBUG_INFO")  # what a moved line reaches shows in gcc's debug info
_COMPRESSED = tuple(f"DEBUG_INFO_COMPRESSED{end}" for end in ("", "_ZLIB", "_ZSTD"))
_RULED_OUT = ("DEBUG_INFO_SPLIT", "GCC_PLUGINS", "GCOV_KERNEL", *_COMPRESSED)
_FEWEST_USERS = 8
_PREREQUISITE = re.compile(rb"(?:^source_\S+ := |^  )([\w./+-]\S*)", re.M)
_PLACE = r"_file *: (?:\(\w+\) )?({})\n.*_line *: (?:\(\w+\) )?(\w+)"
_FILE_ENTRY = re.compile(r"^ +(\d+)\t.*[\t :/]([^\s/:]+)$", re.M)


def spare_objects(workspace: Workspace, config: Config, old: Source, new: Source) -> None:
    """The objects are all of `old`, and the files those of `new`. Those spared get a later time."""
    if any(config.get(name) != "y" for name in _NEEDED) or "y" in map(config.get, _RULED_OUT):
        return
    if not (headers := _mere_declarations(workspace, config, old, new)):
        return
    others = set(workspace.store.changed_files(old, new)) - headers.keys()
    users = _users(workspace, headers)
    if len(users) < _FEWEST_USERS:
        return
    with events.stage("build", "see which objects the changed headers reach") as stage:
        is_concerned = cache(partial(_is_concerned, workspace, _concerning(headers.values())))
        files = {
            name: own
            for name, own in users.items()
            if others.isdisjoint(own) and not any(map(is_concerned, own - headers.keys()))
        }

        def is_same(name: str) -> bool:
            moved = {path: headers[path].first_moved for path in files[name] & headers.keys()}
            return not _names_moved_lines(workspace.objects / inside(name), moved)

        with ThreadPoolExecutor(capacity.cores()) as pool:
            spared = set(compress(files, pool.map(is_same, files)))
        for path in headers:  # one compiler has to see each, for its errors and warnings
            if spared.issuperset(own := [name for name in users if path in users[name]]):
                spared.difference_update(own[:1])
        for name in spared:
            # No later than the header, so that whatever make generates anew still outdates it.
            paths = [workspace.source / path for path in files[name] & headers.keys()]
            time = max(path.stat().st_mtime_ns for path in (*paths, workspace.objects / name))
            os.utime(workspace.objects / name, ns=(time, time))
        stage.outcome = f"{len(users) - len(spared)} of {counted(len(users), 'object')}"


def _mere_declarations(
    workspace: Workspace, config: Config, old: Source, new: Source
) -> dict[str, DeclarationChange]:
    store, found = workspace.store, {}
    for change in file_changes(store, old, new):
        if (path := change.new_path) and path == change.old_path and path.endswith(".h"):
            texts = (store.read(source, path).decode(errors="replace") for source in (old, new))
            is_compiled = cache(lambda tests: holds(in_c(tests), config))
            if own := declaration_change(next(texts), next(texts), change.hunks, is_compiled):
                found[path] = own
    return found


def _users(workspace: Workspace, headers: Collection[str]) -> dict[str, set[str]]:
    """The objects made from C that include any of `headers`, each with all that went into it."""
    names = [os.fsencode(os.path.basename(path)) for path in headers]
    from_the_tree = cache(lambda word: os.path.normpath(os.path.join(OBJECTS, os.fsdecode(word))))
    users = {}
    for name in linked_objects(workspace):
        text = CommandRecord.of(workspace, inside(name)).text
        if any(own in text for own in names) and (words := _PREREQUISITE.findall(text)):
            files = set(map(from_the_tree, words))
            if words[0].endswith(b".c") and not files.isdisjoint(headers):
                users[name] = files
    return users


def _concerning(changes: Collection[DeclarationChange]) -> re.Pattern[bytes]:
    names = "|".join(name for change in changes for name in change.names)
    parameters = "|".join(name for change in changes for name in change.parameters)
    tests = [rf"(?:{names})\b"] * bool(names) + [rf"define\s+(?:{parameters})\s"] * bool(parameters)
    return re.compile(("|".join(tests) or "(?!)").encode())


def _is_concerned(workspace: Workspace, pattern: re.Pattern[bytes], path: str) -> bool:
    top, _, below = path.partition("/")
    with suppress(OSError):
        file = workspace.objects / below if top == OBJECTS else workspace.source / path
        if file.is_file():
            return bool(pattern.search(file.read_bytes()))
    return True


def _names_moved_lines(file: Path, first_moved: Mapping[str, int | None]) -> bool:
    """Headers are told apart by their base names alone, which errs on the safe side."""
    moved: dict[str, int] = {}
    for path, line in first_moved.items():
        if line:
            name = os.path.basename(path)
            moved[name] = min(line, moved.get(name, line))
    content = file.read_bytes() if moved else b""
    if not any(os.fsencode(name) in content for name in moved):
        return False
    dump = _dump(file, "info,rawline")
    table = dump.partition("The File Name Table")[2].partition("Line Number Statements")[0]
    entries = _FILE_ENTRY.findall(table)
    if not any(name.endswith(".c") for _, name in entries):
        return True
    numbered = {number: moved[name] for number, name in entries if name in moved}
    if not numbered:
        return False
    places = re.findall(_PLACE.format("|".join(numbered)), dump)
    if not re.search(_PLACE.format(r"\d+"), dump):
        return True
    if any(int(line, 0) >= numbered[at] for at, line in places):
        return True
    names = "|".join(map(re.escape, moved))
    rows = re.findall(rf"^({names}) +(\d+) ", _dump(file, "decodedline"), re.M)
    return any(int(line) >= moved[name] for name, line in rows)


def _dump(file: Path, what: str) -> str:
    return process.output(binutils_command("readelf", ["-W", f"--debug-dump={what}", file], [file]))
