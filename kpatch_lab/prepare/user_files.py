"""The user's files that a run is likely to need, for a bundle or a worker.

This goes by the checks' text. `checks/reads.py` tells afterwards what they did read.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from kpatch_lab.build.config.request import format_options, parse_options
from kpatch_lab.checks.pytest_runner import root_of
from kpatch_lab.core.data import read_text
from kpatch_lab.core.errors import InputError
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.directory import WORK_TREE_NAME, patch_files
from kpatch_lab.series.model import Series

BATCH_MARKER = ".kpatch-lab-batch"
# What marks a directory as something other than checks: an environment, a kernel, a run's output.
_FOREIGN = ("pyvenv.cfg", "MAINTAINERS", "result.json", ".kpatch-lab", BATCH_MARKER)
# Signs that a check may read files whose names its text does not spell out.
_COMPUTES_NAMES = re.compile(
    rb"""\b(__file__|open|pathlib|Path|glob|os|shutil|subprocess|importlib|fspath|rootpath)\b"""
    rb"""|\brequest\.path|\.workload\((?!\s*["'][^"']*["']\s*[,)])"""
)
_MOST_FILES, _MOST_BYTES = 2000, 64 << 20


def files_of_run(series: Series, plan: Plan, checks: Sequence[Path]) -> list[Path]:
    """All but the patches."""
    directories = [part.directory for part in series.stack if part.directory]
    found = {file for directory in directories for file in files_of_series(directory)}
    found.update(files_in_reach(checks) if checks else ())
    return sorted(found.union(config_files(series, plan)))


def config_files(series: Series, plan: Plan) -> list[Path]:
    config = (*(line for part in series.stack for line in part.config), *plan.config)
    named = [*map(Path, filter(is_fragment, config)), *filter(None, [plan.base_config])]
    return [path if path.is_absolute() else path.resolve() for path in named]


def config_lines(fragments: Sequence[str]) -> tuple[str, ...]:
    options: dict[str, str] = {}
    for fragment in fragments:
        text = read_text(Path(fragment)) if is_fragment(fragment) else fragment
        options |= parse_options(text, fragment)
    return tuple(format_options(options).splitlines())


def is_fragment(config: str) -> bool:
    """Whether a value of `config` or --config names a file, and is no option itself."""
    return not re.match(r"(# )?CONFIG_", config) or os.path.isfile(config)


def files_of_checks(paths: Iterable[Path]) -> list[Path]:
    """A file may lie among private ones, so only those beside it that it names are taken."""
    paths = list(paths)
    top = root_of(paths)
    found = {file for path in paths if path.is_dir() for file in files_below(path)}
    todo = [path for path in paths if not path.is_dir()]
    above = {
        directory for path in paths for directory in path.parents if directory.is_relative_to(top)
    }
    todo += [
        directory / "conftest.py" for directory in above if (directory / "conftest.py").is_file()
    ]
    return sorted(found | with_what_they_name(todo))


def files_in_reach(paths: Sequence[Path]) -> list[Path]:
    """Those too that the checks may read by a computed name. These are not for strangers."""
    found = set(files_of_checks(paths))
    whole = [path for path in paths if path.is_dir()]
    for directory in {file.parent for file in found if file.suffix == ".py" and _may_roam(file)}:
        if any(map(directory.is_relative_to, whole)):
            continue
        size = 0
        for count, file in enumerate(files_below(directory), 1):
            found.add(file)
            size += file.stat().st_size
            if count > _MOST_FILES or size > _MOST_BYTES:
                raise InputError(
                    f"The checks may read any file in {directory}, and it holds too much to take "
                    "along. Move them to a directory of their own."
                )
    return sorted(found)


def with_what_they_name(files: Iterable[Path]) -> set[Path]:
    found: set[Path] = set()
    todo = list(files)
    while todo:
        if (file := todo.pop()) not in found:
            found.add(file)
            todo += _named_by(file) if file.suffix in (".py", ".c", ".h") else ()
    return found


def files_of_series(directory: Path) -> list[Path]:
    """Its checks, fixtures and mutants. Its patches travel in another form."""
    return [path for path in files_below(directory) if path not in patch_files(directory)]


def files_below(directory: Path) -> Iterator[Path]:
    for path in sorted(directory.iterdir()):
        if path.name.startswith(".") or path.name in ("__pycache__", WORK_TREE_NAME):
            continue
        if path.is_file():
            yield path
        elif (
            path.is_dir()
            and not path.is_symlink()
            and not any((path / name).exists() for name in _FOREIGN)
        ):
            yield from files_below(path)


def _may_roam(file: Path) -> bool:
    return bool(_COMPUTES_NAMES.search(file.read_bytes())) or any(
        map(os.path.isdir, _mentioned_by(file))
    )


def _named_by(file: Path) -> Iterator[Path]:
    return filter(os.path.isfile, _mentioned_by(file))


def _mentioned_by(file: Path) -> Iterator[Path]:
    text = file.read_bytes()
    quoted = re.findall(rb"""["']([\w+][\w.+/ -]{0,200})["']""", text)
    statements = re.findall(rb"^[ \t]*(?:from|import) +([\w., ]+)", text, re.M)
    imported = re.findall(rb"\w+", b" ".join(statements))
    for name in map(os.fsdecode, {*quoted, *imported, *(name + b".py" for name in imported)}):
        if not any(part.startswith(".") for part in Path(name).parts):
            yield file.parent / name
