"""Usage: leaf_options.py [OPTION...]  What enabling an option costs on the standard kernel.

For each, the standard kernel's objects are brought up to date first. An object counts as compiled
again if make ran the compiler for it, even where ccache had the answer.
"""

import sys
import time

from kpatch_lab.build.objects.records import COMPILING, all_records
from kpatch_lab.prepare.pipeline import prepare_kernels
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.model import Series

OPTIONS = ("BTRFS_FS", "NET_SCH_CAKE", "E1000E")


def kernels_with(*options):
    config = tuple(f"CONFIG_{name}=y" for name in options)
    return prepare_kernels(Series("none"), Plan(base="6.12", defconfig="standard", config=config))


def build(kernels):
    """The objects that were compiled, and those that the kernel has."""
    builder, source, config = kernels.builder, kernels.trees.base, kernels.patched_config
    with builder.workspace(source) as workspace:
        log = builder.compile(workspace, source, config, "the kernel")
        kernel = builder.keep(workspace, source, config, log)
        made = {record.target for record in all_records(workspace, ".o.cmd") if record.target}
    compiled = {found[1] for line in log.splitlines() if (found := COMPILING.match(line))}
    sources = {path.rpartition(".")[0] for path in kernel.compiled_files}
    return compiled, {name for name in made if name.removesuffix(".o") in sources}


def main():
    print("| Option | Its own objects | Others compiled again | Seconds |\n|---|---|---|---|")
    for option in sys.argv[1:] or OPTIONS:
        _, standard = build(kernels_with())
        started = time.monotonic()
        compiled, _ = build(kernels_with(option))
        again = compiled & standard
        share = f"{len(again)} of {len(standard)} ({len(again) / len(standard):.1%})"
        seconds = time.monotonic() - started
        print(f"| `{option}` | {len(compiled - standard)} | {share} | {seconds:.0f} |", flush=True)
        print(*sorted(again), file=sys.stderr)


if __name__ == "__main__":
    main()
