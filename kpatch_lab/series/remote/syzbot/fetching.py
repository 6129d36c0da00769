"""Downloads a bug's files, each once, and with a pause between requests."""

import re
import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urljoin

from pydantic import ValidationError

from kpatch_lab.core import events
from kpatch_lab.core.cache import Cache, digest
from kpatch_lab.core.errors import InputError, LabError
from kpatch_lab.series.remote.client import Client, NotFound, Unavailable, connected
from kpatch_lab.series.remote.syzbot.address import BugAddress
from kpatch_lab.series.remote.syzbot.bug import SyzbotBug
from kpatch_lab.series.remote.syzbot.listing import (
    ListedBug,
    ListedCrash,
    best_crash,
    credit_in,
    rows_of,
)

PAUSE = 1.0  # seconds; syzbot's own client keeps to that
_KIND = "syzbot"
_LISTING = "bug.json"
_IN_A_MAIL = {
    "C reproducer": "c_reproducer",
    "syz repro": "syz_reproducer",
    "kernel config": "config",
}
_ASSETS = ("kernel image", "vmlinux")
# make and the shell would run these.
_COMMAND_IN_A_CONFIG = re.compile(rb"^CONFIG_\w+=.*(\$\(|\$\{|`)", re.M)


def fetch_bug(
    address: BugAddress,
    refresh: bool = False,
    mail: Path | None = None,
    commit: str = "",
    links: Mapping[str, str] | None = None,
) -> SyzbotBug:
    """A `mail` has the report, and its `commit` and `links` say which crash of the bug is meant.

    The choice of a crash is kept, so that later commands work on the same one.
    """
    cache, links = Cache.open(), links or {}
    key = digest(address.link, commit, *links.values())
    if refresh:
        shutil.rmtree(cache.root / _KIND / key, ignore_errors=True)
    elif cache.find(_KIND, key):
        events.note(f"The cache has {address.link}. --refresh fetches it again.")

    def fill(into: Path) -> None:
        with events.stage("fetch", f"fetch {address.link}"), connected() as client:
            _Download(client, address, into).run(commit, links)

    directory = cache.entry(_KIND, key, fill)
    listed = ListedBug.model_validate_json((directory / _LISTING).read_bytes())
    (crash,), cause = listed.crashes, listed.cause
    events.note(f"The bug's files are in {directory}.")
    return SyzbotBug(
        link=address.link,
        report=mail or directory / "report.txt",
        config=directory / "kernel.config",
        reproducer=next(directory.glob("repro.*"), None),
        commit=crash.commit,
        repository=crash.repository,
        assets={name: url for name, url in crash.assets.items() if address.may_fetch(url)},
        cause=(cause.hash, cause.title) if cause and cause.hash else None,
    )


def fetch_asset(name: str, url: str) -> Path:
    def fill(into: Path) -> None:
        with (
            events.stage("fetch", f"fetch syzbot's {name}, {url}") as stage,
            connected() as client,
        ):
            client.download(url, into / "asset", stage)

    return Cache.open().entry(_KIND, digest(url), fill) / "asset"


class _Download:
    def __init__(self, client: Client, address: BugAddress, into: Path) -> None:
        self._client, self._address, self._into = client, address, into
        self._next_at = 0.0

    def run(self, commit: str, links: Mapping[str, str]) -> None:
        link, listed = self._address.link, self._listing()
        mailed: dict[str, object] = {
            key: links[label] for label, key in _IN_A_MAIL.items() if label in links
        }
        if commit and "config" in mailed and len(mailed) > 1:
            same = [own for own in listed.crashes if own.commit.startswith(commit)]
            mailed["assets"] = {name: links[name] for name in _ASSETS if name in links}
            known = {"commit": same[0].commit, "git": same[0].git} if same else {"commit": commit}
            crash = ListedCrash.model_validate(known | mailed)
        else:
            page = self._page()
            whole = [own for own in listed.crashes if own.commit and own.config and own.report]
            if not whole:
                raise InputError(f"{link} lists no crash with a commit, a config and a report.")
            rows = rows_of(page)
            crash = best_crash([own.with_its_row(rows, link) for own in whole])
            self._write_report(crash, credit_in(page))
        config = self._get(crash.config)
        if found := _COMMAND_IN_A_CONFIG.search(config):
            raise InputError(f"The config of {link} holds a command: {found[0]!r}.")
        (self._into / "kernel.config").write_bytes(config)
        if program := crash.c_reproducer or crash.syz_reproducer:
            name = "repro.c" if crash.c_reproducer else "repro.syz"
            (self._into / name).write_bytes(self._get(program))
        kept = listed.model_copy(update={"crashes": (crash,)})
        (self._into / _LISTING).write_text(kept.model_dump_json(), encoding="utf-8")

    def _listing(self) -> ListedBug:
        link = self._address.link
        try:
            return ListedBug.model_validate_json(self._get(f"{link}&json=1"))
        except NotFound as error:
            raise InputError(f"There is no bug at {link}.") from error
        except ValidationError as error:
            raise LabError(f"{link} is no bug in the format of syzbot's dashboard.") from error

    def _page(self) -> str:
        self._wait()
        try:
            return self._client.page(self._address.link)
        except (NotFound, Unavailable) as error:
            events.note(f"Cannot fetch {error} Only that page lists the kernels that syzbot built.")
            return ""

    def _write_report(self, crash: ListedCrash, credit: str) -> None:
        """In the form of syzbot's mail."""
        address = self._address
        if address.key == "extid":
            credit = credit or f"syzbot+{address.value}@syzkaller.appspotmail.com"
        facts = {
            "HEAD commit": crash.commit,
            "git tree": crash.repository,
            "dashboard link": address.link,
            "userspace arch": "i386" * (crash.architecture in ("386", "i386")),
            "Reported-by": credit,
        }
        heading = "".join(f"{label}: {value}\n" for label, value in facts.items() if value)
        (self._into / "report.txt").write_bytes(f"{heading}\n".encode() + self._get(crash.report))

    def _get(self, link: str) -> bytes:
        url = urljoin(self._address.link, link)
        if not self._address.may_fetch(url):
            raise InputError(
                f"The report links to {url}, which is not syzbot's. It is not fetched."
            )
        self._wait()
        return self._client.request("GET", url).content

    def _wait(self) -> None:
        time.sleep(max(0, self._next_at - time.monotonic()))
        self._next_at = time.monotonic() + PAUSE
