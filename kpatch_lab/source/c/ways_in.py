"""What leads to a function, as far as the files of its own directory show."""

import posixpath
import re
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice

from kpatch_lab.source.c.files import read_texts
from kpatch_lab.source.c.statements import CFile, Function
from kpatch_lab.source.store import GitStore, Source

_MOST_CALLERS = 12
_DEVICE_TABLE = re.compile(r"^MODULE_DEVICE_TABLE\(\s*(\w+)\s*,\s*(\w+)", re.M)


@dataclass(frozen=True)
class Caller:
    path: str
    function: Function
    line: int  # it names `callee` there
    callee: str


@dataclass(frozen=True)
class Operation:
    """A member of a table that points to a function, as in `.read = pond_read`."""

    path: str
    line: int
    member: str
    function: str


@dataclass(frozen=True)
class DeviceTable:
    path: str
    bus: str
    name: str


@dataclass(frozen=True)
class WaysIn:
    callers: tuple[Caller, ...]  # the nearest first
    operation: Operation | None  # that of the function, or of its nearest caller that has one
    devices: DeviceTable | None


class CallGraph:
    def __init__(self, store: GitStore, source: Source, compiled: Collection[str]) -> None:
        self._store, self._source, self._compiled = store, source, compiled
        self._directory = cache(self._read_directory)

    def ways_into(self, path: str, name: str) -> WaysIn:
        callers = tuple(islice(self._callers(path, name), _MOST_CALLERS))
        functions = [(path, name), *((own.path, own.function.name) for own in callers)]
        operations = (found for function in functions for found in self._operations(*function))
        return WaysIn(callers, next(operations, None), self._devices(path))

    def _callers(self, path: str, name: str) -> Iterator[Caller]:
        seen, waiting = {(path, name)}, deque([(path, name)])
        while waiting:
            path, name = waiting.popleft()
            for other, file, found in self._mentions(path, name, rf"(?<![.>])\b{name}\b"):
                function = file.function_at(line := file.line(found.start()))
                if function and (own := (other, function.name)) not in seen:
                    seen.add(own)
                    waiting.append(own)
                    yield Caller(other, function, line, name)

    def _operations(self, path: str, name: str) -> Iterator[Operation]:
        for other, file, found in self._mentions(path, name, rf"\.(\w+)\s*=\s*&?{name}\s*[,}}]"):
            yield Operation(other, file.line(found.start()), found[1], name)

    def _mentions(
        self, path: str, name: str, pattern: str
    ) -> Iterator[tuple[str, CFile, re.Match[str]]]:
        """In the files that can see the function, with its own first."""
        files = self._directory(posixpath.dirname(path))
        if path not in files:
            return
        is_static = re.search(rf"^static\b[^;{{}}]*\b{name}\s*\(", files[path].code, re.M)
        others = () if is_static and path.endswith(".c") else files
        for other in dict.fromkeys([path, *others]):
            if name in (file := files[other]).text:
                yield from ((other, file, found) for found in re.finditer(pattern, file.code))

    def _devices(self, path: str) -> DeviceTable | None:
        """A driver of several files has a directory of its name, and no other table in it."""
        directory = posixpath.dirname(path)
        files = self._directory(directory)
        tables = {
            other: DeviceTable(other, found[1], found[2])
            for other, file in files.items()
            if (found := _DEVICE_TABLE.search(file.text))
        }
        if path not in tables and len(tables) == 1:
            (table,) = tables.values()
            is_its_own = f'"{posixpath.basename(directory)}"' in files[table.path].text
            return table if is_its_own else None
        return tables.get(path)

    def _read_directory(self, directory: str) -> dict[str, CFile]:
        paths = sorted(
            path
            for path in self._compiled
            if path.endswith((".c", ".h")) and posixpath.dirname(path) == directory
        )
        return {path: CFile(text) for path, text in read_texts(self._store, self._source, paths)}
