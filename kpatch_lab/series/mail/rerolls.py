"""A partial reroll: the author answers one patch of a series with a new version of it."""

from dataclasses import replace

from kpatch_lab.series.mail.message import Mail
from kpatch_lab.series.mail.posting import Posting
from kpatch_lab.series.mail.thread import Thread


def follow_rerolls(thread: Thread, postings: list[Posting]) -> list[Posting]:
    """Each reroll becomes a posting that has the other patches of the one that it amends."""
    # A reply to another patch of the same version shows that all of it was sent.
    discussed: dict[object, set[int | None]] = {}
    for mail in filter(thread.is_reply, thread.mails):
        label = (mail.subject.version, mail.subject.total)
        discussed.setdefault(label, set()).add(mail.subject.number)
    for posting in postings:
        label = (posting.first.subject.version, posting.total)
        discussed.get(label, set()).difference_update(posting.mails)

    place = {mail: (item, number) for item in postings for number, mail in item.mails.items()}
    newest: dict[Posting, Posting] = {}
    result = dict.fromkeys(postings)
    for posting in sorted(postings, key=lambda posting: posting.version):
        if posting.cover or len(posting.mails) != 1:
            continue
        (mail,) = posting.mails.values()
        old = thread.answered(mail)
        if old is None or old not in place:
            continue
        original, number = place[old]
        if original is posting or not _replaces(mail, old, original, number):
            continue
        was_sent_whole = mail.subject.total and discussed.get((posting.version, posting.total))
        if posting.version > original.version and was_sent_whole:
            continue
        before = newest.get(original, original)
        newest[original] = replace(
            before,
            version=max(before.version, posting.version),
            first=mail,
            mails=before.mails | {number: mail},
            rerolls=original,
            time=max(before.time, mail.time),
        )
        place[mail] = (original, number)
        del result[posting]
        if before.rerolls and before.version == newest[original].version:
            del result[before]
        result[newest[original]] = None
    return list(result)


def _replaces(mail: Mail, old: Mail, original: Posting, number: int) -> bool:
    subject = mail.subject
    if original.total < 2 or mail.address != old.address:
        return False
    if subject.version is not None and subject.version < original.version:
        return False
    if subject.total in (None, 1):
        return subject.title == old.subject.title
    return (subject.number, subject.total) == (number, original.total)
