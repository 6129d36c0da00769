"""What a dashboard says of a bug: its JSON, and from its page what that leaves out."""

import html
import re
from urllib.parse import urljoin

from pydantic import BaseModel, ConfigDict, Field

_ASSET = re.compile(r'<a href="([^"]+)">(kernel image|vmlinux)</a>')
# Older dashboards give a page of the commit in the place of the repository.
_COMMIT_PAGE = re.compile(r"/(log/\?id=|commits?/(\?id=)?|\+log/)[0-9a-f]+$")


class _Listed(BaseModel):
    model_config = ConfigDict(frozen=True, populate_by_name=True, defer_build=True)


class ListedCommit(_Listed):
    hash: str = Field(default="", pattern="^[0-9a-f]*$")
    title: str = ""


class ListedCrash(_Listed):
    c_reproducer: str = Field(default="", alias="c-reproducer")
    syz_reproducer: str = Field(default="", alias="syz-reproducer")
    config: str = Field(default="", alias="kernel-config")
    git: str = Field(default="", alias="kernel-source-git")
    commit: str = Field(default="", alias="kernel-source-commit", pattern="^[0-9a-f]*$")
    report: str = Field(default="", alias="crash-report-link")
    architecture: str = ""
    assets: dict[str, str] = {}
    is_stale: bool = False  # its reproducer has stopped working for syzbot

    @property
    def repository(self) -> str:
        return re.sub(r"^git://(?=git\.kernel\.org/)", "https://", _COMMIT_PAGE.sub("", self.git))

    def with_its_row(self, rows: list[str], link: str) -> "ListedCrash":
        """With what the page's table of crashes adds."""
        own = self.report or self.c_reproducer or self.syz_reproducer
        row = next((row for row in rows if own and f'{own}"' in row), "")
        narrow = re.search(r'class="manager">[^<]*-386\b', row)
        return self.model_copy(
            update={
                "assets": {name: urljoin(link, url) for url, name in _ASSET.findall(row)},
                "is_stale": "stale_repro" in row,
                "architecture": "386" if narrow else self.architecture,
            }
        )


class ListedBug(_Listed):
    cause: ListedCommit | None = Field(default=None, alias="cause-commit")
    crashes: tuple[ListedCrash, ...] = ()  # the newest first


def best_crash(crashes: list[ListedCrash]) -> ListedCrash:
    return min(
        crashes,
        key=lambda own: (
            not (own.c_reproducer or own.syz_reproducer),
            own.is_stale,
            not own.c_reproducer,
        ),
    )


def rows_of(page: str) -> list[str]:
    return html.unescape(page).split("<tr")


def credit_in(page: str) -> str:
    found = re.search(r"Reported-by: ([\w.+-]+@[\w.-]+)", html.unescape(page))
    return found[1] if found else ""
