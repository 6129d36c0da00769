"""The static review of a series, and the layouts of the structs that it touches."""

from pathlib import Path

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.core import events
from kpatch_lab.core.errors import KpatchLabError
from kpatch_lab.core.policy import Policy
from kpatch_lab.observe.facts import inconclusive
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.prepare.trees import Trees
from kpatch_lab.probe.layouts import DebugInfo
from kpatch_lab.review.checks import STATIC_CHECKS
from kpatch_lab.review.structs import cache_line_size, struct_changes, touched_structs
from kpatch_lab.review.submission import Submission
from kpatch_lab.series.directory import WORK_TREE_NAME
from kpatch_lab.series.model import Series
from kpatch_lab.source.base import resolve_commit
from kpatch_lab.verdict.findings import under_policy
from kpatch_lab.verdict.result import Finding, StructChange


def history_of(series: Series, plan: Plan) -> Path | None:
    """The user's repository. The work tree of `edit` starts at the base, so it is none."""
    is_work_tree = series.directory and series.tree == series.directory / WORK_TREE_NAME
    return plan.tree or (None if is_work_tree else series.tree)


def review_series(
    trees: Trees, policy: Policy, repository: Path | None = None, sandboxed: bool = False
) -> list[Finding]:
    """The findings, under `policy`. `repository` is the user's, for its history."""
    series = _submission(trees, repository, sandboxed)
    found = []
    for kind, review in STATIC_CHECKS.items():
        if policy.level(kind) == "off":
            continue
        if not trees.patches:
            events.reviewed(kind, not_run="The series has no patches.")
            continue
        try:
            with events.stage("review", f"review the series: {kind}"):
                found += review(series)
            events.reviewed(kind)
        except Exception as error:  # no untrusted text may take the builds' verdict away
            events.reviewed(kind, not_run=_reason(error))
            message = f"The {kind} review did not run to its end. {_reason(error)}"
            if policy.level(kind) == "fail":
                found.append(inconclusive(kind, message))
            else:
                events.note(message)
    return under_policy(found, policy)


def compare_structs(trees: Trees, base: Kernel, patched: Kernel) -> list[StructChange]:
    arch = patched.arch.name
    try:
        changes = _changed_structs(trees, base, patched)
    except Exception as error:  # drgn raises plain Exception for most of its errors
        events.reviewed("structs", arch, _reason(error))
        events.note(f"The touched structs were not compared on {arch}. {_reason(error)}")
        return []
    events.reviewed("structs", arch)
    return changes


def _changed_structs(trees: Trees, base: Kernel, patched: Kernel) -> list[StructChange]:
    series, arch = _submission(trees, None, False), patched.arch
    if not (touched := touched_structs(series, trees.base)):
        return []
    with events.stage("review", f"compare the touched structs on {arch.name}"):
        line_size = cache_line_size(series, arch.kernel_arch, patched.config)
        before, after = (
            DebugInfo([side.vmlinux, *side.debug_modules.values()]) for side in (base, patched)
        )
        return list(struct_changes(touched, before, after, arch.name, line_size))


def _submission(trees: Trees, repository: Path | None, sandboxed: bool) -> Submission:
    name = trees.found.user_commit or f"v{trees.found.version}"
    return Submission(
        store=trees.store,
        base=trees.found.source,
        parent=trees.parent,
        patches=trees.patches,
        after_each=trees.after_each,
        repository=repository,
        base_commit=resolve_commit(repository, name) if repository else None,
        sandboxed=sandboxed,
    )


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, KpatchLabError) else f"{type(error).__name__}: {error}"
