"""Which of the user's files go into a bundle."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from kpatch_lab.core import events
from kpatch_lab.series.folder import WORK_TREE_NAME, patch_files

_LARGEST = 4 << 20
# What marks a folder as something other than checks: an environment, a kernel, a run's output.
_FOREIGN = ("pyvenv.cfg", "MAINTAINERS", "result.json", ".kpatch-lab")


def files_of_checks(paths: Iterable[Path]) -> list[Path]:
    """A file may lie among private ones, so only those beside it that it names are taken."""
    paths = list(paths)
    top = Path(os.path.commonpath([it if it.is_dir() else it.parent for it in paths]))
    found = {file for path in paths if path.is_dir() for file in files_below(path)}
    todo = [path for path in paths if not path.is_dir()]
    above = {folder for path in paths for folder in path.parents if folder.is_relative_to(top)}
    todo += [folder / "conftest.py" for folder in above if (folder / "conftest.py").is_file()]
    return sorted(found | with_what_they_name(todo))


def with_what_they_name(files: Iterable[Path]) -> set[Path]:
    found: set[Path] = set()
    todo = list(files)
    while todo:
        if (file := todo.pop()) not in found:
            found.add(file)
            todo += _named_by(file) if file.suffix in (".py", ".c", ".h") else ()
    return found


def files_of_series(folder: Path) -> list[Path]:
    """Its checks, fixtures and mutants. A bundle has its patches in another form."""
    return [it for it in files_below(folder) if it not in patch_files(folder)]


def files_below(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name in ("__pycache__", WORK_TREE_NAME):
            continue
        if path.is_file() and _fits(path):
            yield path
        elif (
            path.is_dir()
            and not path.is_symlink()
            and not any((path / name).exists() for name in _FOREIGN)
        ):
            yield from files_below(path)


def _named_by(file: Path) -> Iterator[Path]:
    text = file.read_bytes()
    quoted = re.findall(rb"""["']([\w+][\w.+/ -]{0,200})["']""", text)
    imported = re.findall(rb"^\s*(?:from|import) +\.?(\w+)", text, re.M)
    for name in map(os.fsdecode, {*quoted, *(it + b".py" for it in imported)}):
        path = file.parent / name
        hidden = any(part.startswith(".") for part in Path(name).parts)
        if not hidden and path.is_file() and _fits(path):
            yield path


def _fits(path: Path) -> bool:
    if path.stat().st_size > _LARGEST:
        events.note(f"{path} is over {_LARGEST >> 20} MiB, so a bundle leaves it out.")
        return False
    return True
