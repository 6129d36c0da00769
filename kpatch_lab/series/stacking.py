"""Patches without numbers: files that the user lined up form one series, mails one each."""

from collections import defaultdict
from collections.abc import Sequence

from kpatch_lab.series.mail import Mail
from kpatch_lab.series.posting import Posting
from kpatch_lab.series.thread import Thread


def stack_loose_patches(
    thread: Thread, numbered: list[Posting], single: list[Mail]
) -> list[Posting]:
    """All postings, given the numbered ones and the mails that have no number."""
    loose, postings = [], []
    carried: dict[str | None, list[Mail]] = defaultdict(list)
    titles = defaultdict(set)
    for mail in thread.mails:
        if mail.has_diff and not thread.is_reply(mail):
            titles[mail.subject.title].add((mail.id, mail.subject.version or 1))
    for mail in single:
        resent = mail.id and len(titles[mail.subject.title]) > 1 and not mail.numbered_file
        lined_up = not mail.id or (mail.own_file and not resent)
        if lined_up and mail.id and not mail.numbered_file and thread.parent(mail):
            lined_up = False
        if lined_up and (mail.has_diff or mail.subject.number == 0):
            loose.append(mail)
        elif mail.has_diff:
            carried[mail.id].append(mail)
        elif mail.subject.labelled:
            postings.append(Posting.starting_with(mail))
    for mails in carried.values():
        # Several patches of one mail belong together; differing copies of a mail do not.
        distinct = len({mail.subject.title for mail in mails}) == len(mails)
        one_mail = distinct or len({mail.position for mail in mails}) == 1
        postings += [stack(mails)] if one_mail else map(Posting.starting_with, mails)
    if not loose:
        return numbered + postings

    named = {mail.subject.version or 1 for mail in thread.mails if mail.numbered_file}
    repeated = {title for title, sent in titles.items() if len({item[1] for item in sent}) > 1}
    has_revisions = len(named) > 1 or bool(repeated)
    groups: dict[int, list[Mail]] = defaultdict(list)
    for mail in loose:
        groups[mail.subject.version or 1 if has_revisions else 0].append(mail)
    hosts = defaultdict(list)
    for posting in numbered:
        hosts[posting.version if has_revisions else 0].append(posting)
    # A fix of the user's own, which no revision claims, goes with each of them.
    extra = [
        mail
        for mail in groups.get(1, ())
        if not (mail.numbered_file or mail.subject.labelled or mail.subject.title in repeated)
    ]
    for version in sorted({*groups, *hosts}):
        mails = groups[version] + (extra if version != 1 else [])
        if len(hosts[version]) == 1 and mails:
            _extend(hosts[version][0], mails)
        elif mails and (mails != extra or hosts[version]):
            postings.append(stack(mails))
    return numbered + postings


def stack(mails: Sequence[Mail]) -> Posting:
    """One posting of these mails in the order of the input, whatever their numbers."""
    mails = sorted(mails, key=lambda mail: mail.position)
    patches = [mail for mail in mails if mail.has_diff and not mail.is_cover]
    return Posting(
        version=max(mail.subject.version or 1 for mail in mails),
        total=max(len(patches), 1),
        first=mails[0],
        cover=next((mail for mail in mails if mail.is_cover), None),
        mails=dict(enumerate(patches, 1)),
        time=max(mail.time for mail in mails),
    )


def _extend(posting: Posting, mails: list[Mail]) -> None:
    """The numbered patches keep their order, and the others their places in the input."""
    loose = stack(mails)
    posting.cover = posting.cover or loose.cover
    if not posting.mails:
        posting.mails = loose.mails
    elif posting.complete:
        in_order = iter([posting.mails[number] for number in sorted(posting.mails)])
        both = sorted([*posting.mails.values(), *loose.mails.values()], key=lambda m: m.position)
        lined_up = [next(in_order) if mail.subject.number else mail for mail in both]
        posting.mails, posting.total = dict(enumerate(lined_up, 1)), len(lined_up)
