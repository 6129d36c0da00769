"""What a directory holds: a series with its checks, a quilt stack, or mail."""

import os
import re
from collections.abc import Container, Iterator
from pathlib import Path

from kpatch_lab.core.errors import InputError
from kpatch_lab.series.diff import DIFF_START

MANIFEST_NAME = "series.toml"
WORK_TREE_NAME = "linux"

_PATCH = re.compile(r"(?i)\.(?:patch|diff)(?:\.(?:gz|xz|bz2|zst))?$")
_OTHER_SUFFIX = re.compile(r"(?i)(?:v\d+-)?\d{4}-(?:.*\.txt|[^.~]*)")
_MAIL = re.compile(r"(?i)\.(?:eml|mbox|mbx|mboxrd)(?:\.gz)?$")
_MAY_QUOTE_A_DIFF = (".md", ".rst", ".html", ".py", ".sh", ".c", ".h", ".toml", ".json", ".log")
_MAILDIR = ("cur", "new")
_SNIFFED = 1 << 18


def is_patch_name(name: str) -> bool:
    """The second form is that of `git format-patch --suffix`."""
    return bool(_PATCH.search(name) or _OTHER_SUFFIX.fullmatch(name))


def patch_files(directory: Path) -> list[Path]:
    """In the order of their names, in which the `v2-` of `git format-patch` does not count."""
    named = (path for path in _files(directory) if is_patch_name(path.name))
    found = [
        path
        for path in named
        if _PATCH.search(path.name) or "0000-cover-letter" in path.name or _holds_a_diff(path)
    ]
    return sorted(found, key=lambda path: re.sub(r"^v\d+-(?=\d)", "", path.name))


def mail_files(directory: Path) -> list[Path]:
    """The mails of a Maildir, and the saved mails in a plain directory."""
    delivered = [path for name in _MAILDIR for path in _files(directory / name)]
    return delivered + [path for path in _files(directory) if _MAIL.search(path.name)]


def other_patches(directory: Path, taken: Container[Path], *, top: bool = True) -> Iterator[Path]:
    """What else looks like a patch or a mail, but for mutants, other series and source trees."""
    for path in _entries(directory):
        if path in taken:
            continue
        named = _PATCH.search(path.name) or _MAIL.search(path.name)
        likely = top or directory.name in _MAILDIR or is_patch_name(path.name)
        if path.is_dir():
            own = path.name.startswith(".") or (top and path.name in (WORK_TREE_NAME, "mutants"))
            if not (own or path.is_symlink() or _stands_alone(path)):
                yield from other_patches(path, taken, top=False)
        elif path.name.startswith("."):
            if named and _holds_a_diff(path):
                yield path
        elif named or (likely and path.suffix not in _MAY_QUOTE_A_DIFF and _holds_a_diff(path)):
            yield path


def _stands_alone(directory: Path) -> bool:
    unreadable = not os.access(directory, os.R_OK | os.X_OK)
    return unreadable or (directory / MANIFEST_NAME).exists() or _is_foreign(directory)


def _holds_a_diff(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as stream:
        return bool(DIFF_START.search(stream.read(_SNIFFED)))


def _entries(directory: Path) -> list[Path]:
    try:
        return sorted(directory.iterdir(), key=str) if directory.is_dir() else []
    except OSError as error:
        raise InputError(f"Cannot read {directory}: {error.strerror}.") from error


def _files(directory: Path) -> list[Path]:
    return [path for path in _entries(directory) if path.name[0] != "." and not path.is_dir()]


def check_files(directory: Path, *, top: bool = True) -> Iterator[Path]:
    """What pytest would collect, apart from a kernel's or a virtual environment's own tests."""
    for path in sorted(directory.iterdir()):
        if path.name.startswith(".") or (top and path.name == WORK_TREE_NAME):
            continue
        if path.match("test_*.py") or path.match("*_test.py"):
            yield path
        elif path.is_dir() and not path.is_symlink() and not _is_foreign(path):
            yield from check_files(path, top=False)


def _is_foreign(directory: Path) -> bool:
    return (directory / "pyvenv.cfg").exists() or (directory.parent / "MAINTAINERS").exists()
