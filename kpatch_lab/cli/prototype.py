"""kpatch-lab new, edit and export"""

import shlex
from pathlib import Path
from typing import Any

import click

from kpatch_lab.cli.common import tree_option
from kpatch_lab.cli.completion import series_names
from kpatch_lab.cli.selection import selection_options
from kpatch_lab.core.text import printable

_base = click.option(
    "--base", metavar="VERSION|REF", help="Kernel version such as 6.12. With --tree, a git ref."
)


@click.command()
@click.argument("name", type=click.Path(path_type=Path))
@click.argument("more", nargs=-1, metavar="[--from INPUT...]")
@click.option(
    "--from",
    "inputs",
    metavar="INPUT...",
    multiple=True,
    help="Start with these patches, in any form that `run` takes.",
)
@_base
@tree_option()
@selection_options
def new(
    name: Path, more: tuple[str, ...], inputs: tuple[str, ...], base: str | None, **selection: Any
) -> None:
    """Start a series in the new directory NAME, with an example check."""
    if more and not inputs:
        raise click.UsageError("Put --from before the patches to start with.")
    from kpatch_lab.authoring.scaffold import new_series
    from kpatch_lab.prepare.plan import Plan
    from kpatch_lab.series.model import Selection
    from kpatch_lab.series.reader import read_series

    chosen = Selection(**selection)
    source = read_series((*inputs, *more), chosen) if inputs else None
    new_series(name, source, Plan(base=base, tree=chosen.tree))
    repository = chosen.tree or (source and source.tree)
    words = ["kpatch-lab", "edit", str(name), *(["--tree", str(repository)] * bool(repository))]
    click.echo(printable(f"Made {name}. Next: {shlex.join(words)}"), err=True)


@click.command()
@click.argument("name", shell_complete=series_names)
@_base
@tree_option()
@click.option(
    "--reload",
    is_flag=True,
    help="Load the patch files into the work tree anew. Commits that were not exported get a tag.",
)
def edit(name: str, base: str | None, tree: Path | None, reload: bool) -> None:
    """Make NAME/linux, a git work tree with the series as commits, and print its path.

    From then on `run NAME` tests what is there, committed or not.
    """
    from kpatch_lab.authoring.edit import edit_series
    from kpatch_lab.prepare.plan import Plan

    path = edit_series(name, Plan(base=base, tree=tree), reload=reload)
    click.echo(printable(str(path)))


@click.command()
@click.argument("name", shell_complete=series_names)
@click.option(
    "--cover-letter", is_flag=True, help="Add a cover letter, with the patches' list and diffstat."
)
@click.option(
    "--reroll",
    is_flag=True,
    help="Make the next revision, with a cover letter and a range-diff against the patch files.",
)
@click.option(
    "--since", metavar="COMMIT", help="With --reroll, the last commit of the previous revision."
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write to this directory, and leave NAME as it is.",
)
@click.option("--force", is_flag=True, help="Set aside patch files that were changed by hand.")
def export(name: str, **options: Any) -> None:
    """Write the commits of NAME/linux back as patch files, and print their paths."""
    from kpatch_lab.authoring.export import ExportPlan, export_series

    paths = export_series(name, ExportPlan(**options))
    for path in paths:
        click.echo(printable(str(path)))
