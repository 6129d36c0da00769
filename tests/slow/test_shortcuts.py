"""The shortcuts on the standard kernel: the same verdicts, and the code of a clean build."""

import random
from dataclasses import replace

from kpatch_lab.build.objects.records import linked_objects
from kpatch_lab.prepare.pipeline import prepare_kernels
from kpatch_lab.prepare.plan import Plan
from kpatch_lab.series.reader import read_series
from kpatch_lab.source.base import find_release
from tests.support.lab import base_file, by_name, charges, diff, gate, run, write_patch
from tests.support.objects import loaded_sections, meaning_of

SYSFS, SHOWN = "fs/ext4/sysfs.c", 'return sysfs_emit(buf, "supported\\n");'
CHECK = """
@pytest.mark.proves
def test_it(guest):
    assert "ext4" in guest.run("cat /proc/filesystems").stdout
    assert "frog" in guest.run("cat /sys/fs/ext4/features/lazy_itable_init").stdout
"""


def edited(directory, statement):
    old = base_file(SYSFS)
    assert old.count(SHOWN) == 1
    new = old.replace(SHOWN, f'{{ {statement}; return sysfs_emit(buf, "frog\\n"); }}')
    write_patch(directory / "edit.patch", "edit", diff(SYSFS, old, new))
    return run(directory, directory / "edit.patch", "--base", "6.12", checks=CHECK)


def has_modules(result):
    return any("guests load these as modules" in note for note in result["notes"])


def test_a_file_system_is_a_module_that_a_check_need_not_load(tmp_path):
    status, result = edited(tmp_path, "(void)0")

    assert (status, has_modules(result), list(by_name(result))) == (0, True, ["test_it"])
    assert result["coverage"]["executed"] == result["coverage"]["changed"] == 1


def test_its_crash_is_that_of_the_patch(tmp_path):
    status, result = edited(tmp_path, "char *volatile gone = kmalloc(8, 0); kfree(gone); *gone = 1")

    (crash,) = by_name(result)["test_it"]["patched"]["crashes"]
    assert (status, has_modules(result)) == (1, True)
    assert crash["title"].endswith("in ext4_attr_show")
    assert (SYSFS, 1) in [(frame["file"], frame["patch"]) for frame in crash["frames"]]


def test_code_that_only_links_when_built_in_is_built_in(tmp_path):
    status, result = edited(tmp_path, "extern int nr_threads; WRITE_ONCE(*buf, nr_threads)")

    assert (status, has_modules(result)) == (0, False)


def test_one_link_shows_a_symbol_that_a_later_patch_brings(tmp_path):
    texts = {
        "kernel/range.c": "int frogs(void);\nint (*count_frogs)(void) = frogs;\n",
        "mm/mmzone.c": "int frogs(void);\nint frogs(void)\n{\n\treturn 1;\n}\n",
    }
    for number, (path, text) in enumerate(texts.items(), 1):
        change = diff(path, base_file(path), base_file(path) + text)
        write_patch(tmp_path / "series" / f"{number}.patch", f"step {number}", change)
    _, result = gate(tmp_path, tmp_path / "series", "--defconfig", "standard")

    assert [charge[:2] for charge in charges(result, "build")] == [("build", 1)]


def real_change(kernels, directory):
    """A file of an older point release, of which this config has an object in `directory`."""
    store, base = kernels.trees.store, kernels.trees.base
    older = find_release(store, "6.12.107").source
    paths = sorted(kernels.base.compiled_files.intersection(store.changed_files(older, base)))
    paths = [path for path in paths if path.startswith(directory) and path.endswith(".c")]
    for path in random.Random(0).sample(paths, len(paths)):
        old, new = base_file(path), store.read(older, path).decode()
        if abs(len(old) - len(new)) < 200:  # a larger one seldom builds alone
            return diff(path, old, new)
    raise AssertionError(directory)


def test_real_changes_give_the_objects_and_the_kernel_of_a_clean_build(tmp_path):
    plan = Plan(base="6.12", defconfig="standard", no_derive=True, no_sandbox=True)
    header, place = "include/net/dst.h", "int dst_discard_out("
    old = base_file(header)
    changes = [diff(header, old, old.replace(place, f"void hop(struct dst_entry *dst);\n{place}"))]
    write_patch(tmp_path / "0.patch", "declare", changes[0])
    first = prepare_kernels(read_series([str(tmp_path)]), plan)
    for number, directory in enumerate(("mm/", "net/ipv4/", "net/sctp/"), 1):
        write_patch(tmp_path / f"{number}.patch", directory, real_change(first, directory))
    kernels = prepare_kernels(read_series([str(tmp_path)]), plan)
    trees, config, seen = kernels.trees, kernels.base_config, []

    for builder, sources in (
        (kernels.builder, [trees.base, *trees.after_each]),
        (replace(kernels.builder, takes_shortcuts=False), [trees.patched]),
    ):
        with builder.workspace(sources[0]) as workspace:
            if not builder.takes_shortcuts:
                workspace.forget_objects()
            for source in sources:
                workspace.checkout(source)
                builder.compile(workspace, source, config, "it")
            objects = workspace.objects
            linked = [objects / "vmlinux", *objects.rglob("*.ko")]
            seen.append({name: meaning_of(objects / name) for name in linked_objects(workspace)})
            seen[-1] |= {str(own.relative_to(objects)): loaded_sections(own) for own in linked}
    assert [name for name in seen[1] if seen[0].get(name) != seen[1][name]] == []
