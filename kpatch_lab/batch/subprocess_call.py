"""Does a piece of work in a process of its own, so that its end, of any kind, is only its own."""

import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar, cast

from kpatch_lab.core import events, process
from kpatch_lab.core.errors import ExitStatus, InputError, KpatchLabError, LabError, explained
from kpatch_lab.core.pruning import keep_to_cap
from kpatch_lab.core.scratch import scratch_directory
from kpatch_lab.report.progress import PlainProgress

T = TypeVar("T")

_WORK, _ANSWER = "work", "answer"
_COMMAND = (sys.executable, "-P", "-m", __name__)
_SECONDS_TO_STOP = 10


def call_in_subprocess(work: Callable[[], T], log: Path, abandoned: Callable[[], bool]) -> T:
    """Its progress goes to `log`. The process ends with this thread, or once it is `abandoned`."""
    with scratch_directory() as directory, log.open("wb") as progress:
        (directory / _WORK).write_bytes(pickle.dumps(work))
        with process.started([*_COMMAND, directory], stdout=progress) as child:
            while not _ends_within(child, 0.2):
                if abandoned():
                    child.send_signal(signal.SIGINT)
                    _ends_within(child, _SECONDS_TO_STOP)
                    raise LabError("It was called off.")
        if child.returncode:
            how = f"status {child.returncode}" if child.returncode > 0 else ""
            raise LabError(f"Its process ended with {how or f'signal {-child.returncode}'}.")
        answer = pickle.loads((directory / _ANSWER).read_bytes())
    if isinstance(answer, KpatchLabError):
        raise answer
    return cast(T, answer)


def _ends_within(child: "subprocess.Popen[bytes]", seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        child.wait(seconds)
    return child.returncode is not None


def _serve(directory: Path) -> None:
    with events.subscribed(PlainProgress(partial(print, file=sys.stderr))):
        try:
            answer = pickle.loads((directory / _WORK).read_bytes())()
        except Exception as error:
            answer = (InputError if isinstance(error, InputError) else LabError)(explained(error))
        (directory / _ANSWER).write_bytes(pickle.dumps(answer))
        keep_to_cap()


if __name__ == "__main__":
    try:
        _serve(Path(sys.argv[1]))
    except KeyboardInterrupt:
        sys.exit(ExitStatus.INTERRUPTED)
