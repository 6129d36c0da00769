"""Shows progress on standard error: live on a terminal, as plain lines otherwise."""

import sys
from contextlib import AbstractContextManager
from functools import cache

import click

from kpatch_lab.core import events
from kpatch_lab.report.progress import PlainProgress


def showing_progress() -> AbstractContextManager[None]:
    @cache
    def listener() -> events.Listener:
        if not sys.stderr.isatty():
            return PlainProgress(lambda line: click.echo(line, err=True))
        from kpatch_lab.cli.live_progress import LiveProgress  # rich is too slow for --help

        return LiveProgress()

    return events.subscribed(lambda event: listener()(event))
