"""A pass needs changed code that ran, on real kernels."""

import pytest

from tests.support.lab import (
    appended,
    base_file,
    built_in,
    diff,
    messages,
    outcomes,
    run,
    write_patch,
)

POND = """
#define POND_TWICE(x) pr_info("pond %u\\n", (x) * 2)
#define POND_NEVER(x) pr_info("pond %u\\n", (x) * 3)

static inline void pond_unused(void)
{
	pr_info("pond unused\\n");
}

u64 pond_level;

static noinline u32 pond_clamp(u32 delta, u32 cwnd)
{
	if (delta > cwnd)
		delta = cwnd;
	return delta;
}

static int pond_set(void *data, u64 value)
{
	if (value == 99) {
		POND_NEVER((u32)value);
		return -ERANGE;
	}
	if (IS_ENABLED(CONFIG_POND_OF_NO_KCONFIG))
		pr_info("pond is on\\n");
	POND_TWICE((u32)value);
	pond_level = pond_clamp(value,
				pond_level + 4);
	return 0;
}
DEFINE_DEBUGFS_ATTRIBUTE(pond_fops, NULL, pond_set, "%llu\\n");

static int __init pond_init(void)
{
	debugfs_create_file_unsafe("pond", 0200, NULL, NULL, &pond_fops);
	return 0;
}
late_initcall(pond_init);
"""
NOBODY_CALLS = """
int pond_count(void);
int pond_count(void)
{
	return *(volatile int *)NULL;
}
"""
WAYS_OUT = """
static noinline int reed_check(u64 value)
{
	int err = 0;

	if (value == 90)
		return -EDOM;
	pr_info("reed grows\\n");
	if (value == 91)
		goto out;
	pr_info("reed is high\\n");
	if (value == 92) {
		err = -ERANGE;
		goto out;
	}
	pr_info("reed is cut\\n");
out:
	pr_info("reed: %d\\n", err);
	return err;
}

static int reed_set(void *data, u64 value)
{
	return reed_check(value);
}
DEFINE_DEBUGFS_ATTRIBUTE(reed_fops, NULL, reed_set, "%llu\\n");

static int __init reed_init(void)
{
	debugfs_create_file_unsafe("pond", 0200, NULL, NULL, &reed_fops);
	return 0;
}
late_initcall(reed_init);
"""
WRITES = """
    def test_write(guest):
        guest.run("echo 7 >/sys/kernel/debug/pond")
"""
PROVES = """
    @pytest.mark.proves
    def test_write(guest):
        assert guest.run("echo 7 >/sys/kernel/debug/pond").returncode == 0
"""


def executed(result):
    lines = (line for file in result["diff"] for line in file["lines"] if line["patch"])
    return {line["text"].strip(): line["executed"] for line in lines}


def objections(result):
    return [
        (finding["kind"], finding["patch"], finding["message"].partition("\n")[0])
        for finding in result["findings"]
        if finding["severity"] == "inconclusive"
    ]


@pytest.fixture
def pond(tmp_path):
    return write_patch(tmp_path / "s/1.patch", "pond", built_in(POND + NOBODY_CALLS)).parent


@pytest.mark.smoke
def test_functions_that_nothing_entered_are_named(tmp_path, pond):
    status, result = run(tmp_path, pond, "--base", "6.12", checks=WRITES)

    assert (status, outcomes(result)) == (3, {"test_write": "held"})
    assert objections(result) == [
        ("not-compiled", 1, "What patch 1 changes in pond_unused() went into no kernel."),
        ("not-executed", 1, "What patch 1 changes in pond_count(), POND_NEVER() never ran."),
    ]
    ran = executed(result)
    assert ran["delta = cwnd;"] is ran["pond_level + 4);"] is True
    assert ran['#define POND_TWICE(x) pr_info("pond %u\\n", (x) * 2)'] is True
    assert ran["return -ERANGE;"] is ran["return *(volatile int *)NULL;"] is False
    assert ran["u64 pond_level;"] is ran['pr_info("pond is on\\n");'] is None
    # Were this line to count, a patch that is wholly behind it would pass.
    assert ran["if (IS_ENABLED(CONFIG_POND_OF_NO_KCONFIG))"] is None
    assert result["coverage"] == {"changed": 18, "executed": 11, "not_compiled": 3, "accepted": []}


def test_a_fixed_check_leaves_them_a_warning(tmp_path, pond):
    status, result = run(tmp_path, pond, "--base", "6.12", checks=PROVES)
    assert (status, outcomes(result)) == (0, {"test_write": "fixed"})
    assert "never ran" in messages(result, "not-executed")[0]


def test_the_author_and_a_policy_can_accept_them(tmp_path, pond):
    (pond / "series.toml").write_text('[policy.accept]\npond_count = "needs a pond"\n')
    assert run(tmp_path, pond, "--base", "6.12", checks=WRITES)[0] == 3

    (tmp_path / "ci.toml").write_text('[policy.accept]\n"kernel/*" = "no hardware here"\n')
    policy = ("--policy", tmp_path / "ci.toml")
    status, result = run(tmp_path, pond, "--base", "6.12", *policy, checks=WRITES)
    accepted = {entry["name"]: entry["reason"] for entry in result["coverage"]["accepted"]}
    assert (status, accepted["pond_count"]) == (0, "needs a pond")
    assert accepted["pond_unused"] == "no hardware here"


def test_a_fixed_check_does_not_vouch_for_another_patch(tmp_path):
    name, before = "kernel/ksysfs.c", base_file("kernel/ksysfs.c")
    first = built_in(POND)
    between = before + "".join(row[1:] for row in first.splitlines(True)[7:] if row[0] == "+")
    write_patch(tmp_path / "s/1.patch", "pond", first)
    write_patch(tmp_path / "s/2.patch", "count", diff(name, between, between + NOBODY_CALLS))

    status, result = run(tmp_path, tmp_path / "s", "--base", "6.12", checks=PROVES)
    assert (status, outcomes(result)) == (3, {"test_write": "fixed"})
    assert objections(result) == [
        ("not-executed", 2, "What patch 2 changes in pond_count() never ran.")
    ]


def test_a_series_of_tools_alone_shows_nothing(tmp_path):
    patch = write_patch(tmp_path / "1.patch", "perf", appended("tools/perf/perf.c", "no C\n"))
    status, result = run(tmp_path, patch, "--base", "6.12")
    assert status == 3
    assert "tools/perf/perf.c is no part of the kernel" in result["cause"]


def module(name):
    return f"""#include <linux/module.h>

static int fill(const char *value, const struct kernel_param *param)
{{
	pr_info("{name} fills\\n");
	return 0;
}}
module_param_call(fill, fill, NULL, NULL, 0200);

static int __init {name}_init(void)
{{
	pr_info("{name} starts\\n");
	return 0;
}}
module_init({name}_init);

static void __exit {name}_exit(void)
{{
	pr_info("{name} ends\\n");
}}
module_exit({name}_exit);
MODULE_DESCRIPTION("A test");
MODULE_LICENSE("GPL");
"""


def test_modules_that_take_each_others_addresses_are_told_apart(tmp_path):
    patch = write_patch(
        tmp_path / "1.patch",
        "modules",
        appended("kernel/Makefile", "obj-m += pond.o reed.o\n"),
        *(diff(f"kernel/{name}.c", "", module(name)) for name in ("pond", "reed")),
    )
    checks = """
        def test_in_turn(guest):
            guest.run("modprobe pond; rmmod pond; modprobe reed fill=1; rmmod reed")
    """
    status, result = run(tmp_path, patch, "--base", "6.12", checks=checks)

    ran = {text[9:-5]: mark for text, mark in executed(result).items() if "pr_info" in text}
    assert [text for text, mark in ran.items() if mark is not True] == ["pond fills"]
    assert len(ran) == 6
    assert (status, result["findings"][0]["file"]) == (3, "kernel/pond.c")


@pytest.mark.parametrize(
    ("values", "taken"),
    [
        ([7], []),
        ([7, 90], ["return -EDOM;"]),
        ([7, 91], ["goto out;"]),
        ([7, 92], ["err = -ERANGE;", "goto out;"]),
    ],
)
def test_a_way_out_counts_only_if_it_was_taken(tmp_path, values, taken):
    patch = write_patch(tmp_path / "1.patch", "reed", built_in(WAYS_OUT))
    checks = f"""
    @pytest.mark.parametrize("value", {values})
    def test_write(guest, value):
        guest.run(f"echo {{value}} >/sys/kernel/debug/pond")
    """
    _, result = run(tmp_path, patch, "--base", "6.12", checks=checks)

    lines = (line for file in result["diff"] for line in file["lines"] if line["executed"])
    assert [line["text"].strip() for line in lines if line["text"].startswith("\t\t")] == taken
