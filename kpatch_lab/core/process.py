"""The one way to start a program: from an argument list, and never to outlive the lab."""

import ctypes
import fcntl
import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from kpatch_lab.core.errors import LabError

Argv = Sequence[str | Path]

_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None)


def dies_with_parent(signum: int = signal.SIGKILL) -> Callable[[], None]:
    """A `preexec_fn` that has the kernel signal the child when the calling thread ends."""
    parent = os.getpid()
    prctl = _libc.prctl

    def arm() -> None:
        prctl(_PR_SET_PDEATHSIG, int(signum), 0, 0, 0)
        if os.getppid() != parent:
            os._exit(1)

    return arm


def require(program: str, package: str) -> str:
    """The path of `program`, or an error that says how to get it."""
    found = shutil.which(program)
    if found is None:
        raise LabError(
            f"{program} was not found on PATH. On Debian or Ubuntu: sudo apt-get install {package}"
        )
    return found


@contextmanager
def started(
    argv: Argv,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: int | IO[bytes] = subprocess.DEVNULL,
    stdout: int | IO[bytes] = subprocess.PIPE,
    stderr: int | IO[bytes] = subprocess.STDOUT,
    pass_fds: Sequence[int] = (),
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a program in a process group that ends when the block is left by an exception."""
    try:
        child = subprocess.Popen(
            [str(word) for word in argv],
            cwd=cwd,
            env=env,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            pass_fds=pass_fds,
            start_new_session=True,
            # make passes SIGTERM on to its jobs; after SIGKILL they would run on.
            preexec_fn=dies_with_parent(signal.SIGTERM),
        )
    except OSError as error:
        raise LabError(f"Cannot run {argv[0]}: {error.strerror}") from error
    with child:
        try:
            yield child
            if child.stdin:
                child.stdin.close()
            child.wait()
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            raise


def widen(pipe: IO[bytes]) -> None:
    """For bulk data: with the usual 64 KiB, the two ends mostly wait for each other."""
    with suppress(OSError):
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)


def run(
    argv: Argv, *, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> "subprocess.CompletedProcess[str]":
    with started(argv, cwd=cwd, env=env, stderr=subprocess.PIPE) as child:
        out, err = (data.decode(errors="replace") for data in child.communicate())
    return subprocess.CompletedProcess(child.args, child.returncode, out, err)


def output(argv: Argv, *, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    """The standard output of a program that has to succeed."""
    done = run(argv, cwd=cwd, env=env)
    if done.returncode:
        raise LabError(f"{argv[0]} ended with status {done.returncode}:\n{done.stderr.strip()}")
    return done.stdout
