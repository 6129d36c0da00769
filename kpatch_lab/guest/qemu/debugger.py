"""Breakpoints in a guest. QEMU has one debug stub, so all who need them share this."""

import struct
import threading
from collections.abc import Callable
from typing import Literal

from kpatch_lab.core.arch import Arch
from kpatch_lab.core.errors import LabError
from kpatch_lab.guest.qemu.gdb_stub import GdbStub
from kpatch_lab.guest.qemu.machine import Machine

_POLL = 0.01


class StoppedCpu:
    def __init__(self, stub: GdbStub, arch: Arch, number: int) -> None:
        self.number = number
        self._stub, self._thread, self._numbers = stub, stub.threads[number], arch.qemu.registers
        self.byte_order: Literal["little", "big"] = "big" if arch.cpu.big_endian else "little"
        self._size = arch.cpu.word_size
        own = self._numbers
        raw = stub.registers(self._thread, {own.pc, own.sp, *own.arguments, own.link or own.pc})
        self._registers = {number: self._value(value) for number, value in raw.items()}

    @property
    def pc(self) -> int:
        return self._registers[self._numbers.pc]

    @property
    def sp(self) -> int:
        return self._registers[self._numbers.sp]

    @property
    def arguments(self) -> list[int]:
        """At a function's first instruction, as is `return_address`."""
        return [self._registers[number] for number in self._numbers.arguments]

    @property
    def return_address(self) -> int:
        link = self._numbers.link
        return self.word(self.sp) if link is None else self._registers[link]

    def read(self, address: int, size: int) -> bytes:
        return self._stub.read(self._thread, address, size)

    def word(self, address: int, size: int = 0) -> int:
        return self._value(self.read(address, size or self._size))

    def jump(self, address: int) -> None:
        self._stub.set_register(
            self._thread, self._numbers.pc, address.to_bytes(self._size, self.byte_order)
        )
        self._registers[self._numbers.pc] = address

    def _value(self, raw: bytes) -> int:
        return int.from_bytes(raw, self.byte_order)


Handler = Callable[[StoppedCpu], None]


class Debugger:
    """Handlers run in a thread of its own. All else is for them, or for a paused machine."""

    def __init__(self, machine: Machine, arch: Arch) -> None:
        self._machine, self._arch = machine, arch
        self._stub = GdbStub(machine.connect_gdb())
        self._handlers: dict[int, list[Handler]] = {}
        self._ended = threading.Event()
        thread = threading.Thread(target=self._serve, daemon=True)
        thread.start()
        machine.at_end(thread.join)
        machine.at_end(self._ended.set)

    def add(self, address: int, handler: Handler) -> None:
        if address not in self._handlers:
            self._stub.break_at(address)
        self._handlers.setdefault(address, []).append(handler)

    def remove(self, handler: Handler) -> None:
        """From all of its addresses."""
        for address, handlers in list(self._handlers.items()):
            handlers[:] = [other for other in handlers if other != handler]
            if not handlers:
                del self._handlers[address]
                self._stub.clear(address)

    def cpus(self) -> list[StoppedCpu]:
        return [StoppedCpu(self._stub, self._arch, n) for n in range(len(self._stub.threads))]

    def let_pass(self, cpu: StoppedCpu) -> None:
        """If it stands at a breakpoint, that does not stop it this time."""
        if cpu.pc in self._handlers:
            self._stub.step_past(self._stub.threads[cpu.number], cpu.pc)

    def _serve(self) -> None:
        machine = self._machine
        try:
            while not self._ended.wait(_POLL):
                with machine.unless_paused() as is_ours:
                    if is_ours:
                        self._handle_a_stop()
        except (LabError, OSError, ValueError, LookupError, struct.error) as error:
            if not self._ended.is_set() and not machine.watch.stopped:
                machine.watch.lab_stopped(f"A breakpoint could not be handled: {error}")

    def _handle_a_stop(self) -> None:
        self._stub.drain()
        # Since QEMU 8.1 the stub tells only of stops that end its own `continue`.
        if self._machine.ask("query-status")["status"] != "debug":
            return
        for cpu in self.cpus():
            address = cpu.pc
            for handler in list(self._handlers.get(address, ())):
                if cpu.pc == address and handler in self._handlers.get(address, ()):
                    handler(cpu)
            self.let_pass(cpu)
        self._machine.ask("cont")


_debuggers: dict[Machine, Debugger] = {}


def debugger_of(machine: Machine, arch: Arch) -> Debugger:
    """The machine must be paused, or not have run yet."""
    if machine not in _debuggers:
        _debuggers[machine] = Debugger(machine, arch)
        machine.at_end(lambda: _debuggers.__delitem__(machine))
    return _debuggers[machine]
