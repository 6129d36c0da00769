"""Runs the series of a batch side by side, and keeps its index up to date."""

import re
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kpatch_lab.batch.cluster.client import connected
from kpatch_lab.batch.reuse import judge_once, set_aside
from kpatch_lab.batch.subprocess_call import call_in_subprocess
from kpatch_lab.core import capacity, events
from kpatch_lab.core.cache import Cache, digest, write_atomically
from kpatch_lab.core.errors import InputError, LabError, explained, unwritable
from kpatch_lab.core.finding_kind import FindingKind
from kpatch_lab.core.locks import locked
from kpatch_lab.core.sizes import size_text
from kpatch_lab.observe.facts import inconclusive, make_result
from kpatch_lab.observe.output import OutputDirectory
from kpatch_lab.prepare.plan import RunPlan
from kpatch_lab.prepare.user_files import BATCH_MARKER
from kpatch_lab.report import index
from kpatch_lab.report.files import forget_page, leave_page
from kpatch_lab.report.index import IndexEntry
from kpatch_lab.series.remote.address import without_login
from kpatch_lab.verdict.result import Result

# The lab's processes, and a guest of the usual size with its QEMU.
_MEMORY_OF_A_JOB = 1 << 30
_MEMORY_OF_A_REMOTE_JOB = 512 << 20
_INDEX = "index.html"


def forget_index(directory: Path | None) -> None:
    """An earlier batch's verdicts must not stand if this one ends before it has an index."""
    if directory and (directory / BATCH_MARKER).exists():
        (directory / _INDEX).unlink(missing_ok=True)


@dataclass(frozen=True)
class Batch:
    plan: RunPlan  # each of its names is a series
    directory: Path

    @classmethod
    def of(cls, plan: RunPlan, source: str) -> "Batch":
        """Without --out, the same `source` gives the same directory, so that a rerun finds it."""
        if "-" in plan.names:
            raise InputError("--each cannot read a series from standard input. Name its file.")
        names = tuple({_identity(name): name for name in plan.names}.values())
        key = digest(source or "\0".join(map(_identity, names)), str(plan.reviews))
        directory = plan.out or Cache.open().use("runs", f"each-{key}")
        try:
            directory.mkdir(parents=True, exist_ok=True)
            (directory / BATCH_MARKER).touch()
        except OSError as error:
            raise unwritable(directory, error) from error
        return cls(replace(plan, names=names), directory.resolve())

    @property
    def index_page(self) -> Path:
        return self.directory / _INDEX

    def run(self, jobs: int | None) -> Iterator[IndexEntry]:
        """Each series' entry, in the order of the names."""
        entries = [
            IndexEntry(without_login(name), _directory_name(name)) for name in self.plan.names
        ]
        at_once, stop, told = self._jobs(jobs), threading.Event(), 0
        with (
            locked(self.directory / ".lock", str(self.directory)),
            ThreadPoolExecutor(at_once) as pool,
        ):
            places: dict[Future[IndexEntry], int] = {}
            try:
                for entry in entries:
                    set_aside(self.directory / entry.directory)
                self._write_index(entries)
                events.note(f"{len(entries)} series, {at_once} at a time, in {self.directory}")
                for place, name in enumerate(self.plan.names):
                    places[pool.submit(self._judge, name, entries[place], stop)] = place
                for future in as_completed(places):
                    entries[places[future]] = future.result()
                    with suppress(OSError):  # a disk that is full now need not stay so
                        self._write_index(entries)
                    while told < len(entries) and entries[told].result:
                        yield entries[told]
                        told += 1
            finally:
                stop.set()
                try:
                    pool.shutdown(cancel_futures=True)
                finally:  # also after a second Ctrl-C
                    for future, place in places.items():
                        if future.done() and not future.cancelled() and not future.exception():
                            entries[place] = future.result()
                    self._write_index([replace(entry, is_interrupted=True) for entry in entries])

    def _jobs(self, wanted: int | None) -> int:
        if self.plan.scheduler:
            usual, most = capacity.cores(), capacity.jobs_that_fit(0, _MEMORY_OF_A_REMOTE_JOB)
            # Each series then meets that fault itself, and gets a result that says so.
            with suppress(LabError), connected(self.plan.scheduler) as cluster:
                usual = cluster.slots()
        else:
            usual, most = capacity.cores() // 2, capacity.jobs_that_fit(1, _MEMORY_OF_A_JOB)
        jobs = max(min(wanted or usual, most), 1)
        if wanted and jobs < wanted:
            room = f"{capacity.cores()} cores and {size_text(capacity.memory())} of free memory"
            events.note(f"With {room}, --jobs is {jobs} and not {wanted}.")
        return jobs

    def _judge(self, name: str, entry: IndexEntry, stop: threading.Event) -> IndexEntry:
        directory = self.directory / entry.directory
        work = partial(judge_once, replace(self.plan, names=(name,), out=directory))
        try:
            directory.mkdir(exist_ok=True)
            result, is_earlier = call_in_subprocess(work, directory / "latest.log", stop.is_set)
        except (InputError, LabError, OSError) as error:
            if stop.is_set():
                return entry
            result, is_earlier = self._without_verdict(entry.name, directory, error), False
        if not is_earlier:
            with suppress(OSError):
                (directory / "latest.log").replace(directory / "progress.log")
        (directory / "latest.log").unlink(missing_ok=True)
        return replace(entry, result=result, is_earlier=is_earlier)

    def _without_verdict(self, name: str, directory: Path, error: Exception) -> Result:
        kind = FindingKind.INPUT if isinstance(error, InputError) else FindingKind.LAB
        result = make_result(
            replace(self.plan, names=(name,)), [inconclusive(kind, explained(error))]
        )
        with suppress(InputError, LabError, OSError):
            forget_page(directory)
            OutputDirectory(directory).write_result(result)
            leave_page(result, directory)
        return result

    def _write_index(self, entries: Sequence[IndexEntry]) -> None:
        write_atomically(self.index_page, index.render(entries))


def _identity(name: str) -> str:
    return str(Path(name).resolve()) if _is_a_file(name) else without_login(name)


def _is_a_file(name: str) -> bool:
    try:
        return Path(name).exists()
    except OSError:  # too long for one
        return False


def _directory_name(name: str) -> str:
    identity = _identity(name)
    last = "-".join(identity.rstrip("/").split("/")[-1 if _is_a_file(name) else -2 :])
    words = re.findall(r"[A-Za-z0-9_]+", last)
    return "-".join([*words, ""])[:60] + digest(identity)[:8]
