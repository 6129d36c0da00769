"""One QEMU process: pexpect owns it and its console, QMP stops, saves and restores it."""

import os
import re
import shutil
import signal
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import pexpect

from kpatch_lab.core.confined import confine, is_confining
from kpatch_lab.core.errors import LabError, StopReason
from kpatch_lab.core.process import dies_with_parent
from kpatch_lab.core.scratch import socket_directory
from kpatch_lab.guest.qemu.command import SOCKETS, QemuCommand, socket_arguments
from kpatch_lab.guest.qemu.qmp import Qmp
from kpatch_lab.guest.watch import Watch

PAGE = 4096

_TIMEOUT = 60
_BYTE = re.compile(r" 0x([0-9a-f]{2})\b")
_RAM = re.compile(r"([0-9a-f]{16})-([0-9a-f]{16}) \(prio -?\d+, ram\)")
_HOST_ADDRESS = re.compile(r"\) is 0x([0-9a-f]+)")
_KILLED = 128  # bubblewrap adds the signal that killed its command


class _Spawn(pexpect.spawn):  # type: ignore[type-arg]
    """pexpect itself lets a child inherit no descriptor."""

    def __init__(self, argv: list[str], descriptors: Sequence[int]) -> None:
        self._descriptors, tie = descriptors, dies_with_parent()

        def prepare() -> None:
            tie()
            for descriptor in descriptors:
                os.set_inheritable(descriptor, True)

        super().__init__(argv[0], argv[1:], timeout=None, use_poll=True, preexec_fn=prepare)

    def _spawnpty(self, args: Any, **options: Any) -> Any:
        return super()._spawnpty(args, pass_fds=self._descriptors, **options)  # type: ignore[misc]


class Machine:
    def __init__(
        self, command: QemuCommand, cleanup: ExitStack, watch: Watch | None = None
    ) -> None:
        """Start QEMU with its CPUs stopped. `cleanup` ends it."""
        self.watch = watch or Watch()
        self._removed: set[str] = set()
        self.sockets: dict[str, socket.socket] = {}
        self._migration = ""
        self._steering, self._is_paused = threading.Lock(), False
        self._confined = is_confining()
        self._cleanup = cleanup
        self._qmp = Qmp()
        cleanup.callback(self._qmp.close)
        # The sockets lose their names once connected, so a killed lab leaves none behind.
        with socket_directory() as directory:
            command = command.extended(socket_arguments(directory), [directory])
            self._spawn(confine(command.argv, command.sandbox), command.descriptors, cleanup)
            for name in SOCKETS:
                self.sockets[name] = cleanup.enter_context(self._connect(f"{directory}/{name}"))
        # QEMU's own, and not that of the sandbox around it.
        peer = self.sockets["qmp"].getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4)
        self.pid: int = struct.unpack("i", peer)[0]
        with self._reporting():
            self._qmp.connect(self.sockets["qmp"].dup(), self._on_event)

    def execute(self, command: str, arguments: Mapping[str, object] | None = None) -> Any:
        with self._reporting():
            return self._qmp.execute(command, arguments)

    def ask(self, command: str, arguments: Mapping[str, object] | None = None) -> Any:
        """For what QEMU may refuse without that being a fault which spoils the check."""
        return self._qmp.execute(command, arguments)

    def pause(self) -> None:
        with self._steering:
            self.execute("stop")
            self._is_paused = True

    def resume(self) -> None:
        with self._steering:
            self._is_paused = False
            if not self.watch.stopped:
                self.execute("cont")

    @contextmanager
    def unless_paused(self) -> Iterator[bool]:
        """If it gives True, no other thread pauses the machine within the block."""
        with self._steering:
            yield not self._is_paused

    def monitor(self, line: str) -> str:
        return str(self.execute("human-monitor-command", {"command-line": line}))

    def read_page(self, address: int) -> bytes:
        """At a virtual address of the first CPU. Empty if it is not mapped."""
        page = bytes.fromhex("".join(_BYTE.findall(self.monitor(f"x /{PAGE}xb {address:#x}"))))
        return page if len(page) == PAGE else b""

    @cached_property
    def ram(self) -> tuple[tuple[range, int], ...]:
        """Each range of physical addresses, and where it starts in QEMU's own memory.

        `info mtree -f` leaks a reference to each device that is mapped at the time, and such a
        device can no longer be unplugged.
        """
        views = self.monitor("info mtree -f").split("FlatView")
        view = next((view for view in views if 'AS "memory"' in view), "")
        parts = (range(int(start, 16), int(end, 16) + 1) for start, end in _RAM.findall(view))
        found = (
            (part, _HOST_ADDRESS.search(self.monitor(f"gpa2hva {part.start:#x}"))) for part in parts
        )
        return tuple((part, int(address[1], 16)) for part, address in found if address)

    def at_end(self, callback: Callable[[], None]) -> None:
        self._cleanup.callback(callback)

    def remove_device(self, device: str, timeout: float | None, what: str) -> None:
        self._removed.discard(device)
        self.execute("device_del", {"id": device})
        self.watch.wait(lambda: device in self._removed, timeout, what)

    def dump(self, path: Path) -> None:
        """Write the guest's memory and registers as an ELF core file."""
        with path.open("wb") as file:
            self._qmp.send_descriptor("dump", file.fileno())
        self.ask("dump-guest-memory", {"paging": False, "protocol": "fd:dump", "detach": True})
        while (status := self.ask("query-dump")["status"]) == "active":
            time.sleep(0.1)
        if status != "completed":
            raise LabError("QEMU could not write it. Is the disk full?")

    def connect_gdb(self) -> socket.socket:
        """A connection to QEMU's gdb stub, until the machine ends. It stops a running guest."""
        ours, theirs = socket.socketpair()
        self._cleanup.enter_context(ours)
        with theirs:
            self._start_gdb_stub(theirs, listening=False)
        return ours

    def open_gdb_stub(self, path: Path) -> None:
        with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
            self._start_gdb_stub(listener, listening=True)

    def _start_gdb_stub(self, endpoint: socket.socket, *, listening: bool) -> None:
        with self._reporting():
            self._qmp.send_descriptor("gdb", endpoint.fileno())
        address = {"type": "fd", "data": {"str": "gdb"}}
        role = {"server": True, "wait": False} if listening else {"server": False}
        backend = {"type": "socket", "data": {"addr": address, **role}}
        self.execute("chardev-add", {"id": "gdb", "backend": backend})
        said = self.monitor("gdbserver chardev:gdb")
        if not said.startswith("Waiting"):
            raise LabError(f"QEMU did not open its gdb stub: {said.strip()}")

    @property
    def can_be_saved(self) -> bool:
        return not self.execute("query-migrate").get("blocked-reasons")

    def save(self, path: Path) -> None:
        self.execute("stop")
        self.execute("migrate-set-parameters", {"max-bandwidth": 1 << 40})
        with self._migrating("migrate") as stream, path.open("wb") as file:
            shutil.copyfileobj(stream.makefile("rb"), file)

    def restore(self, path: Path) -> None:
        """Load a saved guest into a QEMU that was started with `-incoming defer`."""
        with self._migrating("migrate-incoming") as stream, path.open("rb") as file:
            stream.sendfile(file)

    @contextmanager
    def _migrating(self, command: str) -> Iterator[socket.socket]:
        self._migration = ""
        events = {"capabilities": [{"capability": "events", "state": True}]}
        self.execute("migrate-set-capabilities", events)
        ours, theirs = socket.socketpair()
        with ours, self._reporting():
            with theirs:
                self._qmp.send_descriptor("snapshot", theirs.fileno())
            self._qmp.execute(command, {"uri": "fd:snapshot"})
            ours.settimeout(_TIMEOUT)
            try:
                yield ours
            except (ConnectionError, TimeoutError) as error:
                raise LabError(f"QEMU broke off the snapshot: {error}") from error
            with self.watch.changed:
                self.watch.changed.wait_for(
                    lambda: self._migration in ("completed", "failed") or self.watch.stopped,
                    _TIMEOUT,
                )
            if self._migration != "completed":
                raise LabError("QEMU did not complete the snapshot.")

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """When QMP fails because QEMU has ended, QEMU's last words are the better message."""
        try:
            yield
        except LabError as error:
            self._console_reader.join(1)
            self.watch.raise_if_stopped()
            raise self.watch.fault(error) from error.__cause__

    def _spawn(self, argv: list[str], descriptors: Sequence[int], cleanup: ExitStack) -> None:
        self._qemu = _Spawn(argv, descriptors)
        self._qemu.ptyproc.delayafterclose = 0  # type: ignore[attr-defined]
        self._console_reader = threading.Thread(target=self._read_console, daemon=True)
        self._console_reader.start()
        cleanup.callback(self._end)

    def _read_console(self) -> None:
        with suppress(pexpect.EOF):
            while True:
                self.watch.add_console(self._qemu.read_nonblocking(1 << 16, timeout=None))
        self._qemu.wait()
        killed, status = self._qemu.signalstatus, self._qemu.exitstatus
        if self._confined and status and status > _KILLED:
            killed = status - _KILLED
        how = f"was killed by signal {killed}" if killed else f"ended with status {status}"
        self.watch.lab_stopped(f"QEMU {how}.")

    def _end(self) -> None:
        if self._qemu.pid and not self._qemu.terminated:
            with suppress(ProcessLookupError):
                # The group has a sandbox that is too young to know of its parent's end.
                os.killpg(self._qemu.pid, signal.SIGKILL)
        self._console_reader.join()
        self._qemu.close()

    def _connect(self, path: str) -> socket.socket:
        deadline = time.monotonic() + _TIMEOUT
        while time.monotonic() < deadline:
            self.watch.raise_if_stopped()
            connection = socket.socket(socket.AF_UNIX)
            if connection.connect_ex(path) == 0:
                return connection
            connection.close()
            time.sleep(0.003)
        raise LabError(f"QEMU did not open its sockets. Its output ends with:\n{self.watch.tail}")

    def _on_event(self, name: str, data: Mapping[str, Any]) -> None:
        if name == "MIGRATION":
            with self.watch.changed:
                self._migration = data["status"]
                self.watch.changed.notify_all()
        elif name == "DEVICE_DELETED":
            with self.watch.changed:
                self._removed.add(data.get("device", ""))
                self.watch.changed.notify_all()
        elif name == "GUEST_PANICKED":
            self.watch.kernel_stopped(StopReason.SILENT_PANIC, "the guest panicked")
        elif name == "SHUTDOWN" and data.get("guest"):
            if data.get("reason") == "guest-reset":
                self.watch.kernel_stopped(StopReason.RESET, "the guest reset itself")
            else:
                self.watch.kernel_stopped(StopReason.HALT, "the guest powered off")
