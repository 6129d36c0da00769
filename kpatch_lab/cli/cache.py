"""kpatch-lab cache"""

from typing import TYPE_CHECKING

import click

from kpatch_lab.core.text import printable

if TYPE_CHECKING:
    from kpatch_lab.core.pruning import CacheItem


@click.command()
@click.option("--prune", is_flag=True, help="Remove the least recently used, down to the cap.")
@click.option(
    "--max-size",
    metavar="SIZE",
    help="Prune down to this, as in 10G.  [default: $KPATCH_LAB_CACHE_MAX, or 30G]",
)
@click.option("--json", "as_json", is_flag=True, help="Print the sizes as JSON, in bytes.")
def cache(prune: bool, max_size: str | None, as_json: bool) -> None:
    """Show the size of the cache, or prune it.

    What a running command uses, and what holds your own work, is never removed.
    """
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
