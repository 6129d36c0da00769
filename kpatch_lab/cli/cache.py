"""kpatch-lab cache"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kpatch_lab.cli.common import INPUT_FILE, arch_option, tree_option
from kpatch_lab.core.text import printable

if TYPE_CHECKING:
    from kpatch_lab.core.pruning import CacheItem

_DEFCONFIGS = ("small", "standard")


@click.command()
@click.option("--prune", is_flag=True, help="Remove the least recently used, down to the cap.")
@click.option(
    "--max-size",
    metavar="SIZE",
    help="Prune down to this, as in 10G.  [default: $KPATCH_LAB_CACHE_MAX, or 30G]",
)
@click.option("--json", "as_json", is_flag=True, help="Print the sizes as JSON, in bytes.")
@click.option(
    "--export",
    "exported",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Build a base, and write its source and objects to this file.",
)
@click.option(
    "--import",
    "imported",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Check a file that --export wrote, and add it to the cache.",
)
@click.option(
    "--base", metavar="VERSION|REF", help="The base to export [default: the one that exec boots]."
)
@tree_option(help="Export a base from this git repository.")
@arch_option(help="An architecture to export. May be repeated.  [default: x86_64]")
@click.option("--llvm", is_flag=True, help="Export what clang builds.")
@click.option(
    "--defconfig",
    type=click.Choice(_DEFCONFIGS, case_sensitive=False),
    help="Export only this of the lab's configs.",
)
@click.option("--base-config", type=INPUT_FILE, help="Export this whole .config instead.")
@click.option("--profile", metavar="NAME", help="The detectors of the exported kernels.")
@click.option("--no-sandbox", is_flag=True, help="Build outside bubblewrap.")
def cache(
    prune: bool,
    max_size: str | None,
    as_json: bool,
    exported: Path | None,
    imported: Path | None,
    **given: Any,
) -> None:
    """Show the size of the cache, prune it, or move a built base to another machine.

    What a running command uses, and what holds your own work, is never removed.
    """
    if not exported and (named := [name for name, value in given.items() if value]):
        raise click.UsageError(f"--{named[0].replace('_', '-')} goes with --export.")
    if exported or imported:
        if prune or max_size or as_json:
            raise click.UsageError(
                "--export and --import go without --prune, --max-size and --json."
            )
        _move(imported, exported, given)
    else:
        _show(prune, max_size, as_json)


def _move(imported: Path | None, exported: Path | None, given: dict[str, Any]) -> None:
    from kpatch_lab.bundle.cache_archive import export_base, import_base
    from kpatch_lab.prepare.plan import Plan

    if imported:
        moved = import_base(imported)
        click.echo(printable(f"Imported {moved.base}, with {moved.objects} files of ccache."))
    if exported:
        one = given["defconfig"] or given["base_config"]
        plans = [
            replace(Plan(**given), arch=arch, defconfig=defconfig)
            for arch in [(name,) for name in dict.fromkeys(given["arch"])] or [()]
            for defconfig in ([given["defconfig"]] if one else _DEFCONFIGS)
        ]
        moved = export_base(exported, plans)
        click.echo(printable(f"Exported {moved.base}, with {moved.objects} files of ccache."))


def _show(prune: bool, max_size: str | None, as_json: bool) -> None:
    if max_size is not None and not prune:
        raise click.UsageError("--max-size goes with --prune.")
    from kpatch_lab.core import escaping, pruning
    from kpatch_lab.core.cache import Cache, size_cap
    from kpatch_lab.core.sizes import parse_size, size_text

    cap = size_cap() if max_size is None else parse_size(max_size, "--max-size")
    opened = Cache.open()
    done = pruning.prune(opened, cap) if prune else pruning.Pruned([], pruning.survey(opened))
    sizes, size, freed = _by_kind(done.left), *map(pruning.total, (done.left, done.removed))
    if as_json:
        told = {"size": size, "max_size": cap, "removed": freed, "kinds": sizes}
        click.echo(escaping.as_json({"folder": str(opened.root), **told}), nl=False)
        return
    click.echo(printable(str(opened.root)))
    limit = "the cap" if max_size is None else "asked for"
    for kind, own in {**sizes, "in all": size, limit: cap}.items():
        click.echo(f"{size_text(own):>12}  {printable(kind)}")
    if prune:
        rest = " The rest is in use, or not the lab's to remove." if size > cap else ""
        click.echo(f"Removed {size_text(freed)}.{rest}")


def _by_kind(items: list["CacheItem"]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for item in items:
        sizes[item.kind] = sizes.get(item.kind, 0) + item.size
    return dict(sorted(sizes.items(), key=lambda pair: -pair[1]))
