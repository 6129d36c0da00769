"""Sends each job to a worker as one task, and takes its findings and logs back."""

import logging
import pickle
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from kpatch_lab import __version__
from kpatch_lab.batch.cluster.address import checked_address
from kpatch_lab.batch.cluster.mirror import as_seen_here, not_the_same, unsent
from kpatch_lab.batch.cluster.task import (
    Task,
    TaskResult,
    make_task,
    refuse_what_cannot_travel,
    task_for,
    with_base,
    with_files,
)
from kpatch_lab.checks.reads import ReadJournal
from kpatch_lab.core import events
from kpatch_lab.core.arch import Arch
from kpatch_lab.core.errors import InputError, KpatchLabError, LabError
from kpatch_lab.observe.facts import Fact, Yielding, attempt, of_type
from kpatch_lab.observe.output import FinishedRun, OutputDirectory
from kpatch_lab.prepare.plan import Plan, RunPlan
from kpatch_lab.repro.experiments import Experiment, ExperimentResult
from kpatch_lab.series.model import Series
from kpatch_lab.validate.job import ArchJob
from kpatch_lab.validate.per_arch import RunJobs
from kpatch_lab.validate.pipeline import validate

if TYPE_CHECKING:
    from distributed import Client

SECONDS_TO_CONNECT = 10
SECONDS_WITHOUT_WORKERS = 120
_MOST_ATTEMPTS = 8

_Answer = tuple[
    str, bytes, TaskResult | ExperimentResult | KpatchLabError
]  # worker, progress, answer


def validate_anywhere(plan: RunPlan) -> FinishedRun:
    """On the plan's cluster, if it names one."""
    return validate(plan, None if plan.scheduler is None else connected(plan.scheduler))


@contextmanager
def cluster_of(plan: Plan) -> Iterator["Cluster | None"]:
    if plan.scheduler is None:
        yield None
        return
    refuse_what_cannot_travel(Series(""), plan)
    with connected(plan.scheduler) as cluster:
        yield cluster


@contextmanager
def connected(scheduler: str) -> Iterator["Cluster"]:
    address = checked_address(scheduler)
    try:
        from distributed import Client, Security
    except ImportError as error:
        raise LabError("--scheduler needs Dask: pip install distributed") from error
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "Sending large graph")  # that is the base
    security: Any = Security(require_encryption=address.startswith("tls:"))
    if security.require_encryption and not (security.tls_ca_file and security.tls_client_cert):
        raise InputError(
            f"{address} needs certificates. Set DASK_DISTRIBUTED__COMM__TLS__CA_FILE, and likewise "
            "CLIENT__CERT and CLIENT__KEY."
        )
    hint = "" if security.require_encryption else " (one that uses TLS is named tls://HOST:PORT)"
    with _as_lab_error(f"Cannot reach the scheduler at {address}{hint}"):
        client = Client(
            address, timeout=SECONDS_TO_CONNECT, security=security, set_as_default=False
        )
    try:
        yield Cluster(client)
    finally:
        with suppress(Exception):  # the scheduler may be gone
            client.close()


class Cluster:
    def __init__(self, client: "Client") -> None:
        self._client: Any = client

    def __call__(self, plan: RunPlan, series: Series, *_: object) -> RunJobs:
        """As `per_arch.this_host`."""
        refuse_what_cannot_travel(series, plan)
        return self.run_jobs

    def slots(self) -> int:
        with _as_lab_error("The scheduler does not answer"):
            return sum(self._client.nthreads().values())

    def fingerprints(self, architectures: Sequence[Arch], llvm: bool, gated: bool) -> list[str]:
        """One for each kind of worker that could take a task now."""
        from kpatch_lab.batch.cluster.worker import fingerprint

        with _as_lab_error("A worker does not say what it has installed"):
            found = self._client.run(fingerprint, architectures, llvm, gated)
        if not found:
            raise LabError("The cluster has no worker.")
        return sorted(set(found.values()))

    def run_jobs(self, jobs: Sequence[ArchJob], out: OutputDirectory) -> tuple[list[Fact], bool]:
        """As `per_arch.run_jobs`, with all of them at once."""
        tasks, pool = list(map(make_task, jobs)), ThreadPoolExecutor(len(jobs))
        try:
            running = {task.job.arch: pool.submit(self._run, task) for task in tasks}
            done = [attempt(_take_in(arch, future, out), arch) for arch, future in running.items()]
        finally:
            pool.shutdown(wait=False)  # they end with the connection
        return [fact for facts, _ in done for fact in facts], all(complete for _, complete in done)

    def perform(
        self, experiments: Sequence[Experiment], out: OutputDirectory
    ) -> list[ExperimentResult]:
        """All at once."""
        tasks, pool = list(map(task_for, experiments)), ThreadPoolExecutor(len(experiments) or 1)
        try:
            running = [pool.submit(self._attempt, task) for task in tasks]
            answers = [
                _answer_of(future, f"try the {own.side} kernel", out.for_side(own.arch, own.side))
                for own, future in zip(experiments, running, strict=True)
            ]
        finally:
            pool.shutdown(wait=False)
        return cast(list[ExperimentResult], answers)

    def _run(self, task: Task) -> _Answer:
        """An answer counts only if the checks found there what they would have found here."""
        for _ in range(_MOST_ATTEMPTS):
            worker, progress, answer = self._attempt(task)
            missed = (
                unsent(answer.reads, set(task.files)) if isinstance(answer, TaskResult) else None
            )
            if not missed:
                return worker, progress, answer
            task = with_files(task, missed)
        raise not_the_same(min(missed or ()))

    def _attempt(self, task: Task) -> _Answer:
        with _as_lab_error("The cluster did not finish the task"):
            idle, holders = self._workers_for(task)
            preferred = [worker for worker in holders if worker in idle] or (
                [] if idle else holders
            )
            while True:
                task = task if preferred else with_base(task)
                worker, progress, pickled = self._wait(self._submit(task, preferred))
                if answer := pickle.loads(pickled):
                    return worker, progress, answer
                preferred = []  # it went to one that lacks the base

    def _workers_for(self, task: Task) -> tuple[list[str], list[str]]:
        """Those with a free slot, and those that hold the base."""
        from kpatch_lab.batch.cluster.worker import holds

        client = self._client
        held = client.run(holds, task.base_source.commit, on_error="ignore")
        busy = client.processing()
        idle = [
            worker
            for worker, slots in client.nthreads().items()
            if len(busy.get(worker, ())) < slots
        ]
        return idle, [worker for worker, has_it in held.items() if has_it]

    def _submit(self, task: Task, preferred: list[str]) -> Any:
        from kpatch_lab.batch.cluster.worker import perform

        where = {"workers": preferred, "allow_other_workers": True} if preferred else {}
        return self._client.submit(perform, __version__, pickle.dumps(task), pure=False, **where)

    def _wait(self, future: Any) -> tuple[str, bytes, bytes]:
        """Left alone, Dask waits for a worker for ever."""
        last_seen = time.monotonic()
        while not future.done():
            time.sleep(0.2)
            if self.slots():
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > SECONDS_WITHOUT_WORKERS:
                future.cancel()
                raise LabError(f"The cluster has had no worker for {SECONDS_WITHOUT_WORKERS} s.")
        answer: tuple[str, bytes, bytes] = future.result()
        return answer


def _answer_of(future: Future[_Answer], title: str, logs: Path) -> TaskResult | ExperimentResult:
    with events.stage("remote", title) as stage:
        worker, progress, answer = future.result()
        stage.outcome = f"worker {worker}"
    (logs / "progress.log").write_bytes(progress)
    if isinstance(answer, KpatchLabError):
        raise type(answer)(f"On worker {worker}: {answer}")
    return answer


def _take_in(arch: str, future: Future[_Answer], out: OutputDirectory) -> Yielding[bool]:
    title = f"build and check on a worker ({arch})"
    answer = _answer_of(future, title, out.for_side(arch, "worker"))
    assert isinstance(answer, TaskResult)
    for name, content in answer.logs.items():
        (out.path / name).parent.mkdir(parents=True, exist_ok=True)
        (out.path / name).write_bytes(content)
    for note in of_type(answer.facts, events.Note):
        events.note(note.text)
    yield from answer.facts
    if journal := ReadJournal.current():
        journal.add(as_seen_here(answer.reads))
    return answer.complete


@contextmanager
def _as_lab_error(what: str) -> Iterator[None]:
    try:
        yield
    except KpatchLabError:
        raise
    except Exception as error:  # Dask's errors have no common class
        raise LabError(f"{what}: {str(error) or type(error).__name__}") from error
