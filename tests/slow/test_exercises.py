"""Patches that bring no check, on the standard kernel: with planted bugs, and sound."""

import shlex

import pytest

from tests.support.lab import appended, base_file, by_name, diff, run, write_patch

PROC_FILE = """
#include <linux/proc_fs.h>
#include <linux/seq_file.h>

static int frogs = 4, *counted = COUNTED;

static int frogs_show(struct seq_file *m, void *unused)
{
	seq_printf(m, "%d of %d\\n", *READ_ONCE(counted), frogs++);
	return 0;
}

static int __init frogs_init(void)
{
	proc_create_single("frogs", 0444, NULL, frogs_show);
	return 0;
}
late_initcall(frogs_init);
"""
MODULE = """// SPDX-License-Identifier: GPL-2.0
#include <linux/debugfs.h>
#include <linux/module.h>
#include <linux/slab.h>

static DEFINE_MUTEX(pond_lock);
static struct dentry *pond_file;
static char *water;

static ssize_t pond_read(struct file *file, char __user *to, size_t count, loff_t *at)
{
	char *first, *second = NULL;
	ssize_t ret = -ENOMEM;

	first = kstrdup("deep\\n", GFP_KERNEL);
	if (!first)
		return ret;
	second = kmemdup(first, 5, GFP_KERNEL);
	if (!second) {
		pr_info("no memory\\n");
		EARLY_FREE
		goto out;
	}
	ret = simple_read_from_buffer(to, count, at, second, 5);
out:
	kfree(second);
	kfree(first);
	return ret;
}

static ssize_t pond_write(struct file *file, const char __user *from, size_t count, loff_t *at)
{
	mutex_lock(&pond_lock);
	if (copy_from_user(water, from, min(count, 8ul))) {
		UNLOCK
		return -EFAULT;
	}
	mutex_unlock(&pond_lock);
	return count;
}

static const struct file_operations pond_fops = { .read = pond_read, .write = pond_write };

static int __init pond_init(void)
{
	water = kzalloc(200, GFP_KERNEL);
	if (!water)
		return -ENOMEM;
	pond_file = debugfs_create_file("pond", 0600, NULL, NULL, &pond_fops);
	return 0;
}
module_init(pond_init);

static void __exit pond_exit(void)
{
	debugfs_remove(pond_file);
	LAST_FREE
}
module_exit(pond_exit);

MODULE_DESCRIPTION("A pond");
MODULE_LICENSE("GPL");
"""
LEAKING_BOOT = """
#include <linux/slab.h>

static int __init spring_init(void)
{
	return kstrdup("water", GFP_KERNEL) ? 0 : -ENOMEM;
}
early_initcall(spring_init);
"""
TBF, DEQUEUE = "net/sched/sch_tbf.c", "\t\t\tq->t_c = now;\n"


def proc_file(is_sound):
    return appended(
        "kernel/ksysfs.c", PROC_FILE.replace("COUNTED", "&frogs" if is_sound else "NULL")
    )


def qdisc(is_sound):
    old = base_file(TBF)
    pointer = "&q->limit" if is_sound else "(u32 *)skb->next"
    new = f"\t\t\tWRITE_ONCE(q->limit, READ_ONCE(*({pointer})));\n{DEQUEUE}"
    assert old.count(DEQUEUE) == 1
    return diff(TBF, old, old.replace(DEQUEUE, new))


def module(is_sound):
    source = MODULE
    for name, sound, planted in (
        ("EARLY_FREE", "", "kfree(first);"),
        ("UNLOCK", "mutex_unlock(&pond_lock);", ""),
        ("LAST_FREE", "kfree(water);", ""),
    ):
        source = source.replace(name, sound if is_sound else planted)
    return appended("kernel/Makefile", "obj-m += pond.o\n") + diff("kernel/pond.c", "", source)


def judged(directory, command, *diffs):
    for number, text in enumerate(diffs, 1):
        write_patch(directory / "series" / f"{number}.patch", f"step {number}", text)
    return run(directory, directory / "series", "--base", "6.12", "--budget", 900, command=command)


def failures(result):
    """The titles of what each failed exercise found."""
    return {
        name: [crash["title"] for crash in check["patched"]["crashes"]]
        for name, check in by_name(result).items()
        if check["id"].startswith("exercise::") and check["outcome"] in ("regressed", "failing")
    }


@pytest.fixture(scope="module")
def crashes(tmp_path_factory):
    return judged(tmp_path_factory.mktemp("crashes"), "gate", proc_file(False), qdisc(False))


@pytest.fixture(scope="module")
def error_paths(tmp_path_factory):
    status, result = judged(tmp_path_factory.mktemp("paths"), "run", module(False))
    assert status == 1
    return failures(result)


@pytest.mark.parametrize(
    ("exercise", "function", "patch"), [("files", "frogs_show", 1), ("qdisc:tbf", "tbf_dequeue", 2)]
)
def test_a_crash_is_found_and_blamed_on_its_patch(crashes, exercise, function, patch):
    status, result = crashes
    (finding,) = (own for own in result["findings"] if f"::{exercise} fail" in own["message"])
    commands = [shlex.split(note) for note in result["notes"] if note.startswith("To repeat it")]

    assert (status, finding["patch"]) == (1, patch)
    assert failures(result)[exercise][0].endswith(f" in {function}")
    assert ["--exercise", exercise] in [command[-2:] for command in commands]


def test_a_double_free_on_an_error_path(error_paths):
    (name,) = (name for name in error_paths if "kmemdup() fails in pond_read()" in name)
    assert "KASAN: double-free in pond_read" in error_paths[name]


def test_a_mutex_left_held_on_an_error_path(error_paths):
    (name,) = (name for name in error_paths if "copy_from_user() fails in pond_write()" in name)
    assert "WARNING: lock held when returning to user space in pond_write" in error_paths[name]


def test_a_leak_at_unload(error_paths):
    assert "memory leak in pond_init" in error_paths["files"]


def test_the_sound_versions_pass(tmp_path):
    status, result = judged(tmp_path, "run", proc_file(True), qdisc(True), module(True))

    assert (status, result["cause"]) == (0, "")
    assert result["coverage"]["executed"] == result["coverage"]["changed"]


def test_a_check_makes_a_call_fail(tmp_path):
    write_patch(tmp_path / "pond.patch", "add a pond", module(True))
    checks = """
    @pytest.mark.proves
    @pytest.mark.parametrize(("nth", "fails"), [(1, True), (2, True), (3, False)])
    def test_no_memory(guest, nth, fails):
        guest.run("modprobe pond", check=True)
        with guest.failing_in("pond_read", nth=nth) as failure:
            done = guest.run("dd if=/sys/kernel/debug/pond count=1")
        assert failure.happened == fails == ("Cannot allocate memory" in done.stderr)
    """
    options = ("--base", "6.12", "--defconfig", "standard")
    _, result = run(tmp_path, tmp_path / "pond.patch", *options, checks=checks)

    own = [check["outcome"] for check in result["checks"] if "test_no_memory" in check["id"]]
    assert own == ["fixed"] * 3


def test_a_kunit_test_of_the_tree_finds_a_wrong_result(tmp_path):
    path, right = "lib/math/int_pow.c", "\tu64 result = 1;\n"
    old = base_file(path)
    assert old.count(right) == 1
    wrong = old.replace(right, f"{right}\n\tif (exp == 5)\n\t\treturn 0;\n")
    status, result = judged(tmp_path, "run", diff(path, old, wrong))

    (check,) = (own for own in result["checks"] if own["id"].startswith("exercise::kunit:"))
    assert (status, check["outcome"]) == (1, "regressed")
    assert "not ok int_pow_test" in check["patched"]["detail"]


def test_a_leak_in_the_boot_is_found_where_no_exercise_fits(tmp_path):
    status, result = judged(tmp_path, "run", appended("init/version.c", LEAKING_BOOT))

    assert (status, failures(result)) == (1, {"idle": ["memory leak in spring_init"]})


def test_an_exercise_whose_package_is_unknown_is_left_out(tmp_path, monkeypatch):
    (own := tmp_path / "own").mkdir()
    text = 'paths = "init/version.c"\nguest.packages = "no-such-pond"\ncommand = "true"\n'
    (own / "dry.toml").write_text(text)
    monkeypatch.setenv("KPATCH_LAB_EXERCISES", str(own))
    status, result = judged(tmp_path, "run", appended("init/version.c", LEAKING_BOOT))

    assert status == 1
    assert any("dry was left out" in note and "no-such-pond" in note for note in result["notes"])
