"""Gives the terminal to a drgn prompt or a shell on a guest that has just failed."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from kpatch_lab.core.errors import GuestFailure, KpatchLabError
from kpatch_lab.core.escaping import plain
from kpatch_lab.guest.guest import Guest
from kpatch_lab.guest.relay import run_on_terminal
from kpatch_lab.postmortem.drgn_session import inspect_failed_guest
from kpatch_lab.postmortem.terminal import Terminal, require_terminal

_SECONDS_TO_ANSWER = 3


def stop_at_failure(guest: Guest, mode: str, why: str, terminal: Terminal | None) -> None:
    """Returns when the user leaves. Nothing that happens meanwhile counts against the guest.

    `mode` is inspect or shell. `terminal` is for a process whose own streams lead elsewhere.
    """
    faults = guest.machine.watch.faults
    known, timeout = len(faults), guest.default_timeout
    terminal = terminal or require_terminal()
    with terminal.in_use(), _streams_on(terminal):
        _say(why)
        try:
            if mode == "shell" and _answers(guest):
                _say("Stopped at the failure. Leave the shell, or press Ctrl-], to go on.")
                guest.default_timeout = None
                with suppress(KeyboardInterrupt):
                    run_on_terminal(guest)
            else:
                instead = "The guest can run no shell, so this is drgn. " * (mode == "shell")
                _say(f"Stopped at the failure. {instead}Press Ctrl-D to go on.")
                inspect_failed_guest(guest)
        except KpatchLabError as error:
            _say(str(error))
        finally:
            guest.default_timeout = timeout
            del faults[known:]


def _answers(guest: Guest) -> bool:
    if guest.machine.watch.stopped or not guest.has_user_space:
        return False
    with suppress(GuestFailure):
        return bool(guest.try_script("echo here", _SECONDS_TO_ANSWER * guest.timeout_scale))
    return False


def _say(text: str) -> None:
    if text:
        print(plain(text), file=sys.stderr, flush=True)


@contextmanager
def _streams_on(terminal: Terminal) -> Iterator[None]:
    """Standard output may be promised to a result, and pytest has taken all three."""
    streams = sys.stdin, sys.stdout, sys.stderr
    sys.stdout.flush()
    with ExitStack() as cleanup:
        for ours, theirs in enumerate((terminal.input, terminal.output, terminal.output)):
            saved = os.dup(ours)
            cleanup.callback(os.close, saved)
            cleanup.callback(os.dup2, saved, ours)
            os.dup2(theirs, ours)
        sys.stdin, sys.stdout, sys.stderr = (
            cleanup.enter_context(open(number, mode, 1, errors="backslashreplace", closefd=False))
            for number, mode in enumerate("rww")
        )
        try:
            yield
        finally:
            sys.stdin, sys.stdout, sys.stderr = streams
