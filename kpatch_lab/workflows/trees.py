"""The base and the patched tree of a series."""

from dataclasses import dataclass

from kpatch_lab.core import events
from kpatch_lab.core.cache import Cache
from kpatch_lab.core.errors import LabError, SeriesError
from kpatch_lab.series.model import Patch, Series
from kpatch_lab.source.apply import apply_patches
from kpatch_lab.source.base import Base, find_release, import_user_tree
from kpatch_lab.source.store import GitStore, Source
from kpatch_lab.workflows.options import DEFAULT_BASE, Options


@dataclass(frozen=True)
class Trees:
    store: GitStore
    line: str
    base: Source  # with the required series on it
    patches: tuple[Patch, ...]
    after_each: tuple[Source, ...]

    @property
    def patched(self) -> Source:
        return self.after_each[-1] if self.after_each else self.base


def find_base(cache: Cache, series: Series, options: Options) -> Base:
    store = GitStore(cache)
    declared = options.declared_base(series)
    if declared is None:
        events.note(f"No base was named, so it is {'HEAD' if options.tree else DEFAULT_BASE}.")
    if options.tree:
        return import_user_tree(store, options.tree, declared or "HEAD")
    return find_release(store, declared or DEFAULT_BASE)


def apply_series(cache: Cache, base: Base, series: Series) -> Trees:
    store = GitStore(cache)
    beneath = base.source
    for required in series.requires:
        try:
            with events.stage("apply", f"apply {required.title}, which the series requires"):
                beneath = apply_patches(store, beneath, required.patches)[-1]
        except SeriesError as error:
            raise LabError(f"Of the required series {required.title!r}, {error}") from error
    after_each: list[Source] = []
    if series.patches:
        with events.stage("apply", f"apply the series to Linux {base.version}"):
            after_each = apply_patches(store, beneath, series.patches)
    return Trees(store, base.version.line, beneath, series.patches, tuple(after_each))
