"""Turns the user's SERIES arguments into one Series."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from kpatch_lab.core.data import SHIPPED_SERIES, read_toml
from kpatch_lab.core.errors import InputError, suggestion
from kpatch_lab.series.manifest import MANIFEST_NAME, Manifest
from kpatch_lab.series.model import Mutant, Patch, Series
from kpatch_lab.series.patchfile import read_patch_file


def shipped_names() -> list[str]:
    return sorted(path.parent.name for path in SHIPPED_SERIES.glob(f"*/{MANIFEST_NAME}"))


def read_series(inputs: Sequence[str]) -> Series:
    """All inputs form one series: patch files, one folder or manifest, or a shipped name."""
    paths = [_locate(name, Path()) for name in inputs]
    folders = [path for path in paths if path.is_dir() or path.suffix == ".toml"]
    if not folders:
        patches = _read_patches(paths)
        return Series(title=patches[0].subject, patches=patches)
    if len(paths) > 1:
        raise InputError(f"{folders[0]} is a whole series, so it cannot be joined with others.")
    return _read_folder(paths[0], ())


def read_mutants(series: Series) -> tuple[Mutant, ...]:
    files = _patch_files(series.folder / "mutants") if series.folder else []
    if not files:
        raise InputError("--mutants was given, but the series has no patches in mutants/.")
    mutants = []
    for path in files:
        patches = _read_patches([path])
        messages = "\n".join(patch.message for patch in patches)
        names = re.findall(r"^Caught-by:[ \t]*(\S.*?)\s*$", messages, re.M | re.I)
        if not names:
            raise InputError(f"{path} names no check. Add a trailer `Caught-by: test_name`.")
        mutants.append(Mutant(path.stem, patches, tuple(names)))
    return tuple(mutants)


def _locate(name: str, relative_to: Path) -> Path:
    path = relative_to / name
    if name and path.exists():
        return path
    if name in shipped_names():
        return SHIPPED_SERIES / name
    raise InputError(
        f"{name!r} is no file, folder or shipped series.{suggestion(name, shipped_names())}"
    )


def _read_folder(path: Path, required_by: tuple[Path, ...]) -> Series:
    manifest_path = path / MANIFEST_NAME if path.is_dir() else path
    folder = manifest_path.parent.resolve()
    if folder in required_by:
        raise InputError(f"{manifest_path}: `requires` leads back to this series.")
    manifest = read_toml(manifest_path, Manifest) if manifest_path.exists() else Manifest()
    files = _patch_files(folder)
    if not files:
        raise InputError(f"{folder} holds no *.patch file.")

    requires: dict[object, Series] = {}
    for name in manifest.requires:
        sibling = folder.parent / name / MANIFEST_NAME
        try:
            found = sibling if sibling.exists() else _locate(name, folder)
        except InputError as error:
            raise InputError(f"{manifest_path}: requires: {error}") from error
        if found.is_dir() or found.suffix == ".toml":
            required = _read_folder(found, (*required_by, folder))
        else:
            required = read_series([str(found)])
        for series in required.stack:
            requires.setdefault(series.folder or series.patches, series)
    return Series(
        title=manifest.title or folder.name,
        patches=_read_patches(files),
        folder=folder,
        base=manifest.base,
        arch=manifest.arch,
        config=tuple(
            item if re.match(r"(# )?CONFIG_", item) or "=" in item else str(folder / item)
            for item in manifest.config
        ),
        requires=tuple(requires.values()),
        links=manifest.links,
        guest=manifest.guest,
        checks=tuple(_check_files(folder)),
    )


def _check_files(folder: Path) -> Iterator[Path]:
    """What pytest would collect, apart from a kernel's or a virtual environment's own tests."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.match("test_*.py") or path.match("*_test.py"):
            yield path
        elif path.is_dir() and not path.is_symlink() and not _is_foreign(path):
            yield from _check_files(path)


def _is_foreign(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists() or (folder.parent / "MAINTAINERS").exists()


def _patch_files(folder: Path) -> list[Path]:
    found = (*folder.glob("*.patch"), *folder.glob("*.diff"))
    return sorted(path for path in found if not path.name.startswith("."))


def _read_patches(paths: Sequence[Path]) -> tuple[Patch, ...]:
    mails = [mail for path in paths for mail in read_patch_file(path)]
    if not mails:
        raise InputError(f"{paths[0]} is a cover letter, and no patch came with it.")
    counters = [mail.counter for mail in mails if mail.counter]
    totals = {total for _, total in counters}
    numbers = [number for number, _ in counters]
    if len(totals) > 1 or len(set(numbers)) < len(numbers):
        listing = "".join(f"\n  {mail.patch.origin}: {mail.patch.subject}" for mail in mails)
        raise InputError(f"These patches are numbered as more than one series:{listing}")
    for total in totals:
        if missing := [str(n) for n in range(1, min(total, 1000) + 1) if n not in numbers]:
            raise InputError(
                f"The series is incomplete: of {total}, it lacks {', '.join(missing)}."
            )
    if len(counters) == len(mails):
        mails.sort(key=lambda mail: mail.counter or (0, 0))
    return tuple(replace(mail.patch, number=number) for number, mail in enumerate(mails, 1))
