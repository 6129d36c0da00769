"""kpatch-lab doctor"""

import sys

import click

from kpatch_lab.cli.common import arch_option
from kpatch_lab.core.errors import ExitStatus
from kpatch_lab.core.text import printable


@click.command()
@arch_option(help="Guest architecture. May be repeated.")
def doctor(arch: tuple[str, ...]) -> None:
    """Say what this host lacks, and how to get it."""
    from kpatch_lab.core.arch import DEFAULT_ARCH, load_arch
    from kpatch_lab.prepare.doctor import diagnose

    ready = True
    for found in diagnose([load_arch(name) for name in arch or [DEFAULT_ARCH]]):
        state = "ok" if found.present else "MISSING" if found.required else "optional"
        click.echo(f"{state:9}{found.subject:17}{printable(found.text)}")
        ready &= found.present or not found.required
    sys.exit(ExitStatus.PASS if ready else ExitStatus.INCONCLUSIVE)
