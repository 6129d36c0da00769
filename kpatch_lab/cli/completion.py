"""What the shell offers for the words that click cannot complete alone."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import click
from click.shell_completion import CompletionItem

Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]


def series_names(_: click.Context, __: click.Parameter, start: str) -> list[CompletionItem]:
    """A shell takes either words or files, and files come first."""
    from kpatch_lab.core.data import SHIPPED_SERIES

    shipped = [path.parent.name for path in sorted(SHIPPED_SERIES.glob("*/series.toml"))]
    matching = [CompletionItem(name) for name in shipped if name.startswith(start)]
    with suppress(OSError):
        if matching and start and not any(path.name.startswith(start) for path in Path().iterdir()):
            return matching
    return [CompletionItem(start, type="file")]


def described_in(directory: str) -> Completer:
    """The names of the files in that directory of vmimages."""

    def complete(_: click.Context, __: click.Parameter, start: str) -> list[CompletionItem]:
        from kpatch_lab.core.data import VMIMAGES

        names = sorted(path.stem for path in (VMIMAGES / directory).glob("*.toml"))
        return [CompletionItem(name) for name in names if name.startswith(start)]

    return complete
