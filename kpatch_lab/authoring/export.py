"""From a work tree's commits back to patch files."""

import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kpatch_lab.authoring.edit import own_series
from kpatch_lab.authoring.mails import Composer, MailFile, MailFiles
from kpatch_lab.authoring.scaffold import manifest_text
from kpatch_lab.core import events
from kpatch_lab.core.cache import Cache, write_atomically
from kpatch_lab.core.data import read_bytes
from kpatch_lab.core.errors import InputError, unwritable
from kpatch_lab.core.scratch import scratch_directory
from kpatch_lab.prepare.work_tree import both_changed, command
from kpatch_lab.series.directory import MANIFEST_NAME, patch_files
from kpatch_lab.series.gitrange import read_uncommitted
from kpatch_lab.series.model import Patch, Series
from kpatch_lab.series.reader import read_series
from kpatch_lab.source.store import GitStore
from kpatch_lab.source.summary import Summaries
from kpatch_lab.source.worktree import RecordedFile, WorkTree, patch_paths


@dataclass(frozen=True)
class ExportPlan:
    cover_letter: bool = False
    reroll: bool = False
    since: str | None = None  # the last commit of the previous revision
    out: Path | None = None
    force: bool = False


def export_series(name: str, plan: ExportPlan) -> list[Path]:
    """The files of the series, the cover letter first."""
    if plan.since and not plan.reroll:
        raise InputError("--since goes with --reroll.")
    with own_series(name) as (series, directory):
        tree = WorkTree.of(directory)
        if tree is None:
            raise InputError(f"{directory} has no work tree. {command('edit', series)} makes one.")
        out = plan.out if plan.out and plan.out.resolve() != directory else None
        head = tree.head()
        commits = _commits(tree, head)
        overruled = not out and tree.files_changed(series)
        if overruled and not plan.force:
            raise _files_changed(tree, series, commits)
        old = _in_directory(series, directory)
        with Summaries.of(GitStore(Cache.open()), tree) as summaries:
            composer = Composer(series, old, tree, commits, summaries)
            if plan.reroll:
                new = composer.next_revision(_previous(tree, commits, plan.since))
            elif plan.cover_letter:
                new = composer.with_cover_letter()
            else:
                new = composer.this_revision()
        _refuse_misreading(new, old, commits)
        if out:
            _write_elsewhere(new, out)
            return [out / file for file in new.contents]
        _refuse_overwriting(new, old, directory)
        if plan.reroll or overruled:
            _set_aside(old, series, directory, f"v{series.revision}" if plan.reroll else "replaced")
        _replace(old, new, directory)
        _record(tree, head, commits, new)
        return [directory / file for file in new.contents]


def _commits(tree: WorkTree, head: str) -> list[Patch]:
    commits = tree.commits(head)
    if not commits:
        raise InputError(f"{tree.path} has no commit to export. Only commits become patches.")
    tree.refuse_conflict_markers(commits)
    if read_uncommitted(tree.repository, head):
        events.note(f"{tree.path} has uncommitted changes. They stay there, and are not exported.")
    return commits


def _files_changed(tree: WorkTree, series: Series, commits: Sequence[Patch]) -> InputError:
    if not tree.is_as_recorded(commits):
        return both_changed(tree, series)
    return InputError(
        f"The patch files are newer than {tree.path}. {command('edit', series, '--reload')} "
        "loads them; --force sets them aside and exports all the same."
    )


def _in_directory(series: Series, directory: Path) -> MailFiles:
    paths = patch_paths(series) or []
    covers = [path for path in patch_files(directory) if path not in paths]
    cover = MailFile(covers[0].name, read_bytes(covers[0])) if covers else None
    return MailFiles(cover, tuple(MailFile(path.name, read_bytes(path)) for path in paths))


def _previous(tree: WorkTree, commits: Sequence[Patch], since: str | None) -> str:
    tip = tree.repository.commit(since) if since else tree.state.tip
    if not tree.commits(tip):
        raise InputError("There is no previous revision yet. Export the first without --reroll.")
    if not since and tree.is_as_recorded(commits):
        events.note(
            "The commits are the same as the patch files, so the range-diff shows no change. "
            "--since names an earlier state, such as the tag saved/1."
        )
    return f"{tree.state.start}..{tip}"


def _refuse_misreading(new: MailFiles, old: MailFiles, commits: Sequence[Patch]) -> None:
    """Text in a message can pass for the start of a diff, or of another mail."""
    with scratch_directory() as scratch:
        _write(new.contents, scratch)
        try:
            found = read_series([str(scratch)]).patches
        except InputError as error:
            said = str(error).replace(f"{scratch}/", "")
            raise InputError(f"Nothing was exported: it would not read back. {said}") from error
    already_there = {mail.content for mail in old.patches}
    for commit, patch in itertools.zip_longest(commits, found):
        if not (commit and patch) or _changes(commit) != _changes(patch):
            culprit = commit or commits[-1]
            if new.patches[culprit.number - 1].content not in already_there:
                raise InputError(
                    f"Nothing was exported: {culprit.label} would not read back as it is. "
                    "If its message quotes a mail, indent that."
                )


def _changes(patch: Patch) -> list[bytes]:
    lines = patch.diff.split(b"\n")
    return [line for line in lines if line[:1] in (b"+", b"-") and line != b"-- "]


def _write_elsewhere(new: MailFiles, out: Path) -> None:
    held = {path.name: path.read_bytes() for path in out.glob("*.patch")}
    if held.items() - new.contents.items():
        raise InputError(f"{out} holds other patch files. Name an empty or a new directory.")
    _write(new.contents, out)


def _refuse_overwriting(new: MailFiles, old: MailFiles, directory: Path) -> None:
    for name in new.contents.keys() - old.contents.keys():
        if os.path.lexists(directory / name):
            raise InputError(f"{directory / name} is in the way, and is no part of the series.")


def _set_aside(old: MailFiles, series: Series, directory: Path, name: str) -> None:
    """Keep the files as a series of their own, which `run --against` can take."""
    names = itertools.chain([name], (f"{name}.{number}" for number in itertools.count(2)))
    aside = directory / next(name for name in names if not os.path.lexists(directory / name))
    _write(old.contents, aside)
    (aside / MANIFEST_NAME).write_text(manifest_text(series, aside), encoding="utf-8")
    events.note(f"The patch files as they were are kept in {aside}.")


def _replace(old: MailFiles, new: MailFiles, directory: Path) -> None:
    before, after = old.contents, new.contents
    changed = {name: content for name, content in after.items() if before.get(name) != content}
    gone = before.keys() - after.keys()
    _write(changed, directory)
    for name in gone:
        (directory / name).unlink()
    same = len(after) - len(changed)
    events.note(f"Files written: {len(changed)}, unchanged: {same}, removed: {len(gone)}.")


def _write(contents: Mapping[str, bytes], directory: Path) -> None:
    try:
        for name, content in contents.items():
            write_atomically(directory / name, content)
    except OSError as error:
        raise unwritable(directory, error) from error


def _record(tree: WorkTree, head: str, commits: Sequence[Patch], new: MailFiles) -> None:
    files = tuple(
        RecordedFile.of(mail.name, mail.content, str(commit.origin))
        for mail, commit in zip(new.patches, commits, strict=True)
    )
    fields = {"tip": head, "files": files, "previous": new.previous, "summary": new.summary}
    replace(tree, state=tree.state.model_copy(update=fields)).save()
