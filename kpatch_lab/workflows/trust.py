"""Whose code may run on the host, and what it may write."""

from collections.abc import Iterable

from kpatch_lab.build.confinement import Confinement
from kpatch_lab.core import events
from kpatch_lab.core.cache import digest
from kpatch_lab.core.errors import LabError
from kpatch_lab.core.sandbox import try_sandbox
from kpatch_lab.series.model import Series
from kpatch_lab.workflows.options import Options
from kpatch_lab.workflows.trees import Trees


def wants_sandbox(options: Options, applied: Iterable[Series]) -> bool:
    """Under `gate`, and for whatever was fetched. Raises if it is wanted and cannot run."""
    if not (options.gated or any(part.fetched for series in applied for part in series.stack)):
        return False
    if options.no_sandbox:
        events.note("--no-sandbox: the series' Makefiles and scripts run with all your rights.")
        return False
    require_sandbox()
    return True


def require_sandbox() -> None:
    try:
        try_sandbox()
    except LabError as error:
        raise LabError(
            f"The series' Makefiles would run on this host, so they need a sandbox. {error}\n"
            "If you have read the series, or this machine is disposable, add --no-sandbox."
        ) from error


def confinement_of(trees: Trees) -> Confinement:
    trusted = [trees.found.source, *([trees.beneath] if trees.beneath_is_shipped else [])]
    scope = digest(trees.base.commit, trees.patched.commit)
    return Confinement(frozenset(source.tree for source in trusted), scope)
