"""A running guest, as checks and commands use it."""

import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from subprocess import CompletedProcess
from typing import TYPE_CHECKING, Any

from kpatch_lab.build.kernel import Kernel
from kpatch_lab.core.errors import (
    GuestCrashed,
    GuestFailure,
    GuestTimeout,
    LabError,
    StopReason,
    guest_os_error,
)
from kpatch_lab.guest.agent import Agent, FrameKind, Sinks
from kpatch_lab.guest.fault_injection import SLAB, Injection, failing_in
from kpatch_lab.guest.hardware.disk import Disk
from kpatch_lab.guest.process import Command, GuestProcess
from kpatch_lab.guest.qemu.machine import Machine
from kpatch_lab.guest.watch import Watch

if TYPE_CHECKING:
    from kpatch_lab.guest.hardware.hotplug import Hotplug

_SETTLE_TIMEOUT = 15
MARKER = "kpatch-lab: settled"
PROGRAMS = "/usr/local/bin"  # first on the guest's PATH
_PEER = "--- the peer's console ---"

WorkloadCompiler = Callable[[str | Path, Sequence[str]], Path]

# Called while a guest that failed to boot is still there to be examined.
on_failed_boot: ContextVar[Callable[["Guest", GuestFailure], None] | None] = ContextVar(
    "on_failed_boot", default=None
)


@dataclass(frozen=True)
class Health:
    """What the kernel says of itself once it has settled."""

    taint: int
    lockdep_off: bool

    @property
    def detectors_off(self) -> tuple[str, ...]:
        return ("lockdep",) if self.lockdep_off else ()

    def __or__(self, other: "Health") -> "Health":
        return Health(self.taint | other.taint, self.lockdep_off or other.lockdep_off)


class Guest:
    hotplug: "Hotplug"
    restart: Callable[[], None]  # cuts the power, and starts from the snapshot with the same disks

    def __init__(self, kernel: Kernel, machine: Machine, agent: Agent, scale: int) -> None:
        self.kernel = kernel
        self.machine = machine
        self.default_timeout: float | None = None
        self.compile_workload: WorkloadCompiler | None = None
        self.after_command: list[Callable[[], None]] = []
        self.last_failure = ""  # the status and stderr of the last `run` that failed
        self.agent = agent
        self.timeout_scale = scale
        self.disks: tuple[Disk, ...] = ()
        self.addresses: tuple[str, ...] = ()
        self.linked: Guest | None = None
        self.boot_taint = 0
        self.after_restart: list[Callable[[], None]] = []
        self._earlier_console, self._earlier_health = "", Health(0, False)
        self._paused = False
        self._booting = False
        self._programs: dict[str, Path] = {}

    @property
    def arch(self) -> str:
        return self.kernel.arch.name

    @property
    def console(self) -> str:
        """What the kernel has printed since this guest was restored."""
        own = re.sub(rf"(?m)^(\[[ \d.]+\] )?{MARKER} \w+$\n?", "", self._watch.console)
        return self._earlier_console + own

    @property
    def consoles(self) -> str:
        """With its peer's."""
        return self.console + (f"\n{_PEER}\n{self.linked.console}" if self.linked else "")

    @property
    def peer(self) -> "Guest":
        if self.linked is None:
            raise self.lab_error('This guest has no peer. Set peer="same" or peer="base".')
        return self.linked

    @property
    def address(self) -> str:
        """The IPv4 address of its first network device."""
        if not self.addresses:
            raise self.lab_error("This guest has no address. Give it a peer, or a network device.")
        return self.addresses[0]

    @property
    def _watch(self) -> Watch:
        return self.machine.watch

    @property
    def has_user_space(self) -> bool:
        return self.agent.greeted or not self._booting

    def run(
        self,
        command: Command,
        *,
        input: str | bytes | None = None,
        timeout: float | None = None,
        text: bool = True,
        check: bool = False,
    ) -> "CompletedProcess[Any]":
        """Run a string in the guest's `sh`, or a list as it is, and wait for it."""
        process = self.start(command, text=text)
        process.write(input or b"", timeout)
        process.close_stdin()
        done = process.wait(timeout)
        if done.returncode:
            self.last_failure = f"{done.returncode} {done.stderr[-500:]!r}"
        for hook in self.after_command:
            hook()
        if check and done.returncode:
            raise process.failure("ended")
        return done

    def start(self, command: Command, *, text: bool = True) -> GuestProcess:
        """Start a command in the background."""
        return self._start(FrameKind.RUN, command, text=text)

    def stream(self, command: Command, sinks: Sinks, tty: bool) -> GuestProcess:
        """Start a command whose output goes to `sinks` as it comes."""
        return self._start(FrameKind.RUN_ON_TTY if tty else FrameKind.RUN, command, sinks=sinks)

    def put(self, content: bytes | Path, path: str, mode: int = 0o644) -> None:
        """Write bytes, or a host file's content, to `path` in the guest."""
        if isinstance(content, str):
            raise TypeError("put() takes bytes or a pathlib.Path; a str could mean either")
        data = content if isinstance(content, bytes) else content.read_bytes()
        self._built_in(FrameKind.PUT, [str(path), f"{mode:o}"], data)

    def get(self, path: str) -> bytes:
        return self._built_in(FrameKind.GET, [str(path)])

    def workload(self, source: str | Path, cflags: Sequence[str] = ()) -> str:
        """Compile a C file, copy the program in, and return its path in the guest."""
        assert self.compile_workload, "only a check's guest has workloads"
        try:
            binary = self.compile_workload(source, cflags)
            path = f"/workloads/{binary.parent.name[:8]}/{binary.name}"
            self.install(binary, path)
        except OSError as error:
            raise self.lab_error(f"Cannot copy {source} in: {error}") from error
        except LabError as error:
            self._watch.fault(error)
            raise
        return path

    def install(self, program: Path, path: str) -> None:
        """Unlike what `put` writes, it is there again after a power cut."""
        if path not in self._programs:
            self.put(program, path, 0o755)
            self._programs[path] = program

    def power_cut(self) -> None:
        """Cut the power and start again. The disks keep only what the kernel had flushed."""
        self._earlier_health = self._settle()
        self.restart()
        for path, program in self._programs.items():
            self.put(program, path, 0o755)

    def reboot(self) -> None:
        """As `power_cut`, after a sync."""
        self.run(["sync"], check=True)
        self.power_cut()

    def move_to(self, machine: Machine, agent: Agent) -> None:
        """After a power cut. What the kernel has reported so far still counts."""
        self._earlier_console = self.console
        self.machine, self.agent = machine, agent
        for hook in self.after_restart:
            hook()

    def plug(self, device: str | Disk) -> None:
        """Plug in again what `unplug` took out. Waits for its disk or interface."""
        self.hotplug.plug(device if isinstance(device, str) else device.name)

    def unplug(self, device: str | Disk, timeout: float | None = None) -> None:
        """Take out a disk, or a device by its name. Waits until the kernel has let go of it."""
        name = device if isinstance(device, str) else device.name
        self.hotplug.unplug(name, self.time_limit(timeout))

    def interface(self, device: str) -> str:
        """The kernel's name for a network device, such as eth0."""
        return self.hotplug.interface(device)

    def failing_in(
        self, function: str, kind: str = SLAB, nth: int = 1
    ) -> AbstractContextManager[Injection]:
        """Within it, the `nth` allocation, or else page or user copy, below `function` fails."""
        return failing_in(self, function, kind, nth)

    def lab_error(self, message: str) -> LabError:
        """For a fixture to raise: it makes the check an error even if the check catches it."""
        return self._watch.fault(LabError(message))

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the guest's CPUs, so that drgn reads one consistent state."""
        if self._paused:
            yield
            return
        with ExitStack() as stack:
            for disk in self.disks:
                stack.enter_context(disk.content.while_qemu_pauses())
            self.machine.pause()
        self._paused = True
        try:
            yield
        finally:
            self._paused = False
            self.machine.resume()

    def boot(self, setup: Sequence[str]) -> None:
        """Let a new machine run until its user space is set up."""
        self._booting = True
        with self.as_part_of_a_boot():
            self.machine.execute("cont")
            limit = self.time_limit(None)
            self._watch.wait(lambda: self.agent.greeted, limit, "the boot to reach init")
            self.agent.reseed()  # the kernel logs its first seed, and that belongs to the boot
            done = self.run(setup)
            if done.returncode:
                cause = f"setting up user space failed with status {done.returncode}: {done.stderr}"
                raise GuestCrashed(cause.strip(), self._watch.tail, StopReason.NO_USER_SPACE)

    def resume_boot(self) -> None:
        """Go on from a boot that was saved before its end."""
        self._booting = True
        self.machine.execute("cont")
        self.agent.reseed()

    def settle(self) -> Health:
        """Drain RCU and the log, so that the console holds all that has gone wrong so far."""
        health = self._settle()
        if self.linked:
            other = self.linked.settle()
            health |= Health(other.taint & ~self.linked.boot_taint, other.lockdep_off)
        return health

    def _settle(self) -> Health:
        marker = f"{MARKER} {secrets.token_hex(4)}"
        with self.as_part_of_a_boot():
            try:
                said = self._built_in(FrameKind.SETTLE, [marker + "\n"], timeout=_SETTLE_TIMEOUT)
            except OSError as error:
                raise self.lab_error(f"Cannot write /dev/kmsg: {error.strerror}") from error
            limit, what = self.time_limit(_SETTLE_TIMEOUT), "the kernel's log to reach the console"
            self._watch.wait(lambda: self._watch.console_has(marker), limit, what)
        self._booting = False
        taint = re.match(rb"\d+", said)
        now = Health(int(taint[0]) if taint else 0, bool(re.search(rb"debug_locks: +0", said)))
        return now | self._earlier_health

    def try_script(self, script: str, seconds: float) -> str | None:
        """For a guest that may be stuck: the output, or None. It kills no overdue process."""
        faults = len(self._watch.faults)
        try:
            job = self.agent.start(FrameKind.RUN, ["/bin/sh", "-c", script], seconds)
            self._watch.wait(lambda: job.returncode is not None, seconds, "a script")
        except GuestTimeout:
            return None
        except LabError:
            self._watch.raise_if_stopped()
            del self._watch.faults[faults:]  # out of memory or pids, but it did answer
            return ""
        return job.stdout.decode(errors="replace")

    @contextmanager
    def as_part_of_a_boot(self, again: bool = False) -> Iterator[None]:
        """With `again`, even if the guest has settled since."""
        try:
            yield
        except GuestFailure as failure:
            if (self._booting or again) and (examine := on_failed_boot.get()):
                examine(self, failure)
            raise

    def _built_in(
        self, kind: FrameKind, arguments: list[str], data: bytes = b"", timeout: float | None = None
    ) -> bytes:
        process = self._start(kind, arguments, text=False, timeout=timeout)
        process.write(data, timeout)
        process.close_stdin()
        done = process.wait(timeout)
        if done.returncode:
            raise guest_os_error(done.returncode, arguments[0])
        return bytes(done.stdout)

    def _start(
        self,
        kind: FrameKind,
        command: Command,
        *,
        text: bool = True,
        sinks: Sinks | None = None,
        timeout: float | None = None,
    ) -> GuestProcess:
        if self._paused:
            raise self.lab_error("A paused guest cannot run anything.")
        command = command if isinstance(command, str) else list(map(str, command))
        argv = ["/bin/sh", "-c", command] if isinstance(command, str) else command
        self.agent.kill_overdue()
        job = self.agent.start(kind, argv, self.time_limit(timeout or _SETTLE_TIMEOUT), sinks)
        return GuestProcess(command, job, self.agent, self.time_limit, text)

    def time_limit(self, timeout: float | None) -> float | None:
        """The seconds to wait for a check's `timeout`, or for the default."""
        seconds = self.default_timeout if timeout is None else timeout
        return None if seconds is None else seconds * self.timeout_scale
