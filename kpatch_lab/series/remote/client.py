"""HTTP with an honest name, timeouts and a few retries."""

import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial
from pathlib import Path
from time import monotonic, sleep
from typing import Any

import httpx

from kpatch_lab import __version__
from kpatch_lab.core import events
from kpatch_lab.core.errors import InputError, LabError
from kpatch_lab.series.remote.address import without_login

TIMEOUT = httpx.Timeout(30, connect=10)
PAUSES = (0.5, 1.5)  # before the second and the third attempt
LONGEST_PAUSE = 20
MOST_REDIRECTS = 5
MOST_BYTES = 256 << 20
MOST_SECONDS = 600
LARGEST_DOWNLOAD = 4 << 30

_HEADERS = {"User-Agent": f"kpatch_lab/{__version__}", "Accept-Encoding": "gzip"}
_WORTH_RETRYING = (429, 500, 502, 503, 504)
_HTML = re.compile(rb"(\xef\xbb\xbf)?\s*<")


class NotFound(InputError):
    """The server answered that it has no such thing."""


class Unavailable(LabError):
    """The server gave no usable answer."""

    def __init__(self, url: str, cause: str, *, pause: float | None = None) -> None:
        super().__init__(f"{without_login(url)}: {cause}.")
        self.pause = pause  # the least wait before another attempt; None if none would help


@dataclass(frozen=True)
class Response:
    url: str  # after redirects
    content: bytes
    next_page: str | None = None

    def as_mbox(self) -> bytes:
        if not self.content.startswith(b"From "):
            raise Unavailable(self.url, "the answer is no mbox")
        return self.content


class Client:
    def __init__(self, http: httpx.Client) -> None:
        self._http = http

    def request(self, method: str, url: str, **fields: Any) -> Response:
        """The unpacked answer. A web page is never one: it is a bot check or a login form."""
        for usual in PAUSES:
            try:
                return self._attempt(method, url, **fields)
            except Unavailable as error:
                if error.pause is None or error.pause > LONGEST_PAUSE:
                    raise
                sleep(max(usual, error.pause))
        return self._attempt(method, url, **fields)

    def _attempt(self, method: str, url: str, **fields: Any) -> Response:
        with self.stream(method, url, **fields) as response:
            content = _read_body(response, url)
        if _HTML.match(content):
            raise Unavailable(url, "the server sent a web page, perhaps a check against bots")
        return Response(str(response.url), content, response.links.get("next", {}).get("url"))

    def page(self, url: str) -> str:
        """For what only a web page has."""
        with self.stream("GET", url) as response:
            return _read_body(response, url).decode(errors="replace")

    def download(self, url: str, path: Path, stage: events.Stage) -> None:
        with self.stream("GET", url) as response, path.open("wb") as file:
            size = int(response.headers.get("Content-Length", 0))
            for block in response.iter_bytes(1 << 20):
                if max(size, file.tell() + len(block)) > LARGEST_DOWNLOAD:
                    raise LabError(f"{url} is larger than {LARGEST_DOWNLOAD >> 30} GiB.")
                file.write(block)
                stage.progress(file.tell() >> 20, size >> 20, "MiB")

    @contextmanager
    def stream(self, method: str, url: str, **fields: Any) -> Iterator[httpx.Response]:
        """One attempt, with its body unread. `fields` are httpx's `data` and `headers`."""
        try:
            request = self._http.build_request(method, url, **fields)
            # Followed here, because httpx would read a redirect's body without a limit.
            for _ in range(MOST_REDIRECTS + 1):
                with closing(self._http.send(request, stream=True)) as response:
                    if response.next_request is None:
                        _check_status(response, url)
                        yield response
                        return
                    request = _redirected(request, response.next_request, url)
            raise Unavailable(url, "too many redirects")
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, UnicodeError) as error:
            raise Unavailable(url, f"not a usable address ({error})") from error
        except httpx.TimeoutException as error:
            raise Unavailable(url, "timed out", pause=0) from error
        except httpx.HTTPError as error:
            cause = str(error).rstrip(".") or "the connection broke"
            raise Unavailable(url, cause, pause=0) from error
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise Unavailable(url, "the answer is cut short or damaged", pause=0) from error


def http_client(**settings: Any) -> httpx.Client:
    try:
        return httpx.Client(headers=_HEADERS, timeout=TIMEOUT, **settings)
    except (ValueError, ImportError, OSError, httpx.InvalidURL) as error:
        raise LabError(f"The proxy or certificate settings cannot be used: {error}") from error


@contextmanager
def connected() -> Iterator[Client]:
    with http_client() as http:
        yield Client(http)


def too_large(url: str) -> InputError:
    return InputError(
        f"{without_login(url)} holds more than {MOST_BYTES >> 20} MiB of mail, which is the "
        "limit. Save only the series as an mbox, and name that file."
    )


def _redirected(request: httpx.Request, onward: httpx.Request, url: str) -> httpx.Request:
    target = without_login(str(onward.url))
    # What is fetched gets built, so it must not arrive with less protection than was asked for.
    if request.url.scheme == "https" and onward.url.scheme != "https":
        raise Unavailable(url, f"redirected to {target}, which is not https")
    # As a GET it would seem to succeed and do nothing.
    if onward.method != request.method:
        raise Unavailable(url, f"it has moved to {target}")
    return onward


def _check_status(response: httpx.Response, url: str) -> None:
    status = response.status_code
    cause = f"the server answered {status} {httpx.codes.get_reason_phrase(status)}".strip()
    if status in (300, 404, 410):  # with 300, public-inbox offers similar Message-IDs
        raise NotFound(f"{without_login(url)}: {cause}.")
    if status in _WORTH_RETRYING:
        pause = _seconds_asked(response.headers.get("Retry-After", ""))
        wish = f" and asks for a pause of {pause:.0f} s" if pause else ""
        raise Unavailable(url, cause + wish, pause=pause)
    if status == 400 and "json" in response.headers.get("Content-Type", ""):
        cause += f": {_read_body(response, url)[:300].decode(errors='replace')}"
    if status not in (200, 201):
        raise Unavailable(url, cause)


def _read_body(response: httpx.Response, url: str) -> bytes:
    """The content, unpacked here because httpx would unpack a chunk to any size."""
    deadline = monotonic() + MOST_SECONDS

    def within_limits(blocks: Iterable[bytes]) -> bytes:
        content = io.BytesIO()
        for block in blocks:
            if monotonic() > deadline:
                raise Unavailable(url, f"not done after {MOST_SECONDS} s")
            if content.tell() + len(block) > MOST_BYTES:
                raise too_large(url)
            content.write(block)
        return content.getvalue()

    data = within_limits(response.iter_raw())
    for _ in ("the transfer's encoding", "the file's own"):
        if data.startswith(b"\x1f"):
            with gzip.open(io.BytesIO(data)) as packed:
                data = within_limits(iter(partial(packed.read, 1 << 20), b""))
    return data


def _seconds_asked(retry_after: str) -> float:
    if re.fullmatch(r"[0-9]{1,12}", retry_after):
        return int(retry_after)
    try:
        return max(0, (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds())
    except (ValueError, TypeError, OverflowError):
        return 0
