"""A disk with a volatile write cache, on top of an image that is never changed.

QEMU's own formats cannot do this: what it has written is in the host's page cache, and outlasts it
whether the guest flushed it or not.
"""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kpatch_lab.guest.hardware.disk_images import DiskImage

_CHUNK = 1 << 16
# Where a chunk is. The scratch file has two places for each, so a flush copies nothing.
_FIRST, _SECOND, _IN_IMAGE, _ZEROED = range(4)


class DiskContent:
    """Whoever reads or changes it holds `lock`."""

    def __init__(self, image: DiskImage, scratch: Path, cleanup: ExitStack) -> None:
        self.size = image.size
        self.lock = threading.Lock()
        self.power_cuts = 0
        self.failing_reads: list[range] = []  # of bytes
        self.failing_writes: list[range] = []
        self._image = cleanup.enter_context(image.file.open("rb")).fileno() if image.file else -1
        self._scratch = cleanup.enter_context(tempfile.TemporaryFile(dir=scratch)).fileno()  # noqa: SIM115
        chunks = -(-image.size // _CHUNK)
        self._flushed = bytearray([_IN_IMAGE if image.file else _ZEROED]) * chunks
        self._current = self._flushed.copy()
        self._is_pausing = self._flush_is_pending = False

    @contextmanager
    def while_qemu_pauses(self) -> Iterator[None]:
        """QEMU's last act in pausing is a flush, which would hide one that the guest forgot.

        So a flush counts only once something follows it.
        """
        with self.lock:
            self._is_pausing = True
        try:
            yield
        finally:
            with self.lock:
                self._is_pausing = self._flush_is_pending = False

    def read(self, offset: int, length: int) -> bytes:
        return b"".join(self._read(*piece) for piece in _pieces(offset, length))

    def write(self, offset: int, data: bytes) -> None:
        self._carry_out_flush()
        for chunk, start, length in _pieces(offset, len(data)):
            at = chunk * _CHUNK + start - offset
            self._write(chunk, start, data[at : at + length])

    def zero(self, offset: int, length: int) -> None:
        self._carry_out_flush()
        for chunk, start, count in _pieces(offset, length):
            if count == _CHUNK:
                self._current[chunk] = _ZEROED
            elif self._current[chunk] != _ZEROED:
                self._write(chunk, start, bytes(count))

    def flush(self) -> None:
        self._carry_out_flush()
        self._flush_is_pending = True
        if not self._is_pausing:
            self._carry_out_flush()

    def cut_power(self) -> None:
        self._current[:] = self._flushed
        self.power_cuts += 1

    def _carry_out_flush(self) -> None:
        if self._flush_is_pending:
            self._flushed[:], self._flush_is_pending = self._current, False

    def _read(self, chunk: int, start: int, length: int) -> bytes:
        place, data = self._current[chunk], b""
        if place == _IN_IMAGE:
            data = os.pread(self._image, length, chunk * _CHUNK + start)
        elif place != _ZEROED:
            data = os.pread(self._scratch, length, (2 * chunk + place) * _CHUNK + start)
        return data.ljust(length, b"\0")  # the image may be smaller than the disk

    def _write(self, chunk: int, start: int, data: bytes) -> None:
        spare = _SECOND if self._flushed[chunk] == _FIRST else _FIRST
        if self._current[chunk] != spare and len(data) < _CHUNK:
            old = self._read(chunk, 0, _CHUNK)
            start, data = 0, old[:start] + data + old[start + len(data) :]
        if os.pwrite(self._scratch, data, (2 * chunk + spare) * _CHUNK + start) < len(data):
            raise OSError("the host's disk is full")
        self._current[chunk] = spare


def _pieces(offset: int, length: int) -> Iterator[tuple[int, int, int]]:
    """Each chunk that the bytes lie in, with their start and number there."""
    end = offset + length
    while offset < end:
        chunk, start = divmod(offset, _CHUNK)
        count = min(_CHUNK - start, end - offset)
        yield chunk, start, count
        offset += count
