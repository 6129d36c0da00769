"""Patchwork's REST API. Version 1.2 is the oldest that finds a patch by its Message-ID."""

from collections.abc import Iterator
from typing import Literal, TypeVar
from urllib.parse import quote, urlencode, urlsplit

from pydantic import BaseModel, TypeAdapter, ValidationError

from kpatch_lab.series.remote.client import Client, Response, Unavailable

MOST_PAGES = 200

T = TypeVar("T")


class Reference(BaseModel):
    id: int


class PatchworkMail(Reference):
    """A patch or a cover letter."""

    msgid: str
    name: str
    mbox: str


class MailInSeries(PatchworkMail):
    series: list[Reference]


class PatchworkSeries(Reference):
    version: int
    total: int
    received_all: bool
    cover_letter: PatchworkMail | None
    patches: list[PatchworkMail]  # by date, which need not be their order


class Patchwork:
    def __init__(self, client: Client, root: str) -> None:
        self._client = client
        self._root = root.rstrip("/")

    def get(self, model: type[T], resource: str, name: int | str) -> T:
        answer = self._client.request("GET", self._url(f"{resource}/{quote(str(name), safe='')}"))
        return _parsed(TypeAdapter(model), answer)

    def listing(self, model: type[T], resource: str, **filters: str) -> Iterator[T]:
        """Every match. A page is fetched only when it is needed."""
        adapter = TypeAdapter(list[model])  # type: ignore[valid-type]
        url = f"{self._url(resource)}?{urlencode(filters)}"
        for _ in range(MOST_PAGES):
            answer = self._client.request("GET", url)
            yield from _parsed(adapter, answer)
            if answer.next_page is None:
                return
            url = self._on_this_server(answer.next_page)
        raise Unavailable(url, f"the list has more than {MOST_PAGES} pages")

    def mbox(self, mail: PatchworkMail) -> bytes:
        """One mail after a "From " line. Its body is not escaped."""
        return self._client.request("GET", self._on_this_server(mail.mbox)).as_mbox()

    def post_check(
        self,
        patch: int,
        token: str,
        *,
        state: Literal["pending", "success", "warning", "fail"],
        context: str,
        description: str = "",
        target_url: str = "",
    ) -> None:
        """Only the newest check of a context counts, so a retry does no harm."""
        fields = {"context": context, "description": description, "target_url": target_url}
        self._client.request(
            "POST",
            self._url(f"patches/{patch}/checks"),
            data={"state": state} | {name: text for name, text in fields.items() if text},
            headers={"Authorization": f"Token {token}"},
        )

    def _url(self, path: str) -> str:
        return f"{self._root}/api/1.2/{path}/"

    def _on_this_server(self, link: str) -> str:
        """Behind a proxy, Patchwork's links can bear a wrong scheme or an inner host name."""
        root = urlsplit(self._root)
        try:
            return urlsplit(link)._replace(scheme=root.scheme, netloc=root.netloc).geturl()
        except ValueError as error:
            raise Unavailable(self._root, f"it gave the broken link {link!r}") from error


def _parsed(adapter: TypeAdapter[T], answer: Response) -> T:
    try:
        return adapter.validate_json(answer.content)
    except ValidationError as error:
        raise Unavailable(answer.url, "the answer does not follow Patchwork's API") from error
