"""Keeps what an untrusted tree writes apart from all that other runs rely on."""

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from kpatch_lab.source.store import Source


@dataclass(frozen=True)
class Confinement:
    """Every build runs in the sandbox, and only `trusted` trees write what is shared.

    Any other tree is built in the private objects of a scope, and what it produces is stored under
    that scope: its code could spoil the objects of a later tree that another series has too.
    """

    trusted: frozenset[str]
    scope: str  # the series'
    start: Source  # the tree whose objects the series' own begin as
    start_scope: str | None = None  # if that tree is not trusted either
    starts_at_base: bool = True  # not so if an untrusted series lies between the two
    strict_scope: str | None = None  # the one that only these very commits can have written

    def scope_of(self, sources: Iterable[Source]) -> str | None:
        """In which all of `sources` may be built. None stands for what is shared."""
        untrusted = {source.tree for source in sources} - self.trusted
        if not untrusted:
            return None
        return self.start_scope if untrusted == {self.start.tree} else self.scope


def disarm(directory: Path) -> None:
    """Leave only plain files and directories: the lab would follow links with the user's rights."""
    todo = [str(directory)]
    while todo:
        path = todo.pop()
        if not os.access(path, os.R_OK | os.W_OK | os.X_OK):
            os.chmod(path, 0o700)
        for entry in list(os.scandir(path)):
            if entry.is_dir(follow_symlinks=False):
                todo.append(entry.path)
            elif not entry.is_file(follow_symlinks=False):
                os.unlink(entry)


def discard(directory: Path) -> None:
    if directory.exists():
        disarm(directory)
        shutil.rmtree(directory)
