"""kpatch-lab exec, shell and inspect"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kpatch_lab.cli.common import WithGuestCommand, failure_options, prebuilt_option
from kpatch_lab.cli.completion import series_names
from kpatch_lab.cli.ending import exit_statuses
from kpatch_lab.cli.inputs import input_options, make_plan

if TYPE_CHECKING:
    from kpatch_lab.build.kernel import Kernel
    from kpatch_lab.guest.guest import Guest

_kernel_side = click.option(
    "--kernel-side",
    type=click.Choice(["base", "patched"]),
    default="patched",
    help="Which of the series' kernels to boot.  [default: patched]",
)


@contextmanager
def _guest(given: dict[str, Any]) -> Iterator["Guest"]:
    from kpatch_lab.prepare.inputs import series_to_boot
    from kpatch_lab.prepare.own_checkout import in_own_checkout
    from kpatch_lab.prepare.plan import Plan
    from kpatch_lab.session.guest import running_guest

    plan, side, gdb = make_plan(Plan, given), given["kernel_side"], given.get("gdb", False)
    plan = plan if plan.base else in_own_checkout(plan)  # --base alone names a release
    with running_guest(series_to_boot(plan), plan, side, gdb) as guest:
        yield guest


def _kernel_of(dump: Path, given: dict[str, Any]) -> "Kernel":
    """The one that the options choose, or else the one that the dump was taken of."""
    from kpatch_lab.prepare.inputs import series_to_boot
    from kpatch_lab.prepare.pipeline import choose_kernel
    from kpatch_lab.prepare.plan import Plan
    from kpatch_lab.probe.dumps import kernel_of

    if (plan := make_plan(Plan, given)) == Plan():
        return kernel_of(dump)
    return choose_kernel(series_to_boot(plan), plan, given["kernel_side"]).kernel


@click.command("exec", cls=WithGuestCommand)
@click.argument(
    "series", nargs=-1, shell_complete=series_names, metavar="[SERIES]... -- COMMAND..."
)
@input_options
@prebuilt_option
@_kernel_side
@failure_options
def exec_command(script: str | None, **given: Any) -> None:
    """Run a command in a guest, and end with its status.

    One word is a script for the guest's sh; several reach the guest exactly as they are.
    Status 124 is a timeout, and 125 a crash of the guest or a fault of the lab.
    """
    if script is None:
        raise click.UsageError("Give the command after `--`, as in: kpatch-lab exec -- uname -r")
    with exit_statuses(passes_on_a_status=True):
        from kpatch_lab.guest.relay import run_on_pipes
        from kpatch_lab.session.guest import CommandFailed

        with _guest(given) as guest:
            if status := run_on_pipes(guest, script):
                raise CommandFailed(f"The command ended with status {status}.")
    sys.exit(status)


@click.command()
@click.argument("series", nargs=-1, shell_complete=series_names)
@input_options
@prebuilt_option
@_kernel_side
@click.option("--gdb", is_flag=True, help="Open QEMU's gdb stub, and print the command to attach.")
@failure_options
def shell(**given: Any) -> None:
    """Open a root shell in a guest. Ctrl-] leaves one that no longer answers."""
    with exit_statuses(passes_on_a_status=True):
        from kpatch_lab.guest.relay import run_on_pipes, run_on_terminal
        from kpatch_lab.prepare.plan import Plan

        with _guest(given) as guest:
            if make_plan(Plan, given).timeout is None:
                guest.default_timeout = None
            status = run_on_terminal(guest) if sys.stdin.isatty() else run_on_pipes(guest, "sh")
    sys.exit(status)


@click.command()
@click.argument("series", nargs=-1, shell_complete=series_names, metavar="[SERIES]... [SCRIPT.py]")
@input_options
@prebuilt_option
@_kernel_side
@click.option("-e", "code", metavar="CODE", help="Run this Python code instead of a prompt.")
@click.option(
    "--dump",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Open a vmcore that --keep-dump saved, and boot nothing.",
)
def inspect(code: str | None, dump: Path | None, **given: Any) -> None:
    """Look into a live guest or a dump with drgn: at a prompt, with -e, or with a script.

    `prog`, drgn's helpers and a live `guest` are at hand. Status 1 means that the code raised.
    """
    series = given["series"]
    script = Path(series[-1]) if series and series[-1].endswith(".py") else None
    if script and code is not None:
        raise click.UsageError("Give either -e or a script.")
    from kpatch_lab.core.data import read_text
    from kpatch_lab.postmortem.drgn_session import compiled, inspect_dump, inspect_guest

    if script:
        given["series"], code = series[:-1], read_text(script)
    elif code is None and not sys.stdin.isatty():
        code = sys.stdin.read()
    program = None if code is None else compiled(code, str(script or "<code>"))
    if dump:
        status = inspect_dump(dump, _kernel_of(dump, given), program)
    else:
        with _guest(given) as guest:
            status = inspect_guest(guest, program)
    sys.exit(status)
