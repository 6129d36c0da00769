"""Reads an answer as it arrives, within limits of size and time."""

import gzip
import io
import time
from collections.abc import Iterator
from typing import Any

MOST_BYTES = 256 << 20
MOST_SECONDS = 600


class TooLarge(Exception):
    pass


class TooSlow(Exception):
    pass


class _Arriving(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = b""
        self._size = 0
        self._deadline = time.monotonic() + MOST_SECONDS

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if time.monotonic() > self._deadline:
            raise TooSlow
        self._rest = self._rest or next(self._chunks, b"")
        piece, self._rest = self._rest[: len(buffer)], self._rest[len(buffer) :]
        self._size += len(piece)
        if self._size > MOST_BYTES:
            raise TooLarge
        buffer[: len(piece)] = piece
        return len(piece)


def read_body(chunks: Iterator[bytes]) -> bytes:
    """The content, unpacked here because httpx would unpack a chunk to any size."""
    stream: io.BufferedReader | gzip.GzipFile = io.BufferedReader(_Arriving(chunks), 1 << 16)
    for _ in ("the transfer's encoding", "the file's own"):
        if stream.peek(1).startswith(b"\x1f"):
            stream = gzip.GzipFile(fileobj=stream, mode="rb")
    content = io.BytesIO()
    while block := stream.read(1 << 20):
        if content.tell() + len(block) > MOST_BYTES:
            raise TooLarge
        content.write(block)
    return content.getvalue()
