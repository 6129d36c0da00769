"""A kernel that was built on from another has the same code and data as a clean build."""

from dataclasses import replace

import pytest

from kpatch_lab.build.builder import Builder
from kpatch_lab.build.confinement import discard
from kpatch_lab.build.workspace import Workspace
from kpatch_lab.prepare.pipeline import prepare_kernels
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.reader import read_series
from tests.support.lab import base_file, diff, write_patch
from tests.support.objects import loaded_sections

FUNCTION = "int lab_{0}(void);\nint lab_{0}(void)\n{{\n\treturn {1};\n}}\n"
USER = f"""#include "lab.h"
#ifndef LAB_FLAG
#define LAB_FLAG 0
#endif
{FUNCTION.format("own", "LAB_HEADER + LAB_FLAG + CONFIG_LAB_VALUE")}"""
MODULE = '#include <linux/module.h>\nMODULE_LICENSE("GPL");\nMODULE_DESCRIPTION("A test");\n'
SCRIPT, BRK = "arch/x86/kernel/vmlinux.lds.S", ". += 64 * 1024;"
# Each step is (file, old text, new text). No old text appends, and no new text deletes the file.
START = [
    ("kernel/lab.c", None, USER),
    ("kernel/lab.h", None, "#define LAB_HEADER 1\n"),
    ("kernel/lab-gone.c", None, FUNCTION.format("gone", 1)),
    ("kernel/lab-module.c", None, MODULE + FUNCTION.format("module", 1)),
    ("kernel/Makefile", None, "obj-y += lab.o lab-gone.o\nobj-m += lab-module.o\n"),
    ("kernel/Kconfig.hz", None, "\nconfig LAB_VALUE\n\tint\n\tdefault 10\n"),
]
STEPS = {
    "C files: built in, in a module, and included by another": [
        ("kernel/lab.c", None, FUNCTION.format("more", 2)),
        ("kernel/lab-module.c", "return 1", "return 2"),
        ("kernel/sched/idle.c", None, FUNCTION.format("included", 3)),
        ("drivers/base/firmware.c", None, FUNCTION.format("deep", 4)),
    ],
    "a C file that goes into the vDSO": [
        ("lib/vdso/gettimeofday.c", "tv->tv_usec = (u32)", "tv->tv_usec = 1 + (u32)")
    ],
    "a header": [("kernel/lab.h", "1", "2")],
    "a Makefile": [("kernel/Makefile", None, "CFLAGS_lab.o := -DLAB_FLAG=100\n")],
    "Kconfig": [("kernel/Kconfig.hz", "default 10\n", "default 20\n")],
    "a linker script": [(SCRIPT, BRK, ". += 128 * 1024;")],
    "a deleted file": [("kernel/lab-gone.c", None, None), ("kernel/Makefile", " lab-gone.o", "")],
}


def write_steps(directory):
    files = {}
    for number, edits in enumerate([START, *STEPS.values()], 1):
        diffs = []
        for name, old, new in edits:
            before = files.get(name, "" if "/lab" in name else None)
            before = base_file(name) if before is None else before
            if new is None:
                removal = diff(name, before, "").replace(f"+++ b/{name}", "+++ /dev/null")
                diffs.append(removal.replace("\n", "\ndeleted file mode 100644\n", 1))
                continue
            assert old is None or before.count(old) == 1, name
            files[name] = before + new if old is None else before.replace(old, new)
            diffs.append(diff(name, before, files[name]))
        write_patch(directory / f"{number}.patch", f"step {number}", *diffs)
    return directory


def code_and_data(objects):
    return [loaded_sections(objects / name) for name in ("vmlinux", "kernel/lab-module.ko")]


@pytest.fixture
def clean_build(tmp_path):
    """In a workspace of its own, without any object. It shares ccache, which goes by content."""

    def build(builder: Builder, source, config):
        aside = replace(builder, line="clean")
        with aside.workspace(source) as workspace:
            discard(workspace.objects)
            workspace.objects.mkdir()
            aside.compile(workspace, source, config, "a clean kernel")
            roots.add(workspace.root)
            return code_and_data(workspace.objects)

    roots = set()
    yield build
    for root in roots:
        discard(root)


def test_each_kind_of_change(tmp_path, clean_build, monkeypatch):
    series = read_series([str(write_steps(tmp_path / "series"))])
    kernels = prepare_kernels(series, Plan(base="6.12", no_derive=True))
    builder, last, shortcuts = kernels.builder, None, []
    narrowed = Workspace.narrowed_to
    monkeypatch.setattr(
        Workspace, "narrowed_to", lambda *args: shortcuts.append(step) or narrowed(*args)
    )

    for number, step in enumerate(["the start", *STEPS], 1):
        source, config = kernels.trees.after_each[number - 1], kernels.config_after(number)
        with builder.workspace(source) as workspace:
            builder.compile(workspace, source, config, step)
            built = code_and_data(workspace.objects)
        assert built != last, f"{step} changes nothing"
        if last:
            assert built == clean_build(builder, source, config), step
        last = built
    assert shortcuts == list(STEPS)[:1]
