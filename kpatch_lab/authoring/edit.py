"""From a series' patch files to a work tree that has them as commits."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from kpatch_lab.core import events
from kpatch_lab.core.cache import Cache, digest
from kpatch_lab.core.data import SHIPPED_SERIES
from kpatch_lab.core.errors import InputError
from kpatch_lab.core.locks import locked
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.prepare.trees import Trees, prepare_trees
from kpatch_lab.prepare.work_tree import command, with_required_work_trees
from kpatch_lab.series.directory import WORK_TREE_NAME
from kpatch_lab.series.gitrange import MOST_COMMITS, read_uncommitted
from kpatch_lab.series.mail.writer import with_notes
from kpatch_lab.series.model import Series
from kpatch_lab.series.reader import read_series
from kpatch_lab.source.apply import apply_patches
from kpatch_lab.source.checkout import WorkTreeCheckout, seeing_new_files
from kpatch_lab.source.worktree import (
    BRANCH,
    RecordedBase,
    RecordedFile,
    WorkTree,
    WorkTreeState,
    declared_base,
    patch_paths,
    required_digest,
)

_PARTIAL = f".{WORK_TREE_NAME}.partial"


@contextmanager
def own_series(name: str) -> Iterator[tuple[Series, Path]]:
    """The series in a directory that is writable, with other edits and exports held off."""
    series = read_series([name])
    directory = series.directory
    in_a_wheel = SHIPPED_SERIES.parent.name == "_data"
    installed = in_a_wheel and directory == SHIPPED_SERIES / Path(name).name
    if directory is None or installed or patch_paths(series) is None:
        tidy = "no directory with one *.patch file for each patch of one revision"
        what = "part of the installed package" if installed else tidy
        raise InputError(
            f"{name} is {what}. Make a series of your own from it: "
            f"`kpatch-lab new NAME --from {name}`."
        )
    if not os.access(directory, os.W_OK):
        raise InputError(
            f"Cannot write to {directory}. Copy it: `kpatch-lab new NAME --from {name}`."
        )
    lock = Cache.open().root / "locks" / f"series-{digest(str(directory))}"
    with locked(lock, str(directory)):
        yield read_series([name]), directory


def edit_series(name: str, plan: Plan, *, reload: bool = False) -> Path:
    """The series' work tree. One that exists is changed only by `reload`, which loses nothing."""
    with own_series(name) as (series, directory):
        tree = WorkTree.of(directory)
        if tree is None:
            _create(series, directory, plan)
        elif reload:
            _reload(series, tree, plan)
        elif plan.base:
            raise InputError(
                f"{tree.path} exists. To move it to another base: {command('export', series)}, "
                "then add --reload to this command."
            )
        elif tree.files_changed(series):
            events.note(
                "The patch files have changed since the last edit or export. "
                f"{command('edit', series, '--reload')} loads them."
            )
        else:
            events.note("The work tree exists, and was left as it is.")
        return directory / WORK_TREE_NAME


def _create(series: Series, directory: Path, plan: Plan) -> None:
    path, partial = directory / WORK_TREE_NAME, directory / _PARTIAL
    if os.path.lexists(path):
        raise InputError(f"{path} exists, but was not made by `edit`. Move it aside.")
    shutil.rmtree(partial, ignore_errors=True)
    series = with_required_work_trees(series)
    trees = prepare_trees(Cache.open(), series, plan)
    try:
        checkout = WorkTreeCheckout(trees.store, partial)
        checkout.create()
        WorkTree(partial, _load(checkout, series, trees)).save()
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _reload(series: Series, tree: WorkTree, plan: Plan) -> None:
    head, git = tree.head(), tree.repository
    if read_uncommitted(git, head):
        raise InputError(f"{tree.path} has uncommitted changes. Commit them, or `git stash -u`.")
    series = with_required_work_trees(series)
    if declared_base(series) == tree.state.base.declared and not plan.tree:
        series = replace(series, tree=tree.path)
    trees = prepare_trees(Cache.open(), series, plan)
    branch = git.ask("rev-parse", "--verify", f"refs/heads/{BRANCH}") or head
    for commit in dict.fromkeys((head, branch)):
        if commit != tree.state.tip:
            kept = f"unexported/{commit[:12]}"
            git.git("update-ref", f"refs/tags/{kept}", commit)
            events.note(f"The commits that were not exported are kept under the tag {kept}.")
    state = _load(WorkTreeCheckout(trees.store, tree.path), series, trees)
    kept_fields = tree.state.model_dump(include={"previous", "summary"})
    WorkTree(tree.path, state.model_copy(update=kept_fields)).save()


def _load(checkout: WorkTreeCheckout, series: Series, trees: Trees) -> WorkTreeState:
    store, found, paths = trees.store, trees.found, patch_paths(series) or []
    if len(paths) > MOST_COMMITS:
        raise InputError(f"A work tree takes up to {MOST_COMMITS} patches, not {len(paths)}.")
    with events.stage("source", f"check out Linux {found.version} with the series"):
        start, after_each = seeing_new_files(store, trees.parent), trees.after_each
        if start != trees.parent:
            after_each = (*apply_patches(store, start, series.patches, merge=True),)
        checkout.copy(found.source, [start, *after_each][-1])
        # An export brings the notes back from the commit messages.
        patches = [replace(patch, message=with_notes(patch)) for patch in series.patches]
        commits = checkout.commit(start, patches, after_each)
        tip = [start.commit, *commits][-1]
        checkout.switch(start, tip)
    return WorkTreeState(
        base=RecordedBase(
            commit=found.source.commit,
            origin=found.origin,
            user_commit=found.user_commit,
            declared=declared_base(series),
            substitute=trees.substitute,
        ),
        required=required_digest(series),
        prerequisites=_prerequisites(trees),
        start=start.commit,
        tip=tip,
        files=tuple(
            RecordedFile.of(path.name, path.read_bytes(), commit)
            for path, commit in zip(paths, commits, strict=True)
        ),
    )


def _prerequisites(trees: Trees) -> tuple[str, ...]:
    """The patch ids of what lies between the base and the series."""
    between = f"{trees.found.source.commit}..{trees.parent.commit}"
    log = trees.store.git("log", "--reverse", "--patch", "--format=commit %H", between)
    listed = trees.store.git("patch-id", "--stable", stdin=os.fsencode(log + "\n"))
    return tuple(line.split()[0] for line in listed.splitlines())
