"""The C functions of a built kernel, by name."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.core.cache import Cache, digest
from kpatch_lab.source.c.files import read_texts
from kpatch_lab.source.c.statements import CFile, Function, Kind, Statement, tokens_of
from kpatch_lab.source.store import GitStore, Source


@dataclass(frozen=True)
class Definition:
    path: str
    file: CFile
    function: Function

    @property
    def statements(self) -> list[Statement]:
        """Those that do something."""
        idle = (Kind.DECLARATION, Kind.LABEL)
        return [own for own in self.function.body.walk() if own.kind not in idle]

    def text_of(self, statement: Statement) -> str:
        return " ".join(self.file.with_literals[slice(*statement.span)].split())

    def matching(self, text: str) -> list[Statement]:
        """The statements that are `text`, or else those that hold it. Spaces do not count."""
        wanted = _spaced(text)
        texts = [(own, _spaced(self.text_of(own))) for own in self.statements]
        exact = [own for own, whole in texts if whole == wanted]
        return exact or [own for own, whole in texts if wanted in whole]


def _spaced(text: str) -> str:
    return f" {' '.join(tokens_of(text.strip().removesuffix('{').strip().removesuffix(';')))} "


@dataclass(frozen=True)
class KernelSources:
    """A prebuilt kernel has no `source`."""

    cache: Cache
    kernel: Kernel
    source: Source | None

    def definitions(self, name: str) -> list[Definition]:
        """Both branches of an #if may have one."""
        return [
            definition
            for path, text in self._texts(self._files_defining(name))
            for definition in _definitions(path, text)
            if definition.function.name == name
        ]

    def named(self, function: str) -> list[Definition]:
        """`function` is NAME or FILE:NAME, where FILE may leave out its first directories."""
        file, _, name = function.rpartition(":")
        if file in self.kernel.compiled_files:
            return [own for own in self.definitions_in(file) if own.function.name == name]
        tail = f"/{file.lstrip('/')}" if file else ""
        return [own for own in self.definitions(name) if f"/{own.path}".endswith(tail)]

    def definitions_in(self, path: str) -> list[Definition]:
        return [own for _, text in self._texts([path]) for own in _definitions(path, text)]

    def _files_defining(self, name: str) -> list[str]:
        word = name.rpartition("sys_")[2]  # a macro makes the rest of a system call's name
        head = re.compile(rf"^(\w.*\W)?(\w*sys_)?{re.escape(word)}\b.*(?<!;)$", re.M)

        def search(into: Path) -> None:
            paths = [*self.kernel.compiled_files, *self.kernel.module_sources]
            texts = self._texts(path for path in paths if path.endswith((".c", ".h")))
            found = [
                path
                for path, text in texts
                if word in text
                and head.search(text)
                and any(function.name == name for function in CFile(text).functions)
            ]
            (into / "files.json").write_text(json.dumps(sorted(found)))

        if not self.source:
            return []
        directory = self.cache.entry("lines", digest(self.kernel.key, "defines", name), search)
        return list(json.loads((directory / "files.json").read_text()))

    def _texts(self, paths: Iterable[str]) -> Iterator[tuple[str, str]]:
        paths, own = list(paths), self.kernel.module_sources
        yield from ((path, own[path]) for path in paths if path in own)
        if self.source:
            yield from read_texts(GitStore(self.cache), self.source, paths)


@lru_cache(maxsize=32)
def _definitions(path: str, text: str) -> list[Definition]:
    file = CFile(text)
    return [Definition(path, file, function) for function in file.functions]
