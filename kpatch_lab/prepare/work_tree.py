"""Puts what a series' work tree holds in the place of its patch files."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from kpatch_lab.core import events
from kpatch_lab.core.errors import InputError
from kpatch_lab.series.directory import WORK_TREE_NAME
from kpatch_lab.series.gitrange import read_uncommitted
from kpatch_lab.series.model import Patch, Series
from kpatch_lab.source.worktree import WorkTree, declared_base, required_digest


def with_work_tree(series: Series) -> Series:
    """The series as its work tree has it now, and likewise those that it requires."""
    series = with_required_work_trees(series)
    tree = _work_tree(series)
    if tree is None:
        return series
    if declared_base(series) != tree.state.base.declared:
        raise InputError(
            f"The base in series.toml has changed since {tree.path} was made. To move to it: "
            f"{command('export', series)}, then {command('edit', series, '--reload')}."
        )
    if required_digest(series) != tree.state.required:
        events.note(
            f"The required series have changed since {tree.path} was made. "
            "They are applied as they are now."
        )
    return replace(series, patches=_current_patches(tree, series), tree=tree.path)


def with_required_work_trees(series: Series) -> Series:
    requires = (
        replace(part, patches=_current_patches(tree, part)) if (tree := _work_tree(part)) else part
        for part in series.requires
    )
    return replace(series, requires=tuple(requires))


def command(name: str, series: Series, *options: str) -> str:
    """A command on the series, to be quoted in a message."""
    return f"`{shlex.join(['kpatch-lab', name, str(series.directory), *options])}`"


def both_changed(tree: WorkTree, series: Series) -> InputError:
    return InputError(
        f"The patch files and {tree.path} have both changed since the last edit or export. "
        "Choose one; the other is kept.\n"
        f"  The commits:     {command('export', series, '--force')}\n"
        f"  The patch files: {command('edit', series, '--reload')}"
    )


def _work_tree(series: Series) -> WorkTree | None:
    if series.directory is None:
        return None
    tree = WorkTree.of(series.directory)
    if tree is None and (series.directory / WORK_TREE_NAME / "Makefile").exists():
        events.note(
            f"{series.directory / WORK_TREE_NAME} was not made by `edit`, so it is not used."
        )
    return tree


def _current_patches(tree: WorkTree, series: Series) -> tuple[Patch, ...]:
    head = tree.head()
    commits, edits = tree.commits(head), read_uncommitted(tree.repository, head)
    if tree.files_changed(series):
        if edits or not tree.is_as_recorded(commits):
            raise both_changed(tree, series)
        events.note(
            f"The patch files are newer than {tree.path}, so they are used. "
            f"{command('edit', series, '--reload')} brings it up to date."
        )
        return series.patches
    tree.refuse_conflict_markers([*commits, *edits])
    events.note(f"The series is taken from {tree.path}: {_described(commits, edits)}.")
    return tuple(
        # As for `git am`, a message ends at three dashes.
        replace(patch, number=number, message=re.split("(?m)^---$", patch.message)[0].strip())
        for number, patch in enumerate([*commits, *edits], 1)
    )


def _described(commits: Sequence[Patch], edits: Sequence[Patch]) -> str:
    count = f"{len(commits) or 'no'} commit{'s' * (len(commits) != 1)}"
    return f"{count}, plus uncommitted changes" if edits else count
