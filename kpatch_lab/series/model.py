"""A series as the later stages see it."""

from dataclasses import dataclass
from pathlib import Path

from kpatch_lab.core.settings import GuestSettings


@dataclass(frozen=True)
class Patch:
    number: int
    subject: str
    message: str
    diff: bytes
    origin: Path
    author_name: str = ""
    author_email: str = ""
    date: str = ""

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
class Series:
    title: str
    patches: tuple[Patch, ...] = ()
    folder: Path | None = None
    base: str | None = None
    arch: tuple[str, ...] = ()
    config: tuple[str, ...] = ()  # CONFIG_X=y lines and absolute paths of fragments
    requires: tuple["Series", ...] = ()  # direct and indirect, in the order of applying
    links: tuple[str, ...] = ()
    guest: GuestSettings = GuestSettings()  # noqa: RUF009 (frozen)
    checks: tuple[Path, ...] = ()

    @property
    def stack(self) -> tuple["Series", ...]:
        """Everything that is applied, from the bottom up."""
        return (*self.requires, self)

    @property
    def fixtures(self) -> tuple[Path, ...]:
        """The files of fixtures that this series and those beneath it export."""
        paths = (series.folder / "fixtures.py" for series in self.stack if series.folder)
        return tuple(path for path in paths if path.is_file())
