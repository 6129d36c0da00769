"""Tells which postings are revisions of one series."""

from collections import defaultdict, deque
from difflib import SequenceMatcher
from pathlib import Path

from kpatch_lab.series.posting import Posting
from kpatch_lab.series.thread import Thread

_RECENT = 8  # postings compared for each thing in common, which keeps the cost linear


class _Traits:
    def __init__(self, posting: Posting, thread: Thread) -> None:
        self.posting = posting
        head, patches = posting.head, posting.mails.values()
        self.sender = head.address
        self.stable_trees = head.subject.stable_trees
        self.titles = {mail.subject.title.casefold() for mail in patches or [head]}
        self.cover = posting.title.casefold() if posting.cover else None
        self.files = {path for mail in patches for path in mail.text.touched}
        self.change_id = posting.trailers.change_id
        self.answers = thread.answered(head)
        self.members = set(posting.members)
        self.folder = Path(head.origin).parent if head.numbered_file else None

    @property
    def keys(self) -> list[object]:
        marks = [self.cover, self.change_id, self.folder, self.answers, *self.members]
        return [*filter(None, marks), *self.titles, *((self.sender, path) for path in self.files)]


def find_series(thread: Thread, postings: list[Posting]) -> list[list[Posting]]:
    """The postings of each series, the latest last. A series has at least one patch."""
    family = {posting: [posting] for posting in postings}
    recent: dict[object, deque[_Traits]] = defaultdict(lambda: deque(maxlen=_RECENT))
    for posting in postings:
        traits = _Traits(posting, thread)
        keys = traits.keys
        for other in dict.fromkeys(other for key in keys for other in recent[key]):
            small, large = sorted((family[posting], family[other.posting]), key=len)
            if small is not large and _related(other, traits):
                large += small
                family.update(dict.fromkeys(small, large))
        for key in keys:
            recent[key].append(traits)
    distinct = {id(members): members for members in family.values()}.values()
    return [_by_age(members) for members in distinct if any(item.mails for item in members)]


def _related(one: _Traits, other: _Traits) -> bool:
    old, new = sorted((one, other), key=lambda traits: traits.posting.version)
    before, after = old.posting, new.posting
    if old.members & new.members:
        return True
    if old.change_id and new.change_id:
        return old.change_id == new.change_id
    if old.stable_trees != new.stable_trees:
        return False
    same_cover = old.cover is not None and old.cover == new.cover
    shared = len(old.titles & new.titles)
    fewest = min(len(old.titles), len(new.titles))
    if before.version == after.version:
        resent = before.total == after.total and 2 * shared > fewest
        left_rfc = before.head.subject.rfc != after.head.subject.rfc and 2 * shared >= fewest
        return old.sender == new.sender and (same_cover or resent or left_rfc)
    if same_cover or 2 * shared >= fewest or (old.folder and old.folder == new.folder):
        return True
    # Every title has changed, so it takes more to believe the version.
    if old.sender != new.sender or after.time < before.time:
        return False
    if old.files and new.files and not old.files & new.files:
        return False
    same_size = before.total == after.total
    if new.answers in old.members and (same_size or (before.cover and after.cover)):
        return True
    if same_size and before.mails and after.mails and not before.mails.keys() & after.mails.keys():
        return True
    return SequenceMatcher(None, before.title[:200], after.title[:200]).ratio() > 0.8


def _by_age(postings: list[Posting]) -> list[Posting]:
    # Versions often start again when a series stops being an RFC.
    last_rfc = max((item.time for item in postings if item.head.subject.rfc), default=0)

    def age(posting: Posting) -> tuple[bool, int, bool, float, bool]:
        after_rfc = not posting.head.subject.rfc and posting.time > last_rfc > 0
        return after_rfc, posting.version, bool(posting.mails), posting.time, bool(posting.rerolls)

    return sorted(postings, key=age)
