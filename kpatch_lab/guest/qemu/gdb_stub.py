"""As much of gdb's remote protocol as it takes to stop at an address, look, and go elsewhere."""

import re
import select
import socket
from collections.abc import Iterable
from functools import cached_property

from kpatch_lab.core.errors import LabError

_PACKET = re.compile(rb"\$([^#]*)#..", re.S)
_MOST_BYTES = 2000  # QEMU's packets hold 4096 hexadecimal digits
_TIMEOUT = 60


class GdbStub:
    """Any byte that it sends stops a running guest, so it speaks only to a stopped one."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._socket.settimeout(_TIMEOUT)
        self._received = b""

    def drain(self) -> None:
        """Drop the notices that QEMU sends at each pause. It would block on them in the end."""
        while select.select([self._socket], [], [], 0)[0] and self._socket.recv(1 << 16):
            pass
        self._received = b""

    @cached_property
    def threads(self) -> list[str]:
        """One for each CPU, in their order."""
        self._ask("qXfer:features:read:target.xml:0,1")  # or QEMU would set no single register
        found, answer = [], self._ask("qfThreadInfo")
        while answer.startswith("m"):
            found += answer[1:].split(",")
            answer = self._ask("qsThreadInfo")
        return found

    def break_at(self, address: int) -> None:
        self._command(f"Z1,{address:x},1", "a breakpoint")

    def clear(self, address: int) -> None:
        self._ask(f"z1,{address:x},1")

    def registers(self, thread: str, numbers: Iterable[int]) -> dict[int, bytes]:
        """In the guest's byte order."""
        self._ask(f"Hg{thread}")
        return {number: bytes.fromhex(self._ask(f"p{number:x}")) for number in numbers}

    def set_register(self, thread: str, number: int, value: bytes) -> None:
        self._ask(f"Hg{thread}")
        self._command(f"P{number:x}={value.hex()}", "to set a register")

    def read(self, thread: str, address: int, size: int) -> bytes:
        self._ask(f"Hg{thread}")
        data = b""
        while len(data) < size:
            answer = self._ask(f"m{address + len(data):x},{min(size - len(data), _MOST_BYTES):x}")
            if not answer or answer.startswith("E"):
                raise LabError(f"QEMU cannot read the guest's memory at {address:#x}.")
            data += bytes.fromhex(answer)
        return data

    def step_past(self, thread: str, address: int) -> None:
        """Only that CPU runs while the breakpoint is out, so no other can slip through."""
        self.clear(address)
        self._send(f"vCont;s:{thread}")
        self._next_packet()
        self.break_at(address)

    def _command(self, request: str, what: str) -> None:
        if self._ask(request) != "OK":
            raise LabError(f"QEMU's debug stub refused {what}.")

    def _ask(self, request: str) -> str:
        self._send(request)
        while (answer := self._next_packet()).startswith("T"):  # the notice of a stop
            pass
        return answer

    def _send(self, request: str) -> None:
        self._socket.sendall(f"${request}#{sum(request.encode()) % 256:02x}".encode())

    def _next_packet(self) -> str:
        while not (packet := _PACKET.search(self._received)):
            if not (data := self._socket.recv(1 << 16)):
                raise LabError("QEMU closed its debug stub.")
            self._received += data
        self._received = self._received[packet.end() :]
        return packet[1].decode()
