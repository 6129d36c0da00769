"""Usage: derive_config.py [SEED...]  How many of 30 random C files the derived config enables.

The files are drawn from those in drivers/, fs/, net/, mm/ and kernel/ that allmodconfig builds on
x86-64. Each gets a patch of its own. The judge is kbuild: make reads the tree's Makefile.build for
each folder on the way to the file, under the derived .config. Nothing is compiled.
"""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from kpatch_lab.build.config.request import format_options
from kpatch_lab.core.cache import Cache
from kpatch_lab.prepare.config.derive import derived_kernels
from kpatch_lab.prepare.kernels import Kernels
from kpatch_lab.prepare.pipeline import prepare_kernels
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.prepare.trees import prepare_trees
from kpatch_lab.series.model import Patch, Series

FOLDERS = ("drivers/", "fs/", "net/", "mm/", "kernel/")
DRAWN, TARGET = 30, 27
OPTIONS = Plan(base="6.12", no_derive=True)
LISTING = """
include config
include $(srctree)/scripts/Makefile.build
$(info y $(if $(need-builtin),$(real-obj-y) $(lib-y)))
$(info m $(real-obj-m))
$(info folders $(subdir-ym))
listing: ; @:
"""


def built_files(tree, config, enters):
    """For each C file that kbuild would compile: y or m, and the folders that lead to it."""
    found = defaultdict(lambda: ["m", set()])
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "config").write_text(config)
        Path(scratch, "Makefile").write_text(LISTING)
        todo = [((".",), "1")]
        while todo:
            chain, built_in = todo.pop()
            given = {"srctree": tree, "VPATH": tree, "obj": chain[-1], "need-builtin": built_in}
            given |= {"need-modorder": 1, "SRCARCH": "x86", "ARCH": "x86", "CC": "true"}
            argv = ["make", "-rR", "listing", *(f"{name}={value}" for name, value in given.items())]
            said = subprocess.check_output(argv, cwd=scratch, text=True).splitlines()[-3:]
            lists = {line.split()[0]: set(map(os.path.normpath, line.split()[1:])) for line in said}
            for how in "my":
                for name in (f"{obj[:-2]}.c" for obj in lists[how] if obj.endswith(".o")):
                    if name.startswith(FOLDERS) and Path(tree, name).is_file():
                        found[name][0] = max(found[name][0], how)
                        found[name][1].update(chain)
            for folder in filter(enters, lists["folders"]):
                todo.append(((*chain, folder), "1" * (f"{folder}/built-in.a" in lists["y"])))
    return found


def in_the_folders(folder):
    return f"{folder}/".startswith(FOLDERS)


def population(kernels):
    with kernels.builder.workspace(kernels.trees.base) as workspace:
        assert not workspace.make("KCONFIG_CONFIG=.config.all", "allmodconfig").returncode
        config = (workspace.objects / ".config.all").read_text()
        return built_files(workspace.source, config, in_the_folders)


def derive_for(host, base, path):
    """The kernels of a series that adds a line to `path`, and the seconds that deriving took."""
    first = base.store.read(base.base, path).splitlines(keepends=True)[0]
    diff = f"--- a/{path}\n+++ b/{path}\n@@ -1 +1,2 @@\n+int added;\n ".encode() + first
    series = Series(path, (Patch(1, "Add a line", "", diff, path),))
    trees = prepare_trees(Cache.open(), series, OPTIONS)
    started = time.monotonic()
    return derived_kernels(Kernels(host, trees)), time.monotonic() - started


def measure(host, plain, every, seed):
    enabled, sizes, seconds = [], [], []
    plain_text = format_options(plain.base_config)
    drawn = random.Random(seed).sample(sorted(every), DRAWN)
    with plain.builder.workspace(plain.trees.base) as workspace:
        already = built_files(workspace.source, plain_text, in_the_folders).keys() & drawn
    for path in drawn:
        kernels, took = derive_for(host, plain.trees, path)
        config = kernels.patched_config
        with plain.builder.workspace(plain.trees.base) as workspace:
            built = built_files(
                workspace.source, format_options(config), every[path][1].__contains__
            )
        how = built[path][0] if path in built else "-"
        enabled += [how] if path in built else []
        sizes.append(
            sum(value in "ym" and plain.base_config.get(n) != value for n, value in config.items())
        )
        seconds.append(took)
        print(
            how,
            path,
            *(name for name, value in kernels.wanted_options.items() if value != "n"),
            flush=True,
        )
    print(
        f"seed {seed}: {len(enabled)} of {DRAWN} enabled (target {TARGET}; plain: {len(already)}), "
        f"{enabled.count('y')} built in; options gained: median {statistics.median(sizes):.0f}, "
        f"most {max(sizes)}; median {statistics.median(seconds):.1f} s"
    )
    return len(enabled) >= TARGET


def main(seeds):
    plain = prepare_kernels(Series("none"), OPTIONS)
    host = plain.host
    every = population(plain)
    print(f"Linux {plain.trees.found.version}: drawing from {len(every)} files", flush=True)
    met = [measure(host, plain, every, seed) for seed in seeds]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main([int(word) for word in sys.argv[1:]] or [2]))
