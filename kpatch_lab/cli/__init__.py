"""The kpatch-lab command: arguments in, events and reports out.

Each command imports its stages when it runs, so that `--help` stays quick.
"""

import atexit
import gc
from typing import Any

import click

from kpatch_lab import __version__
from kpatch_lab.cli.bench import bench
from kpatch_lab.cli.cache import cache
from kpatch_lab.cli.doctor import doctor
from kpatch_lab.cli.ending import exit_statuses, tidying_the_cache
from kpatch_lab.cli.guests import exec_command, inspect, shell
from kpatch_lab.cli.investigate import bisect, replay, repro
from kpatch_lab.cli.progress import showing_progress
from kpatch_lab.cli.prototype import edit, export, new
from kpatch_lab.cli.report import report
from kpatch_lab.cli.run import gate, run
from kpatch_lab.cli.show import show


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        # The tidying can be interrupted too.
        with exit_statuses(), showing_progress(), tidying_the_cache(), exit_statuses():
            return super().invoke(ctx)


@click.group(
    cls=_Commands,
    commands=[
        *(run, gate, bench, report, show, exec_command, shell, inspect),
        *(new, edit, export, repro, bisect, replay, doctor, cache),
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="kpatch-lab")
def main() -> None:
    """Take a Linux kernel patch series to a verdict.

    Exit status: 0 pass, 1 the series is at fault, 2 bad input, 3 inconclusive.
    """
    # With the defaults, Python spends a fifth of a short command on looking for garbage.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
