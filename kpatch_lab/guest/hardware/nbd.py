"""Serves one disk to one QEMU, by as little of the NBD protocol as that needs."""

import errno
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from enum import IntEnum
from typing import BinaryIO

from kpatch_lab.guest.hardware.disk_content import DiskContent

_GREETING = b"NBDMAGICIHAVEOPT" + struct.pack(">H", 3)  # fixed newstyle, no padding
_OPTION = struct.Struct(">8xII")
_EXPORT_NAME = 1
_OPTION_REPLY = struct.Struct(">QIII")
_OPTION_REPLY_MAGIC, _UNSUPPORTED = 0x3E889045565A9, 0x80000001
_FEATURES = 1 | 1 << 2 | 1 << 5 | 1 << 6  # flags, flush, trim, write zeroes
_REQUEST = struct.Struct(">6xHQQI")
_REPLY = struct.Struct(">IIQ")
_REPLY_MAGIC = 0x67446698
_LONGEST = 32 << 20


class _Command(IntEnum):
    READ = 0
    WRITE = 1
    DISCONNECT = 2
    FLUSH = 3
    TRIM = 4
    WRITE_ZEROES = 6


def serve(content: DiskContent, on_fault: Callable[[str], None], cleanup: ExitStack) -> int:
    """Until the next power cut, or `cleanup`. Returns the descriptor for QEMU."""
    ours, theirs = map(cleanup.enter_context, socket.socketpair())
    power_cuts = content.power_cuts

    def work() -> None:
        try:
            with suppress(EOFError, ConnectionError), ours.makefile("rb") as stream:
                _negotiate(ours, stream, content.size)
                _transmit(ours, stream, content, power_cuts)
        except OSError as error:  # it must not look like an error of the guest's disk
            on_fault(f"The host cannot keep the guest's disk: {error}")

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    cleanup.callback(thread.join)
    cleanup.callback(ours.shutdown, socket.SHUT_RDWR)
    return theirs.fileno()


def _take(stream: BinaryIO, length: int) -> bytes:
    if length > _LONGEST or len(data := stream.read(length)) < length:
        raise EOFError
    return data


def _negotiate(connection: socket.socket, stream: BinaryIO, size: int) -> None:
    connection.sendall(_GREETING)
    _take(stream, 4)
    while True:
        option, length = _OPTION.unpack(_take(stream, _OPTION.size))
        _take(stream, length)
        if option == _EXPORT_NAME:
            connection.sendall(struct.pack(">QH", size, _FEATURES))
            return
        connection.sendall(_OPTION_REPLY.pack(_OPTION_REPLY_MAGIC, option, _UNSUPPORTED, 0))


def _transmit(
    connection: socket.socket, stream: BinaryIO, content: DiskContent, power_cuts: int
) -> None:
    while True:
        command, cookie, offset, length = _REQUEST.unpack(_take(stream, _REQUEST.size))
        data = _take(stream, length) if command == _Command.WRITE else b""
        with content.lock:
            # The guest must not hear of a request that a disk without power never carried out.
            if command == _Command.DISCONNECT or content.power_cuts != power_cuts:
                return
            error, answer = _carry_out(content, command, range(offset, offset + length), data)
        connection.sendall(_REPLY.pack(_REPLY_MAGIC, error, cookie) + answer)


def _carry_out(content: DiskContent, command: int, span: range, data: bytes) -> tuple[int, bytes]:
    if command == _Command.FLUSH:
        content.flush()
        return 0, b""
    reads = command == _Command.READ
    if span.stop > content.size or (reads and len(span) > _LONGEST):
        return errno.EINVAL, b""
    failing = content.failing_reads if reads else content.failing_writes
    if any(bad.start < span.stop and span.start < bad.stop for bad in failing):
        return errno.EIO, b""
    if reads:
        return 0, content.read(span.start, len(span))
    if command == _Command.WRITE:
        content.write(span.start, data)
    elif command in (_Command.TRIM, _Command.WRITE_ZEROES):
        content.zero(span.start, len(span))
    else:
        return errno.EINVAL, b""
    return 0, b""
