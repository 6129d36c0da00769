"""Threads and searches of a public-inbox archive, such as lore.kernel.org."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from urllib.parse import quote, unquote, urlencode

from kpatch_lab.series.remote.address import ThreadAddress, default_archive, without_login
from kpatch_lab.series.remote.client import Answer, Client, NotFound, Unavailable
from kpatch_lab.series.remote.copies import Copy, fetch_or_recall
from kpatch_lab.series.remote.fetched import Fetched

_THREAD = "t.mbox.gz"
_MOST_SLASHES = 4


def fetch_thread(address: ThreadAddress, *, refresh: bool = False) -> Fetched:
    """The whole thread around a mail."""

    def download(client: Client, _: Copy | None) -> Copy:
        for message_id, page in _pages(client, address):
            with suppress(NotFound):
                answer = client.request("GET", page + _THREAD)
                # The archive itself may have put a Message-ID with bare slashes together.
                served = unquote(answer.url.removesuffix(f"/{_THREAD}").rpartition("/")[2])
                named = served if served.endswith(f"/{message_id}") else message_id
                return Copy(Fetched(_mails(answer), without_login(page), named))
        raise NotFound(
            f"{without_login(address.archive)} has no mail with the Message-ID "
            f"<{address.message_id}>. A new mail can take some minutes to get there."
        )

    name = without_login(_page(address.archive, address.message_id))
    fetched = fetch_or_recall(name, f"<{address.message_id}>", download, refresh=refresh)
    return replace(fetched, message_id=_anchored(fetched, address.anchor) or fetched.message_id)


def search(query: str, *, refresh: bool = False) -> Fetched:
    """The whole threads in which a mail matches, from the archive that Message-IDs go to."""
    archive = default_archive()
    origin = without_login(f"{archive}/?{urlencode({'q': query})}")

    def download(client: Client, _: Copy | None) -> Copy:
        url = f"{archive}/?{urlencode({'x': 'm', 'q': query})}"
        try:
            return Copy(Fetched(_mails(client.request("POST", url, form={"x": "m"})), origin))
        except NotFound as error:
            raise NotFound(f"{without_login(archive)} has no mail with {query}.") from error

    return fetch_or_recall(origin, query, download, refresh=refresh)


def _page(archive: str, message_id: str) -> str:
    return f"{archive}/{quote(message_id, safe='@')}/"


def _pages(client: Client, address: ThreadAddress) -> Iterator[tuple[str, str]]:
    """Each Message-ID that the address may mean, with a page where it may be."""
    for reading in _readings(address):
        page = _page(reading.archive, reading.message_id)
        short_link = reading.folders in ((), ("r",))
        if not short_link:
            yield reading.message_id, page
        # A short link leads to the mail's page, and so does the site's top, from any list.
        top = _page(reading.site, reading.message_id)
        for link in dict.fromkeys([page, top] if short_link else [top]):
            with suppress(NotFound):
                landing = client.request("HEAD", link).url
                yield reading.message_id, re.split("[?#]", landing)[0].rstrip("/") + "/"


def _readings(address: ThreadAddress) -> Iterator[ThreadAddress]:
    """Link: trailers often leave a Message-ID's slashes bare, so that they look like folders."""
    yield address
    for _ in range(min(len(address.folders), _MOST_SLASHES) if address.from_url else 0):
        longer = f"{unquote(address.folders[-1])}/{address.message_id}"
        address = replace(address, folders=address.folders[:-1], message_id=longer)
        yield address


def _mails(answer: Answer) -> bytes:
    if not answer.content.startswith(b"From "):
        raise Unavailable(answer.url, "the answer is no mbox")
    return answer.content


def _anchored(fetched: Fetched, anchor: str) -> str | None:
    """The mail that a link into a thread's page points at, by the SHA-1 of its Message-ID."""
    if re.fullmatch(r"[mre][0-9a-f]{40}", anchor):
        for found in re.finditer(rb"^Message-ID:\s*<([!-;=?-~]+)>", fetched.mboxrd, re.M | re.I):
            if hashlib.sha1(found[1], usedforsecurity=False).hexdigest() == anchor[1:]:
                return found[1].decode()
    return None
