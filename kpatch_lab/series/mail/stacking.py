"""Patches that no counter orders: files that the user lined up form one series, mails one each.

The files may have been gathered from several postings, as distributions keep them.
"""

from collections import defaultdict
from collections.abc import Sequence

from kpatch_lab.series.mail.message import Mail
from kpatch_lab.series.mail.posting import Posting
from kpatch_lab.series.mail.thread import Thread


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
        stands_alone = len(titles[mail.subject.title]) < 2 and not thread.parent(mail)
        lined_up = not mail.id or (mail.own_file and (mail.numbered_file or stands_alone))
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

    repeated = {title for title, sent in titles.items() if len({item[1] for item in sent}) > 1}
    by_name = _named_as_revisions(thread)
    has_revisions = by_name or bool(repeated)
    groups: dict[int, list[Mail]] = defaultdict(list)
    extra = []  # what no revision claims, such as a fix of the user's own, goes with each of them
    for mail in loose:
        version = mail.subject.version or 1
        claimed = (mail.numbered_file or mail.subject.labelled) and (by_name or not mail.own_file)
        if claimed or mail.is_cover or mail.subject.title in repeated:
            groups[version if has_revisions else 0].append(mail)
        else:
            extra.append(mail)
    hosts = defaultdict(list)
    for posting in numbered:
        hosts[posting.version if has_revisions else 0].append(posting)
    earlier: dict[str, Mail] = {}  # files that stay until another version of them comes
    for version in sorted({*groups, *hosts}) or [0]:
        sent = [*groups[version], *(mail for host in hosts[version] for mail in host.members)]
        for mail in sent:
            earlier.pop(mail.subject.title, None)
        mails = [*groups[version], *extra, *earlier.values()]
        if len(hosts[version]) == 1 and mails:
            _extend(hosts[version][0], mails)
        elif mails:
            postings.append(posting := stack(mails))
            posting.version = version or posting.version
        if not by_name:
            own = (mail for mail in groups[version] if mail.own_file and not mail.is_cover)
            earlier |= {mail.subject.title: mail for mail in own}
    return numbered + postings


def _named_as_revisions(thread: Thread) -> bool:
    """Whether `git format-patch -vN` wrote the files, once for each revision of one change."""
    runs = defaultdict(list)
    for mail in thread.mails:
        if mail.numbered_file and mail.has_diff and mail.own_file:
            runs[mail.file_version].append(mail)
    touched = [{path for mail in run for path in mail.text.touched} for run in runs.values()]
    numbers = [sorted(mail.file_number or 0 for mail in run) for run in runs.values()]
    each_from_one = all(run[0] <= 1 and len(set(run)) == len(run) for run in numbers)
    return each_from_one and len(set().union(*touched)) < sum(map(len, touched))


def stack(mails: Sequence[Mail], *, by_counter: bool = False) -> Posting:
    """One posting of these mails, in the order of the input unless `by_counter`."""
    mails = sorted(mails, key=lambda mail: mail.position)
    if by_counter:
        mails.sort(key=lambda mail: mail.subject.number or 0)
    patches = [mail for mail in mails if mail.has_diff and not mail.is_cover]
    cover = next((mail for mail in mails if mail.is_cover), None)
    versions = {mail.subject.version or 1 for mail in patches if mail.subject.labelled}
    return Posting(
        version=max(mail.subject.version or 1 for mail in mails) if len(versions) < 2 else 1,
        total=max(len(patches), 1),
        first=mails[0],
        cover=cover,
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
        both = [*posting.mails.values(), *loose.mails.values()]
        both.sort(key=lambda mail: mail.position)
        lined_up = [next(in_order) if mail.subject.number else mail for mail in both]
        posting.mails, posting.total = dict(enumerate(lined_up, 1)), len(lined_up)


def gather(mails: Sequence[Mail], series: Sequence[Sequence[Posting]]) -> Posting | None:
    """One posting of all the files, unless the `series` that their subjects give are meant."""
    if not all(mail.in_patch_file for mail in mails):
        return None
    mails = [mail for mail in mails if mail.own_file or not mail.subject.is_reply]
    patches = [mail for mail in mails if mail.has_diff and not mail.is_cover]
    files = {mail.origin: mail.file_number for mail in patches}
    postings = [posting for revisions in series for posting in revisions]
    counted = [mail for mail in patches if (mail.subject.total or 1) > 1]
    renumbered = any(mail.file_number not in (None, mail.subject.number) for mail in counted)
    if len(files) < 2 or any(posting.cover and not posting.complete for posting in postings):
        return None
    if len(postings) == 1 and postings[0].complete and len(postings[0].mails) == len(patches):
        one_version = len({mail.subject.version or 1 for mail in patches}) == 1
        if one_version or (counted and not renumbered):
            return None
    versions = defaultdict(set)
    for mail in patches:
        versions[mail.subject.title].add(mail.subject.version or 1)
    if any(len(found) > 1 for found in versions.values()):
        return None
    lined_up = len(set(files.values()) - {None}) == len(files)
    if not lined_up and (
        len(versions) < len(patches) or _share_a_file_number(counted) or len(postings) > len(series)
    ):
        return None
    numbers = {mail.subject.number for mail in counted}
    totals = {mail.subject.total or 1 for mail in counted}
    if len(totals) == 1 and len(counted) > 1 and not renumbered:
        if len(numbers) < max(*totals, len(counted)):
            return None  # one posting, of which a file was lost or is stale
        if len(counted) == len(patches):
            return stack(mails, by_counter=True)
    posting = stack(mails)
    if counted:
        posting.remarks.append(
            f"The subjects do not count up to one series, so all {len(patches)} patches are taken "
            "in the order of their files."
        )
    return posting


def _share_a_file_number(mails: Sequence[Mail]) -> bool:
    """As when `git format-patch` has written twice to one directory."""
    numbers = {mail.origin: mail.file_number for mail in mails if mail.file_number is not None}
    return len(set(numbers.values())) < len(numbers)
