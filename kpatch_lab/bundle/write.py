"""Writes down what a run was given, so that `replay` can repeat it elsewhere."""

import os
import platform
import tempfile
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from kpatch_lab.bundle.format import (
    FILE_OPTIONS,
    FORMAT,
    SUMS,
    Index,
    StoredOptions,
    StoredPatch,
    StoredSeries,
    write_archive,
)
from kpatch_lab.checks.pytest_runner import root_of
from kpatch_lab.checks.reads import Aspect, ReadJournal
from kpatch_lab.core import events
from kpatch_lab.core.data import read_bytes
from kpatch_lab.core.errors import InputError, unwritable
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.observe.output import FinishedRun
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.prepare.user_files import (
    config_lines,
    files_of_checks,
    files_of_series,
    with_what_they_name,
)
from kpatch_lab.series.model import Patch, Series
from kpatch_lab.verdict.investigation import BisectResult, ReproResult
from kpatch_lab.verdict.races import Race
from kpatch_lab.verdict.result import Result

_LARGEST = 4 << 20
_COPIED = (
    *("title", "subject", "links", "kunit", "kselftest", "xfstests", "blktests", "ltp"),
    *("defconfig", "profile", "guest", "revision", "message_id"),
)


def host_versions() -> dict[str, str]:
    """Those that result.json does not have."""
    libraries = {name: version(name) for name in ("drgn", "pytest")}
    return {"Python": platform.python_version(), "the host's CPU": platform.machine(), **libraries}


def refuse_unwritable(path: Path) -> None:
    """Before the run, which may take an hour."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise unwritable(path, error) from error
    if path.exists() and path.stat().st_size and read_bytes(path)[:2] != b"\x1f\x8b":
        raise InputError(f"{path} exists and is no bundle. Name another file with --bundle.")


def host_options(plan: Plan) -> list[str]:
    """Those that were given, and that a bundle cannot carry."""
    guest = plan.guest
    given = {
        "--kernel": plan.kernel,
        "--share": guest.share,
        "--net": guest.net,
        "--module": plan.module,
        "--disk": guest.disk_images,
        "--device": guest.device_files,
        "--qemu-args": guest.qemu_args,
    }
    return [option for option, value in given.items() if value]


def portable(settings: GuestSettings) -> dict[str, Any]:
    own = {"disks": settings.disk_images, "devices": settings.device_files}
    left_out = {"share", "net", "qemu_args", *(name for name, files in own.items() if files)}
    return settings.model_dump(exclude_unset=True, exclude=left_out)


def _race_of(result: Result) -> Race | None:
    if isinstance(result, ReproResult):
        return result.races.get("base")
    return result.race if isinstance(result, BisectResult) else None


def write_bundle(path: Path, finished: FinishedRun) -> None:
    result, plan, tested = finished.result, finished.plan, finished.tested
    packer = _Packer()
    series = packer.stack("series", tested.series)
    series[-1] = series[-1].model_copy(update={"policy": tested.policy})
    second = packer.stack("second", tested.second) if tested.second else []

    stored = {
        name: value for name, value in vars(plan).items() if name in StoredOptions.model_fields
    }
    if race := _race_of(result):
        stored["order"] = race.order
    stored["config"] = config_lines(plan.config)
    stored["guest"] = portable(plan.guest)
    stored["checks"] = packer.checks([path.resolve() for path in plan.checks])
    for name in filter(stored.get, FILE_OPTIONS):
        stored[name] = packer.file(name, stored[name].resolve())
    used = tuple(dict.fromkeys(kernel.arch for kernel in result.kernels))
    stored["arch"] = plan.arch or tested.series.arch or used
    if not plan.kernel:
        stored["profile"] = plan.chosen_profile(tested.judged or tested.series)
    left_out = packer.what_was_read(journal) if (journal := ReadJournal.current()) else []
    for file in left_out:
        events.note(f"The checks read {file}, which a bundle does not take along.")

    packer.files["result.json"] = result.to_json().encode()
    for kernel in result.kernels:
        packer.files[kernel.config] = (finished.out.path / kernel.config).read_bytes()
    index = Index.model_validate(
        {
            "format": FORMAT,
            "command": result.command,
            "series": series,
            "second": second,
            "options": stored,
            "host_options": host_options(plan),
            "versions": host_versions(),
            "left_out": [file.name for file in left_out],
            "checksums": SUMS,
        }
    )
    write_archive(path, index, packer.files)
    events.note(f"{path} holds this run. `tar -tf` lists its files.")


class _Packer:
    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self._directories: dict[Path, str] = {}
        self._taken: set[Path] = set()

    def stack(self, name: str, series: Series) -> list[StoredSeries]:
        return [self._series(f"{name}/{at}", part) for at, part in enumerate(series.stack, 1)]

    def checks(self, paths: Sequence[Path]) -> list[str]:
        """A check keeps its id, and its place in a series' directory."""
        if not paths:
            return []
        top = root_of(paths)
        directory = next((known for known in self._directories if top.is_relative_to(known)), top)
        place = self._directories.setdefault(directory, "checks")
        self._add(place, directory, files_of_checks(paths), named=paths)
        return [str(Path(place, path.relative_to(directory))) for path in paths]

    def file(self, name: str, path: Path) -> str:
        self._add(name, path.parent, with_what_they_name([path]), named=[path])
        return f"{name}/{path.name}"

    def what_was_read(self, journal: ReadJournal) -> list[Path]:
        """Adds it, and returns the rest. A hidden file may be a secret."""
        left_out, labs_own = set(), journal.own_directories()
        for read in journal.read().reads:
            path = Path(os.path.normpath(read.name))
            if read.aspect is not Aspect.CONTENT or not path.is_file():
                continue
            for directory, place in self._directories.items():
                parts = (
                    path.relative_to(directory).parts if path.is_relative_to(directory) else (".",)
                )
                if not any(part.startswith((".", "__pycache__")) for part in parts):
                    self._add(place, directory, [path])
            if read.by_check and not any(map(path.is_relative_to, labs_own)):
                left_out.add(path)
        return sorted(left_out - self._taken)

    def _series(self, place: str, series: Series) -> StoredSeries:
        stored: dict[str, Any] = {name: getattr(series, name) for name in _COPIED}
        if series.directory:
            stored["folder"] = self._directories[series.directory] = f"{place}/files"
            self._add(stored["folder"], series.directory, files_of_series(series.directory))
            stored["checks"] = self.checks(series.checks)
        return StoredSeries(
            **stored,
            patches=tuple(self._patch(place, patch) for patch in series.patches),
            config=config_lines(series.config),
            fetched=series.fetched,
        )

    def _patch(self, place: str, patch: Patch) -> StoredPatch:
        name = f"{place}/{patch.number:04}.diff"
        self.files[name] = patch.diff
        copied = ("subject", "message", "author_name", "author_email", "date", "message_id")
        texts = {key: getattr(patch, key) and _encodable(getattr(patch, key)) for key in copied}
        return StoredPatch(diff=name, commit=patch.commit, **texts)

    def _add(
        self, place: str, directory: Path, files: Iterable[Path], named: Sequence[Path] = ()
    ) -> None:
        for path in files:
            if path in named or path.stat().st_size <= _LARGEST:
                self.files[f"{place}/{path.relative_to(directory)}"] = read_bytes(path)
                self._taken.add(path)
            else:
                events.note(f"{path} is over {_LARGEST >> 20} MiB, so a bundle leaves it out.")


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
