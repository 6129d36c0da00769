"""What a folder holds: a series with its checks, a quilt stack, or mail."""

import os
from collections.abc import Iterator
from pathlib import Path

from kpatch_lab.core.errors import InputError

MANIFEST_NAME = "series.toml"
WORK_TREE_NAME = "linux"

_PATCHES = (".patch", ".diff", ".patch.gz", ".diff.gz")
_MAILS = (".eml", ".mbox", ".mbx", ".mboxrd", ".mbox.gz", ".mbx.gz")


def patch_files(folder: Path) -> list[Path]:
    return _files(folder, _PATCHES)


def mail_files(folder: Path) -> list[Path]:
    """The mails of a Maildir, or the saved mails in a plain folder."""
    return [*_files(folder / "cur", ("",)), *_files(folder / "new", ("",))] or _files(
        folder, _MAILS
    )


def _files(folder: Path, endings: tuple[str, ...]) -> list[Path]:
    try:
        names = sorted(os.listdir(folder)) if folder.is_dir() else []
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}.") from error
    wanted = (name for name in names if name.lower().endswith(endings) and name[0] != ".")
    return [folder / name for name in wanted if not (folder / name).is_dir()]


def check_files(folder: Path, *, top: bool = True) -> Iterator[Path]:
    """What pytest would collect, apart from a kernel's or a virtual environment's own tests."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or (top and path.name == WORK_TREE_NAME):
            continue
        if path.match("test_*.py") or path.match("*_test.py"):
            yield path
        elif path.is_dir() and not path.is_symlink() and not _is_foreign(path):
            yield from check_files(path, top=False)


def _is_foreign(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists() or (folder.parent / "MAINTAINERS").exists()
