"""Runs one exercise once, on a fresh guest of one kernel."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from kpatch_lab.build.userspace.programs import compile_program
from kpatch_lab.core.errors import InputError, LabError
from kpatch_lab.core.settings import SAME_ADDRESSES, GuestSettings
from kpatch_lab.crash.console import kernel_lines
from kpatch_lab.crash.reports import KernelReport
from kpatch_lab.crash.traces import Call, read_traces
from kpatch_lab.exercise import leaks
from kpatch_lab.exercise.catalogue import SHIPPED, Exercise
from kpatch_lab.guest import fault_injection
from kpatch_lab.guest.guest import PROGRAMS, Guest
from kpatch_lab.guest.launcher import Launcher
from kpatch_lab.guest.snapshot import BootFailed
from kpatch_lab.guest.trace import VMLINUX, Section, Trace
from kpatch_lab.postmortem.boot_reports import describe_boot_failure
from kpatch_lab.probe.code_ranges import symbols_of
from kpatch_lab.race.forcing import Forcing
from kpatch_lab.suites.cases import failed, lab_fault, skipped
from kpatch_lab.suites.target import SuiteTarget
from kpatch_lab.verdict.observation import Failure, Observation, Status

SCRIPT = "/tmp/exercise"
SKIP = 4  # as in kselftest
_FAILED_PART = "not ok "  # starts a line of output, so that a failure on the base hides no other
_EARLY_SYMBOL = "do_one_initcall"  # near the start of kallsyms, which is slow to read
_WHERE = f"""grep -m1 ' {_EARLY_SYMBOL}$' /proc/kallsyms
for module; do grep -sH . /sys/module/$module/sections/.*text*; done"""
_SECTION = re.compile(r"^/sys/module/(\w+)/sections/(\S+):0x(\w+)$", re.M)
_FORCED = "FAULT_INJECTION: forcing a failure"
_LONGEST_DUMP = 120
_LOG = f"{SCRIPT}.log"


@dataclass(frozen=True)
class ForcedFailure:
    addresses: range
    kinds: tuple[str, ...]


@dataclass(frozen=True)
class ExerciseRun:
    seen: Observation
    sections: Mapping[Section, int] = field(default_factory=dict)  # how far each was moved
    was_forced: bool = False
    forced_at: tuple[Call, ...] = ()  # the kernel keeps quiet about some

    @property
    def came_to_its_end(self) -> bool:
        return self.seen.failure in (None, Failure.CHECK, Failure.WARNING)


def guest_for(exercise: Exercise, user: GuestSettings) -> GuestSettings:
    """The user's machine, without their user space and their disks."""
    usual = GuestSettings()
    plain = {name: getattr(usual, name) for name in ("image", "packages", "disks", "share", "net")}
    own = user.model_copy(update={**plain, "peer": "none"}).overridden_by(exercise.guest)
    room = {name: max(getattr(own, name), getattr(user, name)) for name in ("memory", "timeout")}
    return own.model_copy(update=room)


def target_for(exercise: Exercise, target: SuiteTarget) -> SuiteTarget:
    settings = guest_for(exercise, target.settings)
    settings = settings.overridden_by(GuestSettings(cmdline=SAME_ADDRESSES))
    if leaks.finds_leaks(target.kernel):
        settings = settings.overridden_by(GuestSettings(cmdline=leaks.CMDLINE))
    return replace(target, settings=settings)


def try_exercise(
    target: SuiteTarget,
    exercise: Exercise,
    fault: ForcedFailure | None = None,
    trace: Trace | None = None,
    forcing: Forcing | None = None,
) -> ExerciseRun:
    """With a `fault` or `forcing`, only the kernel judges: the exercise itself may well fail.

    A `trace` is of this run alone, and needs no boot of its own.
    """
    programs = compiled_programs(target.launcher, exercise)
    try:
        with target.failure_policy.booting(exercise.id):
            snapshot = target.snapshot
        if trace:
            snapshot = replace(snapshot, plan=replace(snapshot.plan, trace=trace))
        started = time.monotonic()
        with snapshot.restore(target.settings.timeout) as guest:
            trial = _run(target, guest, exercise, programs, fault, forcing)
    except BootFailed as error:
        why, detail = describe_boot_failure(error)
        return ExerciseRun(failed(exercise.id, why, detail.splitlines(), Failure.BOOT))
    except LabError as error:
        return ExerciseRun(lab_fault(exercise.id, error))
    seconds = time.monotonic() - started
    return replace(trial, seen=trial.seen.model_copy(update={"seconds": seconds}))


def compiled_programs(launcher: Launcher, exercise: Exercise) -> list[Path]:
    """With the toolchain's headers, so that both kernels get the same binaries."""
    cache, toolchain, flags = launcher.cache, launcher.toolchain, ["-iquote", str(SHIPPED)]
    try:
        return [compile_program(cache, toolchain, own, flags) for own in exercise.programs]
    except LabError as error:
        raise InputError(str(error)) from error


def copy_in(guest: Guest, exercise: Exercise, programs: Sequence[Path]) -> None:
    guest.put(exercise.script.encode(), SCRIPT)
    for program in programs:
        guest.install(program, f"{PROGRAMS}/{program.name}")


def _run(
    target: SuiteTarget,
    guest: Guest,
    exercise: Exercise,
    programs: Sequence[Path],
    fault: ForcedFailure | None,
    forcing: Forcing | None,
) -> ExerciseRun:
    sections: dict[Section, int] = {}
    output, parts, was_forced = "", "", False

    def execute() -> int:
        nonlocal output, parts
        copy_in(guest, exercise, programs)
        if fault:
            fault_injection.arm(guest, fault.addresses, fault.kinds)
        # What it leaves running must not keep its output open.
        script = f'sh {SCRIPT} "$@" >{_LOG} 2>&1 </dev/null'
        command = ["sh", "-c", script, "sh", *target.late.modules]
        if forcing:
            seconds = guest.time_limit(target.settings.timeout) or 0
            code = forcing.start(guest, partial(guest.start, command), seconds).wait().returncode
        else:
            code = guest.run(command).returncode
        output = guest.run(["tail", "-c", "65536", _LOG]).stdout
        if code:
            parts = guest.run(["grep", "-a", f"^{_FAILED_PART}", _LOG]).stdout
        sections.update(_sections(guest, (*target.late.modules, *guest.kernel.stand_ins)))
        return code

    def afterwards() -> Sequence[KernelReport]:
        nonlocal was_forced
        was_forced = bool(fault and fault_injection.disarm(guest, fault.kinds))
        is_pointless = forcing or (fault and not was_forced)
        return (
            ()
            if is_pointless or not leaks.finds_leaks(guest.kernel)
            else leaks.scan(guest, sections)
        )

    def judge(code: int | None, stop: Observation | None) -> list[Observation]:
        lines = output.splitlines()
        if stop and (stop.crashes or not fault):
            return [stop]
        if stop:
            raise LabError("the exercise did not end")
        if fault or forcing or not code:
            return [Observation(id=exercise.id, status=Status.PASSED)]
        if code == SKIP:
            return [skipped(exercise.id, lines[-1] if lines else "it does not apply")]
        earlier = [line for line in parts.splitlines() if line not in lines[-20:]]
        said = f": {lines[-1][:200]}" if lines else ""
        seen = failed(exercise.id, f"it ends with status {code}{said}", [*earlier, *lines[-20:]])
        return [seen.model_copy(update={"failed_parts": frozenset(parts.splitlines())})]

    try:
        seen = target.observe(guest, exercise.id, execute, judge, afterwards)
    except LabError as error:
        seen = lab_fault(exercise.id, error)
    target.log("exercise", exercise.name, f"{output}\n--- console ---\n{guest.consoles}\n")
    stack = forced_stack(guest.console) if fault else ()
    return ExerciseRun(seen, sections, was_forced or bool(stack), stack)


def forced_stack(console: str) -> tuple[Call, ...]:
    lines = kernel_lines(console, False)
    start = next((at for at, line in enumerate(lines) if _FORCED in line), len(lines))
    traces = read_traces(lines[start : start + _LONGEST_DUMP])
    return traces[0].calls if traces else ()


def _sections(guest: Guest, modules: Sequence[str]) -> dict[Section, int]:
    said = guest.run(["sh", "-c", _WHERE, "sh", *modules]).stdout
    found = {(module, name): int(start, 16) for module, name, start in _SECTION.findall(said)}
    linked = dict(symbols_of(guest.kernel, "")[VMLINUX]).get(_EARLY_SYMBOL)
    if linked and (running := re.match(r"([0-9a-f]+) ", said)):
        found[VMLINUX] = int(running[1], 16) - linked.start
    return found
