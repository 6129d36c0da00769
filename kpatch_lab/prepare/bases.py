"""The bases that a series may go on, the best first, each with the reason for it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.directory import WORK_TREE_NAME
from kpatch_lab.series.model import Series
from kpatch_lab.source.base import (
    Base,
    cached_versions,
    find_release,
    import_user_tree,
    resolve_commit,
)
from kpatch_lab.source.blobs import commit_with_preimages
from kpatch_lab.source.fetched import clone_with
from kpatch_lab.source.store import GitStore
from kpatch_lab.source.version import Version
from kpatch_lab.source.worktree import WorkTree

# Tried in this order for a series that names no base.
KNOWN_BASES = ("6.12", "7.3")


@dataclass(frozen=True)
class Candidate:
    name: str
    reason: str
    fetch: Callable[[], Base]
    certain: bool = False  # somebody named it, so no other is tried


def candidates(store: GitStore, series: Series, plan: Plan) -> Iterator[Candidate]:
    tree = plan.tree
    if named := plan.base:
        yield _named(store, tree, named, "--base names it")
    elif work := _work_tree(series):
        base = work.state.base
        name, fetch = short(base.user_commit or base.commit), partial(work.base, store)
        yield Candidate(name, "the work tree was made on it", fetch, certain=not base.substitute)
    elif series.tree and series.base:
        yield _named(store, series.tree, series.base, "the commits start there")
    elif named := next((part.base for part in reversed(series.stack) if part.base), None):
        yield _named(store, tree, named, "series.toml names it")
    elif tree:
        yield from _in_repository(store, tree, series)
    else:
        for name in _known_releases(store):
            fetch = partial(find_release, store, name)
            if series.patches:
                yield Candidate(name, "it is the first known base that the series fits", fetch)
            else:
                yield Candidate(name, "no other was named", fetch, certain=True)


def _work_tree(series: Series) -> WorkTree | None:
    """The series' own work tree, once `with_work_tree` has taken it up."""
    if series.directory and series.tree == series.directory / WORK_TREE_NAME:
        return WorkTree.of(series.directory)
    return None


def _named(store: GitStore, tree: Path | None, name: str, reason: str) -> Candidate:
    if (clone := clone_with(store.cache, name)) and not (tree and resolve_commit(tree, name)):
        tree = clone
    fetch = partial(import_user_tree, store, tree) if tree else partial(find_release, store)
    return Candidate(short(name), reason, partial(fetch, name), certain=True)


def _in_repository(store: GitStore, tree: Path, series: Series) -> Iterator[Candidate]:
    stated = series.trailers.base_commit
    if stated and resolve_commit(tree, stated):
        yield _named(store, tree, stated, "its base-commit trailer names it")
    patches = [patch for part in series.stack for patch in part.patches]
    if commit := commit_with_preimages(tree, patches):
        reason = "it has the very files that the diffs' blob ids name"
        yield Candidate(short(commit), reason, partial(import_user_tree, store, tree, commit))
    if commit is None or commit != resolve_commit(tree, "HEAD"):
        fetch = partial(import_user_tree, store, tree, "HEAD")
        yield Candidate("HEAD", "nothing names another, and the series fits it", fetch)


def _known_releases(store: GitStore) -> Iterator[str]:
    yield from KNOWN_BASES
    known = [version for name in KNOWN_BASES if (version := Version.parse(name))]
    for version in cached_versions(store):
        if not any(line.accepts(version) for line in known):
            yield f"v{version}"


def short(name: str) -> str:
    return name[:12] if re.fullmatch(r"[0-9a-f]{40,64}", name) else name
