"""Runs a step of a build, and stops it at its limits.

Cgroups need root or a delegation, and rlimits hold for one process or one file, so the lab looks
at the step's processes and directories a few times a second.
"""

import json
import os
import resource
import select
import shutil
import signal
import stat
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from kpatch_lab.core import process
from kpatch_lab.core.errors import LabError
from kpatch_lab.core.limits import DISK, MEMORY, OUTPUT, PROCESSES, TIME, Limits, OverLimit
from kpatch_lab.core.sandbox import Sandbox
from kpatch_lab.core.sizes import size_text, stats_below

_SECONDS_BETWEEN_LOOKS = 0.25
_SECONDS_BETWEEN_WALKS = 5
_MOST_RESERVE = 1 << 30
_LEAST_FILE = 4096
_LEAST_LINE = 64  # so that many short lines count for what they cost
_KILLED = 128  # bubblewrap adds the signal's number to it
_LAUNCHERS = ("bwrap: ", "prlimit: ")


class DiskNearlyFull(LabError):
    pass


@dataclass(frozen=True)
class Done:
    returncode: int
    log: str


def supervise(
    argv: process.Argv,
    *,
    cwd: Path,
    env: Mapping[str, str],
    sandbox: Sandbox | None,
    limits: Limits,
    directories: Sequence[Path],
    on_line: Callable[[str], None] = lambda _: None,
    pass_fds: Sequence[int] = (),
) -> Done:
    """`directories` are those that it writes to. No process is left in the sandbox afterwards."""
    watch = _Watch(limits, directories)
    with _started(argv, cwd, env, sandbox, limits, pass_fds) as child:
        log = _read_log(child, watch, limits, on_line)
    status = child.returncode
    watch.look_at_disk([], thoroughly=status != 0)
    if status < 0 or (sandbox and status > _KILLED):
        raise LabError(f"{argv[0]} was killed by signal {abs(status) % _KILLED}.")
    if status and sandbox and log.startswith(_LAUNCHERS):
        raise LabError(f"The sandbox could not start {argv[0]}: {log.splitlines()[0]}")
    return Done(status, log)


@contextmanager
def _started(
    argv: process.Argv,
    cwd: Path,
    env: Mapping[str, str],
    sandbox: Sandbox | None,
    limits: Limits,
    pass_fds: Sequence[int],
) -> Iterator["subprocess.Popen[bytes]"]:
    if sandbox is None:
        with process.started(argv, cwd=cwd, env=env, pass_fds=pass_fds) as child:
            yield child
        return
    # These hold between two looks. Before Linux 5.14, all of the user's threads count.
    backstops = [
        f"--nproc={_at_most(resource.RLIMIT_NPROC, limits.processes + 4096)}",
        f"--fsize={_at_most(resource.RLIMIT_FSIZE, 2 * limits.disk)}",
        "--core=0",
    ]
    bwrap, *arguments = sandbox.wrap(["prlimit", *backstops, "--", *argv], cwd)
    reading, writing = os.pipe()
    command = [bwrap, "--info-fd", str(writing), *arguments]
    init = None
    try:
        with open(reading, "rb") as info, ExitStack() as running:
            with open(writing, "wb"):
                child = running.enter_context(process.started(command, env=env, pass_fds=[writing]))
            # It says nothing if it cannot start.
            with suppress(ValueError, psutil.NoSuchProcess):
                init = psutil.Process(json.load(info)["child-pid"])
            yield child
    finally:
        if init:
            _end(init)


def _end(init: psutil.Process) -> None:
    """The first process of a PID namespace ends only after all the others."""
    with suppress(psutil.NoSuchProcess):
        init.send_signal(signal.SIGKILL)
        while init.is_running() and init.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.002)


def _at_most(kind: int, wanted: int) -> int:
    soft, _ = resource.getrlimit(kind)
    return wanted if soft == resource.RLIM_INFINITY else min(wanted, soft)


def _read_log(
    child: "subprocess.Popen[bytes]",
    watch: "_Watch",
    limits: Limits,
    on_line: Callable[[str], None],
) -> str:
    assert child.stdout
    waiting = select.poll()
    waiting.register(child.stdout, select.POLLIN)
    log, lines, line_start = bytearray(), 0, 0
    while True:
        watch.look(child.pid)
        if not waiting.poll(_SECONDS_BETWEEN_LOOKS * 1000):
            continue
        chunk = os.read(child.stdout.fileno(), 1 << 16)
        if not chunk:
            break
        log += chunk
        lines += chunk.count(b"\n")
        if max(len(log), lines * _LEAST_LINE) > limits.output:
            raise OverLimit("output", size_text(limits.output), OUTPUT)
        if b"\n" in chunk:
            *complete, rest = log[line_start:].split(b"\n")
            line_start = len(log) - len(rest)
            for line in complete:
                on_line(line.decode(errors="replace"))
    while child.poll() is None:
        watch.look(child.pid)
        time.sleep(0.002)
    return log.decode(errors="replace")


class _Watch:
    def __init__(self, limits: Limits, directories: Sequence[Path]) -> None:
        self._limits, self._directories = limits, directories
        now = time.monotonic()
        self._deadline = now + limits.seconds
        self._next_look = now + _SECONDS_BETWEEN_LOOKS
        self._next_walk = now + _SECONDS_BETWEEN_WALKS
        self._since = time.time() - 1  # a file system's clock is coarse
        self._free_at_first = self._free_at_walk = self._free()
        self._written = 0

    def look(self, pid: int) -> None:
        now, limits = time.monotonic(), self._limits
        if now < self._next_look:
            return
        if now > self._deadline:
            raise OverLimit("time", limits.time_text, TIME)
        members = psutil.Process(pid).children(recursive=True)
        if len(members) > limits.processes:
            raise OverLimit("process", str(limits.processes), PROCESSES)
        if sum(map(_memory_of, members)) > limits.memory:
            raise OverLimit("memory", size_text(limits.memory), MEMORY)
        self.look_at_disk(members, thoroughly=now > self._next_walk)
        self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS

    def look_at_disk(self, members: Sequence[psutil.Process], thoroughly: bool) -> None:
        """Others write to this disk too, so its free space only says when to count."""
        free = self._free()
        if thoroughly or self._written + self._free_at_walk - free > self._limits.disk:
            started = time.monotonic()
            self._free_at_walk = free
            self._written = _written_since(self._since, self._directories)
            self._written += sum(map(_held_unnamed, members))
            if self._written > self._limits.disk:
                raise OverLimit("disk", size_text(self._limits.disk), DISK)
            took = time.monotonic() - started
            self._next_walk = started + max(_SECONDS_BETWEEN_WALKS, 50 * took)
        if free < min(_MOST_RESERVE, self._free_at_first // 10):
            raise DiskNearlyFull(
                f"No space left on device, or next to none: {self._directories[0]}. The build was "
                "stopped at its disk limit. `kpatch-lab cache --prune --max-size SIZE` frees "
                "what the lab holds."
            )

    def _free(self) -> int:
        return shutil.disk_usage(self._directories[0]).free


def _memory_of(member: psutil.Process) -> int:
    try:
        return int(member.memory_info().rss)
    except psutil.Error:
        return 0


def _held_unnamed(member: psutil.Process) -> int:
    """In files that are deleted but still open."""
    size = 0
    with suppress(OSError):
        for descriptor in os.scandir(f"/proc/{member.pid}/fd"):
            status = descriptor.stat()
            if stat.S_ISREG(status.st_mode) and not status.st_nlink:
                size += status.st_blocks * 512
    return size


def _written_since(since: float, directories: Sequence[Path]) -> int:
    """By the time of the last change, which a program cannot set."""
    changed = (status for status in stats_below(directories) if status.st_ctime >= since)
    return sum(max(status.st_size, status.st_blocks * 512, _LEAST_FILE) for status in changed)
