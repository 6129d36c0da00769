"""How users name a bug, and which hosts may be asked for its files."""

import os
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from kpatch_lab.core.errors import InputError

VARIABLE = "KPATCH_LAB_SYZBOT"
_DEFAULT_DASHBOARD = "https://syzkaller.appspot.com"
_ASSET_STORE = "https://storage.googleapis.com/syzbot-assets/"
_LINK = re.compile(r"(https?://[^/?#\s]+)/bug/?\?(?:\S*&)?(extid|id)=([0-9a-f]+)(?:[&#]\S*)?", re.I)
_ID = re.compile(r"(?:syzbot\+)?([0-9a-f]{20}|[0-9a-f]{40})(?:@\S+)?", re.I)
_LENGTH_OF_AN_EXTID = 20


@dataclass(frozen=True)
class BugAddress:
    dashboard: str
    key: str  # extid, as in mails, or id
    value: str

    @property
    def link(self) -> str:
        return f"{self.dashboard}/bug?{self.key}={self.value}"

    def may_fetch(self, url: str) -> bool:
        """A mail or a page could name any host, such as one inside the user's network."""
        return url.startswith((f"{self.dashboard}/", _ASSET_STORE))


def default_dashboard() -> str:
    parts = urlsplit(os.environ.get(VARIABLE) or _DEFAULT_DASHBOARD)
    if parts.scheme not in ("http", "https") or not parts.netloc:
        raise InputError(f"{VARIABLE} must be an address such as {_DEFAULT_DASHBOARD}.")
    return f"{parts.scheme}://{parts.netloc.lower()}"


def bug_address(text: str) -> BugAddress | None:
    """Of a link, an id, or the address in a Reported-by: line."""
    text = text.strip().strip("<>")
    if link := _LINK.fullmatch(text):
        return BugAddress(*map(str.lower, link.groups()))
    if bare := _ID.fullmatch(text):
        key = "extid" if len(bare[1]) == _LENGTH_OF_AN_EXTID else "id"
        return BugAddress(default_dashboard(), key, bare[1].lower())
    return None
