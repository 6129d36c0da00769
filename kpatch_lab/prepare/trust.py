"""Whose code may run on the host, and what it may write."""

from collections.abc import Sequence
from dataclasses import replace

from kpatch_lab.build.confinement import Confinement
from kpatch_lab.core import events
from kpatch_lab.core.cache import digest
from kpatch_lab.core.confined import NO_SANDBOX, is_confining, set_confining
from kpatch_lab.core.errors import LabError
from kpatch_lab.core.limits import Limits
from kpatch_lab.core.sandbox import try_sandbox
from kpatch_lab.prepare.host_access import guest_settings
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.prepare.trees import Trees
from kpatch_lab.series.model import Series
from kpatch_lab.source.build_logic import logic_changes, logic_of_tree


def wants_sandbox(plan: Plan, applied: Sequence[Series]) -> bool:
    """Unless the user declines it. Raises if it cannot run, or `applied` may not be run."""
    Limits.read()
    if any(part.fetched for other in applied[1:] for part in other.stack):
        # Their kernels run in the guests of the first.
        guest_settings(replace(applied[0], fetched=True), plan)
    if plan.no_sandbox or not is_confining():
        set_confining(False)
        events.note("--no-sandbox: the tree's Makefiles, QEMU and drgn run with all your rights.")
        return False
    require_sandbox()
    return True


def require_sandbox() -> str:
    """Returns its version."""
    try:
        return try_sandbox()
    except LabError as error:
        raise LabError(
            f"Kernels are built and booted in a sandbox. {error}\n"
            "Failing that, if you have read the series or this machine is disposable, add "
            f"--no-sandbox (for pytest, --kernel-no-sandbox), or set {NO_SANDBOX}=1."
        ) from error


def confinement_of(trees: Trees) -> Confinement:
    first = trees.first_found or trees.found
    is_history = trees.found != first
    shipped = [trees.parent] if trees.parent_is_shipped else []
    start = shipped[0] if shipped and not is_history else first.source
    trusted = [trees.found.source, *shipped] if trees.found.is_trusted else []
    trusted += [start] if first.is_trusted else []
    start_scope = strict_start = None
    if not first.is_trusted:
        start_scope = strict_start = digest(first.origin, start.tree)
        if trees.identity:
            start_scope = digest(first.origin, logic_of_tree(trees.store, start))
    parts = commits = [trees.base.commit, trees.patched.commit]
    if trees.identity:
        # A revision keeps the objects only if its build runs the same programs as the last one.
        sources = [] if is_history else [trees.parent, trees.base, *trees.after_each]
        parts = [trees.identity, *sorted(set(logic_changes(trees.store, start, sources)))]
    return Confinement(
        trusted=frozenset(source.tree for source in trusted),
        scope=digest(start_scope or start.tree, *parts),
        start=start,
        start_scope=start_scope,
        starts_at_base=start.tree == trees.base.tree,
        strict_scope=digest(strict_start or start.tree, *commits),
    )
