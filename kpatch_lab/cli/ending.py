"""How a command ends: its message, its status, and a cache that is within its cap."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from kpatch_lab.core.errors import ExitStatus, GuestTimeout, InputError, KpatchLabError, explained
from kpatch_lab.core.escaping import plain


@contextmanager
def tidying_the_cache() -> Iterator[None]:
    try:
        yield
    finally:
        interrupted = getattr(sys.exception(), "code", None) == ExitStatus.INTERRUPTED
        # A command that has not even loaded that module has used no cache.
        if "kpatch_lab.core.leases" in sys.modules and not interrupted:
            from kpatch_lab.core.pruning import keep_to_cap

            keep_to_cap()


@contextmanager
def exit_statuses(*, passes_on_a_status: bool = False) -> Iterator[None]:
    """Turn a failure into its message and status.

    A command that passes on the status of something else keeps its own failures at 124 and 125.
    """
    try:
        yield
        return
    except (click.ClickException, click.exceptions.Exit):
        raise
    except KeyboardInterrupt:  # click's own status for it is 1, which would blame the series
        status, message = ExitStatus.INTERRUPTED, "interrupted"
    except Exception as error:
        if os.environ.get("KPATCH_LAB_DEBUG"):
            raise
        # So is Python's for an uncaught exception.
        status = error.status if isinstance(error, KpatchLabError) else ExitStatus.INCONCLUSIVE
        if passes_on_a_status and not isinstance(error, InputError):
            timed_out = isinstance(error, GuestTimeout)
            status = ExitStatus.EXEC_TIMEOUT if timed_out else ExitStatus.EXEC_FAULT
        message = explained(error)
    with suppress(OSError):  # standard error may be on a full disk too
        click.echo(f"kpatch-lab: {plain(message)}", err=True)
    sys.exit(status)
