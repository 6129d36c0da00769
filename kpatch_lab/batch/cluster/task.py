"""One job with all that it needs, and how a worker runs it."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from kpatch_lab.batch.cluster.mirror import at_client
from kpatch_lab.checks.reads import Reads, recording
from kpatch_lab.core import events
from kpatch_lab.core.arch import load_arch
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.confined import set_confining
from kpatch_lab.core.data import read_bytes
from kpatch_lab.core.errors import InputError
from kpatch_lab.core.scratch import scratch_directory
from kpatch_lab.observe.facts import Fact, Yielding, record
from kpatch_lab.observe.output import OutputDirectory
from kpatch_lab.prepare.config.in_tree_config import names_outside_suites
from kpatch_lab.prepare.host_setup import prepare_host
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.prepare.trust import require_sandbox
from kpatch_lab.prepare.user_files import files_of_run, is_fragment, with_what_they_name
from kpatch_lab.repro.experiments import Experiment, ExperimentResult
from kpatch_lab.series.model import Series
from kpatch_lab.source.store import GitStore, Source
from kpatch_lab.source.transfer import has_commit, pack, receive_base, receive_commits
from kpatch_lab.validate.job import ArchJob
from kpatch_lab.validate.per_arch import run_jobs


@dataclass(frozen=True)
class Task:
    job: ArchJob | Experiment
    # Content and mode, by their paths at the client. A directory has None.
    files: dict[Path, tuple[bytes, int] | None]
    commits: bytes  # a pack of all that lies above the base
    base: bytes | None = None  # a pack of the base

    @property
    def base_source(self) -> Source:
        trees = self.job.trees
        return (trees.first_found or trees.found).source


@dataclass(frozen=True)
class TaskResult:
    facts: list[Fact]
    complete: bool
    logs: dict[Path, bytes]  # by their paths in the output directory
    reads: Reads


def refuse_what_cannot_travel(series: Series, plan: Plan) -> None:
    guests = (plan.guest, *(part.guest for part in series.stack))
    given = {
        "a shared directory": any(guest.share for guest in guests),
        "a file given with --disk or --device": plan.guest.disk_images or plan.guest.device_files,
        "--module": plan.module,
        "xfstests, blktests or LTP": names_outside_suites(series, plan),
        "--keep-dump": plan.keep_dump,
        "--on-failure": plan.on_failure,
    }
    if named := [name for name, value in given.items() if value]:
        raise InputError(f"With --scheduler the guests are on other hosts, so {named[0]} is out.")


def make_task(job: ArchJob) -> Task:
    plan, trees, suite = job.plan, job.trees, job.suite
    paths = {*files_of_run(job.series, plan, suite.paths), *with_what_they_name(suite.fixtures)}
    config = (str(Path(line).resolve()) if is_fragment(line) else line for line in plan.config)
    base_config = plan.base_config and plan.base_config.resolve()
    job = replace(job, plan=replace(plan, config=tuple(config), base_config=base_config))
    commits = pack(trees.store, [trees.base, trees.patched], without=trees.found.source)
    return Task(job, _packed(paths), commits)


def task_for(experiment: Experiment) -> Task:
    task, trees = Task(experiment, {}, b""), experiment.trees
    sources = [experiment.source, trees.base, trees.patched]
    return replace(task, commits=pack(trees.store, sources, without=task.base_source))


def with_files(task: Task, paths: Iterable[Path]) -> Task:
    return replace(task, files=task.files | _packed(paths))


def _packed(paths: Iterable[Path]) -> dict[Path, tuple[bytes, int] | None]:
    return {
        path: None if path.is_dir() else (read_bytes(path), path.stat().st_mode & 0o755)
        for path in paths
    }


def with_base(task: Task) -> Task:
    return replace(task, base=pack(task.job.trees.store, [task.base_source]))


def run_task(task: Task) -> TaskResult | ExperimentResult | None:
    """None if this worker lacks the base. It is safe to repeat, since it writes only the cache."""
    set_confining(task.job.sandboxed)
    store = GitStore(Cache.open())
    if not has_commit(store, task.base_source.commit):
        if task.base is None:
            return None
        with events.stage("source", "take the base from the client"):
            receive_base(store, task.base)
    receive_commits(store, task.commits)
    with scratch_directory() as scratch:
        out = OutputDirectory(scratch / "out")
        if isinstance(task.job, Experiment):
            if task.job.sandboxed:
                require_sandbox()
            return replace(task.job, trees=replace(task.job.trees, store=store)).perform(out)
        job = _Mirror(scratch / "files", task).job(task.job, store)
        with recording([out.path]) as journal:
            facts, complete = record(_run_job(job, out), job.arch)
            reads = at_client(journal.read(), scratch / "files", journal.own_directories())
        written = (path for path in out.path.rglob("*") if path.is_file())
        logs = {path.relative_to(out.path): path.read_bytes() for path in written}
    return TaskResult([*facts, *out.kernels.values()], bool(complete), logs, reads)


def _run_job(job: ArchJob, out: OutputDirectory) -> Yielding[bool]:
    if job.sandboxed:
        require_sandbox()
    host = prepare_host(load_arch(job.arch), job.series, job.plan, job.sandboxed)
    facts, complete = run_jobs([host], [job], out)
    yield from facts
    return complete


class _Mirror:
    """The client's files below `root`, each at its whole path, so that they find each other."""

    def __init__(self, root: Path, task: Task) -> None:
        self._root = root
        for path, file in task.files.items():
            self._at(path.parent if file else path).mkdir(parents=True, exist_ok=True)
            if file:
                self._at(path).write_bytes(file[0])
                self._at(path).chmod(file[1])

    def job(self, job: ArchJob, store: GitStore) -> ArchJob:
        plan = replace(
            job.plan,
            tree=None,
            config=self._config(job.plan.config),
            base_config=job.plan.base_config and self._at(job.plan.base_config),
        )
        suite = replace(
            job.suite,
            paths=tuple(map(self._at, job.suite.paths)),
            fixtures=tuple(map(self._at, job.suite.fixtures)),
        )
        trees = replace(job.trees, store=store)
        return replace(job, plan=plan, series=self._series(job.series), trees=trees, suite=suite)

    def _series(self, series: Series) -> Series:
        return replace(
            series,
            directory=series.directory and self._at(series.directory),
            config=self._config(series.config),
            requires=tuple(map(self._series, series.requires)),
            tree=None,
        )

    def _config(self, lines: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(str(self._at(Path(line))) if os.path.isabs(line) else line for line in lines)

    def _at(self, path: Path) -> Path:
        return self._root / os.path.normpath(path).lstrip("/")
