"""One sending of a series: a cover letter and patches, perhaps not all of them."""

import re
from dataclasses import dataclass, field

from kpatch_lab.series.mail.message import Mail
from kpatch_lab.series.mail.mime import plain_spaces
from kpatch_lab.series.model import Patch, Trailers

DAY = 24 * 3600
CLOCK_SLACK = 600


@dataclass(eq=False)
class Posting:
    version: int
    total: int
    first: Mail  # the earliest; for a patch that came without its diff, the only trace
    cover: Mail | None = None
    mails: dict[int, Mail] = field(default_factory=dict)  # the patches, by number
    rerolls: "Posting | None" = None  # the posting whose other patches this one takes over
    time: float = 0  # of its latest mail
    remarks: list[str] = field(default_factory=list)  # for the user, if it is taken

    @classmethod
    def starting_with(cls, mail: Mail) -> "Posting":
        subject = mail.subject
        version = 1 if subject.version is None else subject.version
        posting = cls(version, subject.total or 1, mail)
        posting.add(mail)
        return posting

    def add(self, mail: Mail) -> None:
        if mail.subject.number == 0:
            self.cover = mail
        elif mail.has_diff:
            self.mails[mail.subject.number or 1] = mail
        self.time = max(self.time, mail.time)

    def has_room_for(self, mail: Mail) -> bool:
        number = mail.subject.number
        return number not in self.mails if number else self.cover is None

    @property
    def members(self) -> list[Mail]:
        """The cover letter, then the patches in order."""
        patches = [self.mails[number] for number in sorted(self.mails)]
        return [self.cover, *patches] if self.cover else patches or [self.first]

    @property
    def head(self) -> Mail:
        return self.cover or (self.mails[min(self.mails)] if self.mails else self.first)

    @property
    def title(self) -> str:
        """That of the cover letter, unless it still has git's placeholder."""
        titles = (mail.subject.title for mail in self.members)
        own = next((text for text in titles if text.strip("* ") != "SUBJECT HERE"), "")
        return own or "(no subject)"

    @property
    def prefix(self) -> str:
        """As in "RFC PATCH net". Patches from several postings have none in common."""
        words = {mail.subject.words for mail in ([self.cover] if self.cover else self.members)}
        return words.pop() if len(words) == 1 else "PATCH"

    @property
    def missing(self) -> list[int]:
        last = max([self.total, *self.mails])
        return [number for number in range(1, last + 1) if number not in self.mails]

    @property
    def complete(self) -> bool:
        return len(self.mails) == max([self.total, *self.mails])

    @property
    def patches(self) -> tuple[Patch, ...]:
        return tuple(self.mails[number].patch(number) for number in sorted(self.mails))

    @property
    def trailers(self) -> Trailers:
        """git and b4 put them in the cover letter, or else in the first patch."""
        texts = [plain_spaces(f"{mail.text.notes}\n{mail.text.message}") for mail in self.members]

        def values(name: str, shape: str) -> tuple[str, ...]:
            pattern = re.compile(rf"^{name}:[ \t]*{shape}[ \t]*$", re.M | re.I)
            found = (pattern.findall(text) for text in texts)
            return tuple(dict.fromkeys(next(filter(None, found), ())))

        base = values("base-commit", r"([0-9a-f]{7,64})(?: \(.*\))?")
        # Gerrit's Change-Id belongs to one commit, not to a series.
        change = values("change-id", r"(?!(?-i:I)[0-9a-f]{40})(\S+)")
        return Trailers(
            base_commit=base[0].lower() if base else None,
            change_id=change[0] if change else None,
            prerequisite_patch_ids=values("prerequisite-patch-id", r"([0-9a-f]{40,64})"),
            prerequisite_message_ids=values("prerequisite-message-id", r"<?([^<>\s]+)>?"),
            prerequisite_change_ids=values("prerequisite-change-id", r"(\S+)"),
        )


def spans(numbers: list[int]) -> str:
    """As in "1, 4-9"."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    return ", ".join(
        f"{run[0]}-{run[-1]}" if len(run) > 10 else ", ".join(map(str, run)) for run in runs
    )
