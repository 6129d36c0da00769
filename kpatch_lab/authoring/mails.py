"""The files that a work tree's commits give, as this revision or as the next."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from urllib.parse import quote

from kpatch_lab.core import events
from kpatch_lab.core.errors import InputError
from kpatch_lab.series.mail import writer
from kpatch_lab.series.mail.writer import Numbering
from kpatch_lab.series.model import Patch, Series, Trailers
from kpatch_lab.source.summary import Summaries, without_summary
from kpatch_lab.source.worktree import WorkTree, content_key

_QUOTED_DIFF = re.compile(r"^(?:diff -.*|--- \S.*\n(?=\+\+\+ ))", re.M)


@dataclass(frozen=True)
class MailFile:
    name: str
    content: bytes


@dataclass(frozen=True)
class MailFiles:
    cover: MailFile | None
    patches: tuple[MailFile, ...]
    previous: str | None = None  # these two as in the work tree's record
    summary: str | None = None

    @property
    def contents(self) -> dict[str, bytes]:
        """By file name, the cover letter first."""
        return {mail.name: mail.content for mail in (self.cover, *self.patches) if mail}


def archive_link(message_id: str) -> str:
    return f"https://lore.kernel.org/r/{quote(message_id, safe='@+=')}"


@dataclass(frozen=True)
class Composer:
    series: Series
    old: MailFiles  # what the series' directory holds
    tree: WorkTree
    commits: Sequence[Patch]
    summaries: Summaries

    def this_revision(self) -> MailFiles:
        """A file whose commit is unchanged stays as it is, but for its counter."""
        old, count = self.old.patches, len(self.commits)
        counted = any(map(writer.has_counter, self.old.contents.values()))
        total = count if (counted or len(old) <= 1) and (count > 1 or self.old.cover) else None
        numbering = Numbering(self.series.revision, total, self.series.prefix)
        unchanged = self._unchanged_files()
        if [unchanged.get(content_key(commit)) for commit in self.commits] == [*old]:
            return MailFiles(self.old.cover, old, self.tree.state.previous, self.tree.state.summary)
        mails = []
        for commit in self.commits:
            mail = unchanged.get(content_key(commit))
            # Without a cover letter, the first patch carries the trailers, and no other may.
            carries = bool(commit.number == 1 and not self.old.cover)
            if mail and self.series.trailers != Trailers() and not self.old.cover:
                mail = mail if carries == (mail == old[0]) else None
            content = mail and writer.renumbered(mail.content, numbering, commit.number)
            trailers = self.series.trailers if carries else Trailers()
            content = content or self._patch(commit, numbering, trailers)
            mails.append(MailFile(self._name(commit), content))
        cover, summary = self._refreshed_cover(numbering)
        return MailFiles(cover, tuple(mails), self.tree.state.previous, summary)

    def with_cover_letter(self) -> MailFiles:
        """This revision, with a cover letter if it has none."""
        if self.old.cover:
            return self.this_revision()
        numbering = Numbering(self.series.revision, len(self.commits), self.series.prefix)
        return self._posting(numbering, "", self.tree.state.previous)

    def next_revision(self, previous: str) -> MailFiles:
        series = self.series
        numbering = Numbering(series.revision + 1, len(self.commits), series.prefix)
        link = series.message_id and f"v{series.revision}: {archive_link(series.message_id)}"
        text = without_summary(writer.without_trailers(series.cover))
        return self._posting(numbering, "\n\n".join(filter(None, (text, link))), previous)

    def _posting(self, numbering: Numbering, text: str, previous: str | None) -> MailFiles:
        """All written anew, with `text` in the cover letter."""
        series, state, first = self.series, self.tree.state, self.commits[0]
        summary = self._summary(previous, numbering.revision - 1)
        name, address = self.tree.repository.identity() or (first.author_name, first.author_email)
        body = "\n\n".join(filter(None, (text, summary)))
        letter = Patch(0, series.title, body, b"", "", name, address)
        trailers = replace(
            series.trailers,
            base_commit=state.base.user_commit,
            prerequisite_patch_ids=state.prerequisites,
        )
        cover = MailFile(writer.COVER_NAME, writer.cover_mail(letter, numbering, trailers))
        patches = tuple(
            MailFile(
                writer.file_name(commit.number, commit.subject),
                self._patch(commit, numbering, Trailers()),
            )
            for commit in self.commits
        )
        events.note(f"Before you send it, give {cover.name} its subject and its text.")
        return MailFiles(cover, patches, previous, summary)

    def _unchanged_files(self) -> dict[str, MailFile]:
        """The files that nobody has touched since they were recorded, by their commit's key."""
        recorded = {
            commit.origin: content_key(commit) for commit in self.tree.commits(self.tree.state.tip)
        }
        return {
            recorded[file.commit]: mail
            for file in self.tree.state.files
            for mail in self.old.patches
            if file.commit in recorded and file.is_of(mail.name, mail.content)
        }

    def _name(self, commit: Patch) -> str:
        for patch, mail in zip(self.series.patches, self.old.patches, strict=True):
            if patch.subject == commit.subject and re.match(rf"{commit.number:04}\D", mail.name):
                return mail.name
        return writer.file_name(commit.number, commit.subject)

    def _patch(self, commit: Patch, numbering: Numbering, trailers: Trailers) -> bytes:
        if quoted := _QUOTED_DIFF.search(commit.message):
            raise InputError(
                f"Nothing was exported: `git am` would take {quoted[0].strip()!r} in the message "
                f"of {commit.label} for the start of its diff. Indent that text."
            )
        diffstat = self.summaries.diffstat(f"{commit.origin}^", str(commit.origin))
        return writer.patch_mail(commit, numbering, diffstat, trailers)

    def _summary(self, previous: str | None, revision: int) -> str:
        start = self.tree.state.start
        parts = [self.summaries.overview(self.commits, start)]
        if previous:
            current = f"{start}..{self.commits[-1].origin}"
            parts.append(self.summaries.range_diff(previous, current, f"v{revision}"))
        return "\n\n".join(parts)

    def _refreshed_cover(self, numbering: Numbering) -> tuple[MailFile | None, str | None]:
        """The cover letter is the user's, except for its counter and what the lab wrote in it."""
        cover, state = self.old.cover, self.tree.state
        if cover is None:
            return None, None
        content = writer.renumbered(cover.content, numbering, 0) or cover.content
        # A work tree that was made after the cover letter has no record of its summary.
        before = self.tree.commits(state.tip)
        for written in (state.summary, before and self.summaries.overview(before, state.start)):
            if written and written.encode() in content:
                previous = state.previous if written == state.summary else None
                summary = self._summary(previous, self.series.revision - 1)
                content = content.replace(written.encode(), summary.encode())
                return MailFile(cover.name, content), summary
        events.note(f"The text of {cover.name} was left as it is, and may be out of date.")
        return MailFile(cover.name, content), None
