"""Picks the posting that the user means, or lists the candidates. It never guesses."""

from kpatch_lab.core import events
from kpatch_lab.core.errors import InputError
from kpatch_lab.core.text import counted
from kpatch_lab.series.mail.grouping import find_postings
from kpatch_lab.series.mail.left_out import note_names
from kpatch_lab.series.mail.message import Mail
from kpatch_lab.series.mail.miscounts import explain_double
from kpatch_lab.series.mail.posting import Posting, spans
from kpatch_lab.series.mail.revisions import find_series, sent_after
from kpatch_lab.series.mail.stacking import stack
from kpatch_lab.series.mail.thread import Thread
from kpatch_lab.series.model import Selection

_MOST_LISTED = 50


class Candidates:
    def __init__(self, thread: Thread) -> None:
        self.thread = thread
        found = find_postings(thread)
        self.series = find_series(thread, found)
        self._with_diffs: dict[str | None, list[Mail]] = {}
        for mail in thread.mails:
            if mail.has_diff:
                self._with_diffs.setdefault(mail.id, []).append(mail)
        if not self.series:
            # With no series to review, a reply's patch is the point of the thread.
            offers = (mails for mails in self._with_diffs.values() if _offers_a_patch(mails[0]))
            self.series = [[stack(mails)] for mails in offers]
        self.postings = [posting for series in self.series for posting in series]
        placed = set(self.postings)
        for posting in found:
            if placed and posting not in placed and not posting.cover:
                events.note(f'"{posting.title}" has no readable diff, so it is left out.')

    def choose(self, selection: Selection, named: str | None) -> Posting:
        """`named` is the Message-ID by which the thread was fetched."""
        picked = self._pick(selection.pick) if selection.pick else None
        if picked and selection.revision in (None, picked.version):
            return picked
        hinted = picked or (self._around(self.thread.by_id.get(named)) if named else None)
        series = [item for item in self.series if hinted in item] or self.series
        if (wanted := selection.revision) is not None:
            series = [[sent for sent in item if sent.version == wanted] for item in series]
            series = [item for item in series if item]
            if not series:
                raise self._refusal(f"There is no v{wanted} of this series.")
        *earlier, latest = series[0]
        if double := explain_double(latest, self.postings):
            raise InputError(double)
        if len(series) > 1:
            raise self._refusal("The input holds more than one series.")
        self._refuse_doubtful_order(earlier, latest)
        if selection.revision is None:
            self._note_earlier(earlier, latest, hinted)
        if not picked:
            picks = {posting: number for number, posting in enumerate(self.postings, 1)}
            others = (item[-1] for item in self.series if latest not in item)
            names = (f'"{other.title}" (--pick {picks[other]})' for other in others)
            note_names("Other series in the input are left out", names)
        return latest

    def _refuse_doubtful_order(self, earlier: list[Posting], latest: Posting) -> None:
        if earlier and _cannot_be_ordered(earlier[-1], latest):
            raise self._refusal(
                f"The input holds more than one series labelled v{latest.version}, "
                "and nothing tells which is the later."
            )
        for posting in earlier:
            if sent_after(self.thread, posting, latest):
                raise self._refusal(
                    f"A v{posting.version} was sent after v{latest.version}, and may be meant."
                )

    def _note_earlier(
        self, earlier: list[Posting], latest: Posting, hinted: Posting | None
    ) -> None:
        if hinted and hinted is not latest:
            events.note(
                f"The thread has a later posting than the one named, so v{latest.version} is taken "
                f"({describe(latest)}). --pick {self.postings.index(hinted) + 1} takes the other."
            )
        elif not earlier or hinted:
            return
        elif (version := earlier[-1].version) > latest.version and not latest.head.subject.version:
            events.note(
                f"The latest posting has no version, and is taken ({describe(latest)}). "
                f"--revision {version} takes the one before."
            )
        else:
            events.note(f"Of {len(earlier) + 1} postings the latest, v{latest.version}, is taken.")
        titles = {mail.subject.title for mail in latest.mails.values()}
        before = earlier[-1].mails.values() if earlier and latest.complete else ()
        gone = (mail.subject.title for mail in before if not mail.in_patch_file)
        names = (f'"{title}"' for title in gone if title not in titles)
        note_names("Only the posting before it has", names)

    def _pick(self, pick: str) -> Posting:
        if pick.isascii() and pick.isdigit() and len(pick) < 9:
            if not 1 <= int(pick) <= len(self.postings):
                raise self._refusal(f"There is no posting {pick}.")
            return self.postings[int(pick) - 1]
        mail = self.thread.by_id.get(pick.strip().removeprefix("<").removesuffix(">"))
        if mail and mail.has_diff and self.thread.is_reply(mail):
            return self._holding(mail) or stack(self._with_diffs[mail.id])
        if posting := self._around(mail):
            return posting
        raise self._refusal(f"No posting has the Message-ID {pick}, or a reply with it.")

    def _holding(self, mail: Mail | None) -> Posting | None:
        holders = (posting for posting in self.postings if mail in posting.members)
        return min(holders, key=lambda item: (bool(item.rerolls), item.version), default=None)

    def _around(self, mail: Mail | None) -> Posting | None:
        """The posting that a mail belongs to or answers."""
        return (self._holding(mail) or self._holding(self.thread.answered(mail))) if mail else None

    def _refusal(self, problem: str) -> InputError:
        lines = [
            f"\n  {number}. v{posting.version}: {describe(posting)}"
            for number, posting in enumerate(self.postings[:_MOST_LISTED], 1)
        ]
        if len(self.postings) > _MOST_LISTED:
            lines.append(f"\n  and {len(self.postings) - _MOST_LISTED} more")
        advice = " Choose with --pick NUMBER or --pick MESSAGE-ID:" if lines else ""
        return InputError(problem + advice + "".join(lines))


def describe(posting: Posting) -> str:
    first = posting.first
    size = counted(len(posting.mails), "patch", "patches")
    if not posting.complete:
        size += f", lacks {spans(posting.missing)}"
    where = f"<{first.id}>" if first.id else str(first.origin)
    facts = (f'"{posting.title}"', size, first.sender[0] or first.sender[1], first.date, where)
    return ", ".join(filter(None, facts))


def _offers_a_patch(mail: Mail) -> bool:
    reviews_a_patch = mail.subject.labelled and not mail.own_subject
    return not mail.is_cover and not reviews_a_patch


def _cannot_be_ordered(one: Posting, other: Posting) -> bool:
    if one.version != other.version or other.rerolls or not one.mails:
        return False
    return one.time == other.time or not (one.first.id and other.first.id)
