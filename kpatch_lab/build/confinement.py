"""Keeps what a stranger's tree writes apart from all that other runs rely on."""

import os
import shutil
import stat
from dataclasses import dataclass
from pathlib import Path

from kpatch_lab.core import process
from kpatch_lab.source.store import Source


@dataclass(frozen=True)
class Confinement:
    """Every build runs in the sandbox, and only `trusted` trees write what is shared.

    What the others produce is stored under `scope`, which names the whole series: its first patch
    could spoil the objects of a later tree that another series has too.
    """

    trusted: frozenset[str]
    scope: str

    def trusts(self, source: Source) -> bool:
        return source.tree in self.trusted


def copy_objects(shared: Path, private: Path, parts: tuple[str, ...]) -> None:
    """With their times, so that make goes on from where the shared objects are."""
    private.mkdir()
    if present := [f"{shared}/{part}" for part in parts if (shared / part).exists()]:
        process.output(["cp", "-a", "--reflink=auto", *present, private])


def disarm(folder: Path) -> None:
    """Leave only plain files and folders: the lab would follow a link with the user's rights."""
    folder.chmod(0o700)
    for entry in list(os.scandir(folder)):
        mode = entry.stat(follow_symlinks=False).st_mode
        if stat.S_ISDIR(mode):
            disarm(Path(entry))
        elif not stat.S_ISREG(mode):
            os.unlink(entry)
        elif mode & (stat.S_ISUID | stat.S_ISGID):
            os.chmod(entry, mode & 0o777)


def discard(folder: Path) -> None:
    if folder.exists():
        disarm(folder)
        shutil.rmtree(folder)
