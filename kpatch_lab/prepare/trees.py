"""The base and the patched tree of a series."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from kpatch_lab.core import events
from kpatch_lab.core.cache import Cache, digest
from kpatch_lab.core.data import SHIPPED_SERIES
from kpatch_lab.core.errors import LabError, SeriesError
from kpatch_lab.core.finding_kind import FindingKind
from kpatch_lab.prepare.bases import Candidate, candidates, short
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.model import Patch, Series
from kpatch_lab.source.apply import apply_patches, has_patches
from kpatch_lab.source.base import Base, BaseTooOld
from kpatch_lab.source.c.changed_code import ChangedCode, changed_code
from kpatch_lab.source.changes import ChangedLines, changed_lines
from kpatch_lab.source.rejects import Rejected
from kpatch_lab.source.store import GitStore, Source


@dataclass(frozen=True)
class Trees:
    store: GitStore
    found: Base
    reason: str  # why it is this base
    substitute: bool  # whether it stands in for a declared base that is unavailable
    parent: Source  # the base with the required series on it
    base: Source  # what the patched tree is compared with: `parent`, or another revision
    patches: tuple[Patch, ...]
    after_each: tuple[Source, ...]
    parent_is_shipped: bool = False  # whether only the lab's own series are required
    identity: str = ""  # the same for each revision of a local series; empty if it has none
    first_found: Base | None = None  # `found`, even after a bisection has put a commit there

    @property
    def line(self) -> str:
        return self.found.version.line

    @property
    def patched(self) -> Source:
        return self.after_each[-1] if self.after_each else self.parent

    @cached_property
    def changed(self) -> ChangedLines:
        return changed_lines(self.store, self.parent, self.after_each)

    @cached_property
    def changed_code(self) -> Sequence[ChangedCode]:
        return changed_code(self.store, self.parent, self.patched)

    def of_prerequisites(self) -> "Trees":
        """As if all of them were one patch, and the series."""
        start, one = self.found.source, self.patches[:1]
        return replace(self, parent=start, base=start, patches=one, after_each=(self.parent,))

    def of_requirement(self, series: Series) -> "Trees | None":
        """The trees of `series`, if it is the last prerequisite."""
        try:
            under = _apply_requirements(self.store, self.found.source, series, series.tree)
            each = tuple(apply_patches(self.store, under, series.patches, merge=True))
        except (SeriesError, LabError):
            return None
        own = replace(self, parent=under, base=under, patches=series.patches, after_each=each)
        return own if own.patched == self.parent else None


class NoBaseFits(SeriesError):
    """The series does not apply. `base` is the first that was tried."""

    def __init__(self, message: str, base: Base, first: SeriesError) -> None:
        super().__init__(
            FindingKind.APPLY, message, patch=first.patch, file=first.file, line=first.line
        )
        self.base = base


class _RequirementRejected(LabError):
    pass


def prepare_trees(cache: Cache, series: Series, plan: Plan) -> Trees:
    """Find the base, and apply the series to it."""
    store = GitStore(cache)
    tried: list[tuple[Candidate, Base | None, Exception]] = []
    for candidate in candidates(store, series, plan):
        base = None
        try:
            base = candidate.fetch()
            trees = _apply(store, base, candidate, series, plan)
        except (SeriesError, _RequirementRejected) as error:
            tried.append((candidate, base, error))
            # On an older base it might apply, but that is not what anybody wants to know.
            if candidate.certain or (isinstance(error, Rejected) and error.already_applied):
                break
        except (LabError, BaseTooOld) as error:
            if candidate.certain or base:
                raise
            tried.append((candidate, None, error))
        else:
            _announce(trees, candidate, series, plan)
            return trees
    raise _no_base_fits(series, tried)


def compared_with(trees: Trees, other: Series, plan: Plan) -> Trees:
    """`trees`, with another revision of the series in the place of the base."""
    repository = plan.tree or other.tree
    parent = _apply_requirements(trees.store, trees.found.source, other, repository)
    try:
        with events.stage("apply", f"apply v{other.revision} of {other.title}, to compare with"):
            applied = apply_patches(
                trees.store, parent, other.patches, merge=True, repository=repository
            )
    except SeriesError as error:
        raise LabError(f"Of the revision to compare with, {error}") from error
    identity = trees.identity and _identity(other, plan)
    identity = identity and digest(trees.identity, identity)
    return replace(trees, base=[parent, *applied][-1], identity=identity)


def _apply(store: GitStore, base: Base, candidate: Candidate, series: Series, plan: Plan) -> Trees:
    repository = plan.tree or series.tree
    parent = _apply_requirements(store, base.source, series, repository)
    after_each: list[Source] = []
    if series.patches:
        with events.stage("apply", f"apply the series to Linux {base.version}"):
            after_each = apply_patches(
                store, parent, series.patches, merge=True, repository=repository
            )
    substitute = bool(series.trailers.base_commit) and not candidate.certain
    shipped = all(
        part.directory and part.directory.parent == SHIPPED_SERIES for part in series.requires
    )
    return Trees(
        store=store,
        found=base,
        reason=candidate.reason,
        substitute=substitute,
        parent=parent,
        base=parent,
        patches=series.patches,
        after_each=tuple(after_each),
        parent_is_shipped=shipped,
        identity=_identity(series, plan),
        first_found=base,
    )


def _identity(series: Series, plan: Plan) -> str:
    if not plan.trusts_series or any(part.fetched for part in series.stack):
        return ""
    if series.directory:
        return digest(str(series.directory.resolve()))
    origin = series.tree or (series.patches[0].origin if series.patches else "")
    return digest(str(origin.resolve() if isinstance(origin, Path) else origin), series.title)


def _apply_requirements(
    store: GitStore, onto: Source, series: Series, repository: Path | None
) -> Source:
    for required in series.requires:
        with events.stage("apply", f"apply {required.title}, which the series requires"):
            try:
                applied = apply_patches(
                    store, onto, required.patches, merge=True, repository=repository
                )
                onto = [onto, *applied][-1]
            except SeriesError as error:
                if not has_patches(store, onto, required.patches):
                    message = f"Of the required series {required.title!r}, {error}"
                    raise _RequirementRejected(message) from error
                events.note(f"The base already has {required.title}, which the series requires.")
    return onto


def _announce(trees: Trees, candidate: Candidate, series: Series, plan: Plan) -> None:
    if trees.substitute:
        events.note(_unavailable(series, plan.tree is not None))
    if not plan.base:
        events.note(f"The base is {_described(candidate, trees.found)}: {candidate.reason}.")


def _described(candidate: Candidate, base: Base) -> str:
    version = f"Linux {base.version}"
    return f"{candidate.name} ({version})" if base.user_commit else version


def _unavailable(series: Series, has_tree: bool) -> str:
    where = "--tree does not have it" if has_tree else "name a repository that has it with --tree"
    commit = short(series.trailers.base_commit or "")
    return f"The series declares the base {commit}, which is unavailable: {where}."


def _no_base_fits(
    series: Series, tried: Sequence[tuple[Candidate, Base | None, Exception]]
) -> Exception:
    last, base, error = tried[-1]
    if all(isinstance(why, BaseTooOld) for *_, why in tried):
        return error
    if last.certain and base:
        message = f"{error}\nThe base was {_described(last, base)}."
    else:
        heading = "The series fits no base that was tried. Name its own with --base or --tree."
        parts = [
            f"On {_described(candidate, base)}, {why}" if base else str(why)
            for candidate, base, why in tried
        ]
        message = "\n\n".join([heading, *parts])
    if series.trailers.base_commit and not last.certain:
        # On its own base it may well apply.
        commit = short(series.trailers.base_commit)
        return LabError(f"The series' own base, {commit}, is unavailable. {message}")
    for _, base, error in tried:
        if base and isinstance(error, SeriesError):
            return NoBaseFits(message, base, error)
    return LabError(message)
