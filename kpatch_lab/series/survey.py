"""Finds out what the SERIES arguments hold, whether or not it can be applied.

`show` goes no further than this module, so it imports slow libraries only when they are needed.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from kpatch_lab.core.errors import InputError, suggestion
from kpatch_lab.series.directory import MANIFEST_NAME, mail_files, other_patches, patch_files
from kpatch_lab.series.mail import left_out
from kpatch_lab.series.mail.choice import Candidates
from kpatch_lab.series.mail.inbox import Inbox, no_patch
from kpatch_lab.series.mail.message import Mail
from kpatch_lab.series.mail.posting import Posting
from kpatch_lab.series.mail.stacking import gather, stack
from kpatch_lab.series.mail.subject import Subject
from kpatch_lab.series.mail.thread import Thread
from kpatch_lab.series.model import Fetched, Selection, Series
from kpatch_lab.series.patchfile import PatchText
from kpatch_lab.series.quilt import quilt_list, read_quilt_list

if TYPE_CHECKING:
    from kpatch_lab.series.manifest import Manifest


@dataclass(frozen=True)
class Survey:
    posting: Posting | None = None  # the chosen one; none for a series that has no patch yet
    postings: Sequence[Posting] = ()  # as --pick numbers them
    thread: Thread = field(default_factory=lambda: Thread(()))
    directory: Path | None = None
    manifest: "Manifest | None" = None
    commits: Series | None = None  # for a git range
    fetched: bool = False

    @property
    def title(self) -> str:
        if self.manifest and self.manifest.title:
            return self.manifest.title
        return self.directory.name if self.directory else self.posting.title if self.posting else ""


def shipped_names() -> list[str]:
    from kpatch_lab.core.data import SHIPPED_SERIES

    return sorted(path.parent.name for path in SHIPPED_SERIES.glob(f"*/{MANIFEST_NAME}"))


def find_path(name: str, relative_to: Path) -> Path | None:
    if name and os.path.exists(relative_to / name):
        return relative_to / name
    from kpatch_lab.core.data import SHIPPED_SERIES

    return SHIPPED_SERIES / name if name in shipped_names() else None


def not_found(name: str) -> InputError:
    hint = suggestion(name, shipped_names())
    return InputError(f"{name!r} is no file, directory or shipped series.{hint}")


def survey(inputs: Sequence[str], selection: Selection) -> Survey:
    inbox, named, fetched = Inbox(), None, False
    for name in inputs:
        if name == "-":
            inbox.add_file(None)
        elif path := find_path(name, Path()):
            if _is_complete_series(path):
                _refuse_company(name, inputs)
                return _survey_directory(path, selection)
            _add_path(inbox, path)
        else:
            from kpatch_lab.series import gitrange

            if gitrange.is_range(name):
                _refuse_company(name, inputs)
                return _survey_commits(gitrange.read_range(name, selection.tree), selection)
            from kpatch_lab.series import remote

            if not remote.is_remote(name):
                raise not_found(name)
            thread = remote.fetch(name, refresh=selection.refresh)
            inbox.add_mboxrd(thread.mboxrd, thread.origin)
            named, fetched = thread.message_id if len(inputs) == 1 else None, True
    return replace(_survey_mails(inbox, selection, named), fetched=fetched)


def survey_fetched(fetched: Fetched, selection: Selection) -> Survey:
    inbox = Inbox()
    inbox.add_mboxrd(fetched.mboxrd, fetched.origin)
    return replace(_survey_mails(inbox, selection, fetched.message_id), fetched=True)


def _is_complete_series(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix.lower() == ".toml" or bool(quilt_list(path))
    return (path / MANIFEST_NAME).exists() or bool(quilt_list(path) or patch_files(path))


def _refuse_company(name: str, inputs: Sequence[str]) -> None:
    if len(inputs) > 1:
        raise InputError(f"{name} is a complete series, so it cannot be joined with others.")


def _add_path(inbox: Inbox, path: Path) -> None:
    if not path.is_dir():
        inbox.add_file(path)
        return
    files = mail_files(path)
    _note_other_files(path, files)
    if not files:
        raise InputError(f"{path} holds no *.patch file, mail, quilt series or {MANIFEST_NAME}.")
    inbox.add_mail_files(files, path)


def _note_other_files(directory: Path, taken: Sequence[Path], beside: Sequence[Path] = ()) -> None:
    known = {Path(os.path.normpath(path)) for path in taken}.union(taken)
    others = [*other_patches(directory, known), *(path for path in beside if path not in known)]
    names = (os.path.relpath(path, directory) for path in others)
    left_out.note_names(f"These files of {directory} may hold patches, and are left out", names)


def _survey_mails(inbox: Inbox, selection: Selection, named: str | None = None) -> Survey:
    if not inbox.mails:
        raise InputError("No series was given, or its mails are empty.")
    candidates = Candidates(Thread(inbox.mails))
    # A Message-ID picks one of the postings that the files came from.
    if "@" not in (selection.pick or "") and (posting := gather(inbox.mails, candidates.series)):
        left_out.note_unused_files(inbox.mails, posting)
        return replace(_only(posting, selection), thread=candidates.thread)
    has_diff = any(mail.has_diff for mail in inbox.mails)
    if not candidates.postings and not (selection.pick and has_diff):
        raise no_patch(inbox.mails)
    posting = _within_the_tree(candidates.choose(selection, named))
    left_out.note_oddities(posting)
    if not selection.pick:
        left_out.note_unused_mails(inbox.mails, candidates.thread, candidates.postings, posting)
        left_out.note_unused_files(inbox.mails, posting)
    return Survey(posting, candidates.postings, candidates.thread)


def _survey_directory(path: Path, selection: Selection) -> Survey:
    is_manifest = path.suffix.lower() == ".toml" and not path.is_dir()
    directory = (path if path.is_dir() else path.parent).resolve()
    manifest_path = path if is_manifest else directory / MANIFEST_NAME
    manifest = None
    if manifest_path.exists():
        from kpatch_lab.core.data import read_toml
        from kpatch_lab.series.manifest import Manifest

        manifest = read_toml(manifest_path, Manifest)
    inbox = Inbox()
    if listing := quilt_list(directory):
        entries = read_quilt_list(listing)
        for file, level, reverse in entries:
            start = len(inbox.mails)
            inbox.add_file(file, level, reverse=reverse)
            if not any(mail.has_diff or mail.subject.number == 0 for mail in inbox.mails[start:]):
                raise no_patch(inbox.mails[start:])
        if not (manifest or inbox.mails):
            raise InputError(f"{listing} names no patch.")
        found = _only(stack(inbox.mails), selection) if inbox.mails else Survey()
        beside = patch_files(directory) if directory != listing.parent else []
        _note_other_files(listing.parent, [entry.path for entry in entries], beside)
        # Around patches/series lies a source tree, whose Python files are no checks.
        directory = directory if manifest else listing.parent
    else:
        for file in (files := patch_files(directory)):
            inbox.add_file(file)
        if not files:
            inbox.add_mail_files(files := mail_files(directory), directory)
        _note_other_files(directory, files)
        has_patches = any(mail.has_diff or mail.subject.number != 0 for mail in inbox.mails)
        found = _survey_mails(inbox, selection) if has_patches or not manifest else Survey()
    return replace(found, directory=directory, manifest=manifest)


def _survey_commits(series: Series, selection: Selection) -> Survey:
    mails = [
        Mail(
            patch.origin,
            Subject(patch.subject),
            PatchText(message=patch.message, diff=patch.diff),
            sender=(patch.author_name, patch.author_email),
            date=patch.date,
        )
        for patch in series.patches
    ]
    return replace(_only(stack(mails), selection), commits=series)


def _only(posting: Posting, selection: Selection) -> Survey:
    if selection.revision not in (None, posting.version) or selection.pick not in (None, "1"):
        raise InputError(
            f"This input is one series, v{posting.version}: there is no other to pick."
        )
    left_out.note_oddities(posting)
    return Survey(_within_the_tree(posting), [posting])


def _within_the_tree(posting: Posting) -> Posting:
    for number, mail in posting.mails.items():
        if path := mail.text.forbidden_path:
            raise InputError(
                f"{mail.origin}: {mail.patch(number).label} has an invalid path, {path!r}. "
                "A patch may not leave the tree or enter .git."
            )
    return posting
