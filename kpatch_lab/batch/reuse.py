"""One series of a batch. A pass or a fail stands for as long as all that it came from does."""

import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from kpatch_lab.batch.cluster.client import connected, validate_anywhere
from kpatch_lab.checks.reads import Reads, recording
from kpatch_lab.core import capacity, events
from kpatch_lab.core.cache import Cache, digest, file_sha256, write_atomically
from kpatch_lab.core.data import Model
from kpatch_lab.core.errors import KpatchLabError
from kpatch_lab.core.finding_kind import FindingKind
from kpatch_lab.prepare.config.in_tree_config import names_outside_suites
from kpatch_lab.prepare.fingerprint import host_fingerprint
from kpatch_lab.prepare.host_access import opens_the_host
from kpatch_lab.prepare.inputs import series_to_judge
from kpatch_lab.prepare.plan import RunPlan
from kpatch_lab.prepare.trees import prepare_trees
from kpatch_lab.prepare.user_files import config_files
from kpatch_lab.report.files import forget_page, leave_page, read_result
from kpatch_lab.series.model import Series
from kpatch_lab.series.reader import read_mutants
from kpatch_lab.verdict.result import Result, Verdict

_RESULT, _EARLIER, _STAMP = "result.json", ".earlier", ".finished"


class _Stamp(Model):
    key: str
    result_sha256: str
    reads: Reads


def set_aside(directory: Path) -> None:
    """Until an earlier result is known to stand, nobody must find it."""
    forget_page(directory)
    with suppress(FileNotFoundError):
        (directory / _RESULT).replace(directory / _EARLIER)


def judge_once(plan: RunPlan) -> tuple[Result, bool]:
    """The result in `plan.out`, and whether an earlier run had set it aside there."""
    directory, key = plan.out, None
    assert directory
    # The run itself will meet any fault in the input, and say it.
    with suppress(KpatchLabError, OSError, ValidationError):
        key = _key(series_to_judge(plan), plan)
        stamp = _Stamp.model_validate_json((directory / _STAMP).read_bytes())
        is_same = (stamp.key, stamp.result_sha256) == (key, file_sha256(directory / _EARLIER))
        if is_same and stamp.reads.still_hold():
            result = read_result(directory / _EARLIER)
            (directory / _EARLIER).replace(directory / _RESULT)
            leave_page(result, directory)
            return result, True
    for name in (_STAMP, _EARLIER):
        (directory / name).unlink(missing_ok=True)
    capacity.build_lock.set(Cache.open().root / "locks" / "cores")
    with recording([directory]) as journal:
        finished = validate_anywhere(plan)
        reads = journal.read()
    leave_page(finished.result, directory)
    for what in reads.untracked:
        events.note(f"A check {what}, so a rerun judges this series again.")
    with suppress(KpatchLabError, OSError), events.unheard():
        # Somebody may have edited a config, or moved the base, while it ran.
        is_settled = key and key == _key(finished.tested.series, plan)
        if key and is_settled and _is_final(finished.result):
            stamp = _Stamp(key=key, result_sha256=file_sha256(directory / _RESULT), reads=reads)
            write_atomically(directory / _STAMP, stamp.model_dump_json())
    return finished.result, False


def _is_final(result: Result) -> bool:
    """A review that broke off may not do so again. Whether sparse is there is in the key."""
    troubled = any(finding.kind is FindingKind.LAB for finding in result.findings) or any(
        review.not_run and review.kind != FindingKind.SPARSE for review in result.reviews or ()
    )
    return result.verdict is not Verdict.INCONCLUSIVE and not troubled


def _key(series: Series, plan: RunPlan) -> str | None:
    """Of all but what the checks read. None where the verdict may depend on more than that."""
    if plan.against or plan.kernel or plan.module or opens_the_host(series, plan):
        return None
    if names_outside_suites(series, plan):
        return None
    trees = prepare_trees(Cache.open(), series, plan)
    files = [*config_files(series, plan), *filter(None, [plan.policy])]
    tools = [str(shutil.which("perl"))] if plan.reviews else []
    tools += _hosts(series, plan)
    asked = (
        series,
        series.fixtures,
        read_mutants(series) if plan.mutants else (),
        replace(
            plan, out=None, names=(), refresh=False, checks=tuple(map(Path.resolve, plan.checks))
        ),
        sorted(plan.guest.model_fields_set),
        (trees.base.tree, trees.patched.tree, trees.found.user_commit),
    )
    contents = (f"{path} {file_sha256(path)}" for path in files)
    return digest(repr(asked), *tools, *contents)


def _hosts(series: Series, plan: RunPlan) -> list[str]:
    """This one's fingerprint, and that of each kind of worker."""
    architectures = plan.architectures(series)
    if not plan.scheduler:
        return [host_fingerprint(architectures, plan.llvm, plan.reviews)]
    with connected(plan.scheduler) as cluster:
        workers = cluster.fingerprints(architectures, plan.llvm, plan.reviews)
    return [host_fingerprint([], plan.llvm, plan.reviews), *workers]
