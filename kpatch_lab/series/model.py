"""A series as the later stages see it."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kpatch_lab.core.policy import Policy
    from kpatch_lab.core.settings import GuestSettings


def _default_policy() -> "Policy":
    from kpatch_lab.core.policy import Policy

    return Policy()


def _default_guest() -> "GuestSettings":
    # pydantic is slow to import, and `show` needs only the other classes here.
    from kpatch_lab.core.settings import GuestSettings

    return GuestSettings()


@dataclass(frozen=True)
class Patch:
    number: int
    subject: str
    message: str
    diff: bytes
    origin: Path | str  # the file, URL or commit that it came from
    author_name: str = ""
    author_email: str = ""
    date: str = ""
    message_id: str | None = None  # without angle brackets
    notes: str = ""  # what its author wrote below the three dashes

    @property
    def commit(self) -> str | None:
        """In the user's repository, if it came from there."""
        own = isinstance(self.origin, str) and re.fullmatch("[0-9a-f]{40,64}", self.origin)
        return str(self.origin) if own else None

    @property
    def label(self) -> str:
        return f'patch {self.number} ("{self.subject}")'


@dataclass(frozen=True)
class Mutant:
    """A wrong version of a series, and the checks that must notice it."""

    name: str
    patches: tuple[Patch, ...]
    expected_catchers: tuple[str, ...]


@dataclass(frozen=True)
class Trailers:
    """What a posting says of its base and prerequisites."""

    base_commit: str | None = None  # without the prerequisites; it may be shortened
    change_id: str | None = None
    prerequisite_patch_ids: tuple[str, ...] = ()
    prerequisite_message_ids: tuple[str, ...] = ()
    prerequisite_change_ids: tuple[str, ...] = ()  # each as ID:vN


@dataclass(frozen=True)
class Fetched:
    """The mails that a server gave."""

    mboxrd: bytes = field(repr=False)
    origin: str
    message_id: str | None = None  # the mail that the user named, without angle brackets

    @property
    def mail_count(self) -> int:
        return len(re.findall(rb"^From ", self.mboxrd, re.M))


@dataclass(frozen=True)
class Selection:
    """Which posting to take from an input that holds several, and how to get at it."""

    revision: int | None = None
    pick: str | None = None  # a number from the list of candidates, or a Message-ID
    refresh: bool = False
    tree: Path | None = None  # the repository of a git range; by default the current directory's


@dataclass(frozen=True)
class Series:
    title: str
    patches: tuple[Patch, ...] = ()
    directory: Path | None = None
    base: str | None = None
    arch: tuple[str, ...] = ()
    config: tuple[str, ...] = ()  # CONFIG_X=y lines and absolute paths of fragments
    requires: tuple["Series", ...] = ()  # direct and indirect, in the order of applying
    links: tuple[str, ...] = ()
    kunit: tuple[str, ...] = ()  # globs
    kselftest: tuple[str, ...] = ()  # targets
    xfstests: tuple[str, ...] = ()
    blktests: tuple[str, ...] = ()
    ltp: tuple[str, ...] = ()
    defconfig: str | None = None
    profile: str | None = None
    guest: "GuestSettings" = field(default_factory=_default_guest)
    policy: "Policy" = field(default_factory=_default_policy)
    checks: tuple[Path, ...] = ()
    revision: int = 1
    subject: str = ""  # for a reply; the title of a directory may be only its name
    prefix: str = "PATCH"  # that of the subjects, without version and counter
    cover: str = ""  # the cover letter's body
    message_id: str | None = None  # of the cover letter, or else of the first patch
    trailers: Trailers = Trailers()
    tree: Path | None = None  # the repository in which `base` is a commit, for a git range
    fetched: bool = False  # whether it came over the network

    @property
    def stack(self) -> tuple["Series", ...]:
        """Everything that is applied, from the bottom up."""
        return (*self.requires, self)

    @property
    def fixtures(self) -> tuple[Path, ...]:
        """The files of fixtures that this series and its prerequisites export."""
        paths = (series.directory / "fixtures.py" for series in self.stack if series.directory)
        return tuple(path for path in paths if path.is_file())
