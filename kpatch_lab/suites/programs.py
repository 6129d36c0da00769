"""Runs one program of a suite on a fresh guest, and keeps what it printed."""

from collections.abc import Callable, Sequence

from kpatch_lab.core.errors import GuestFailure, LabError
from kpatch_lab.core.settings import GuestSettings
from kpatch_lab.guest.guest import Guest
from kpatch_lab.suites.target import SuiteTarget
from kpatch_lab.verdict.observation import Observation

_OUTPUT_LIMIT = 16 << 20

# Given the output, and the exit status or else the kernel's failure. The program's own comes last.
Judge = Callable[[str, int | None, Observation | None], Sequence[Observation]]


def observe_program(
    target: SuiteTarget,
    guest: Guest,
    check_id: str,
    command: Sequence[str],
    timeout: float,
    judge: Judge,
) -> Observation:
    output = bytearray()
    suite, _, name = check_id.partition("::")

    def keep(data: bytes) -> None:
        if len(output) <= _OUTPUT_LIMIT:
            output.extend(data)

    def execute() -> int:
        process = guest.stream(["sh", "-c", 'exec "$@" 2>&1', "sh", *command], (keep, keep), False)
        process.args = name
        process.close_stdin()
        return process.wait(timeout).returncode

    def conclude(code: int | None, stop: Observation | None) -> Sequence[Observation]:
        text = output.decode(errors="replace")
        target.log(suite, name, f"{text}\n--- console ---\n{guest.consoles}")
        if len(output) > _OUTPUT_LIMIT:
            raise LabError(f"It wrote over {_OUTPUT_LIMIT >> 20} MiB.")
        return judge(text, code, stop)

    return target.observe(guest, check_id, execute, conclude)


def prepare(guest: Guest, command: Sequence[str], data: bytes = b"") -> None:
    """No test has begun, so a failure here is none of a test's."""
    try:
        done = guest.run(command, input=data)
    except GuestFailure as failure:
        raise LabError(f"The guest stopped before the test began: {failure}") from failure
    if done.returncode:
        raise LabError(f"The guest could not be set up for the test: {done.stderr.strip()}")


def unpack(guest: Guest, archive: bytes, settings: GuestSettings) -> None:
    """An image with libraries of its own keeps them."""
    has_libraries = settings.packages or settings.image != "busybox"
    prepare(guest, ["tar", "-x", "-C", "/", *["--skip-old-files"] * bool(has_libraries)], archive)
