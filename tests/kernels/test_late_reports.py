"""What goes wrong in the seconds after a check or a boot, and when a module comes or goes."""

import textwrap

import pytest

from tests.support.lab import (
    appended,
    base_file,
    built_in,
    by_name,
    diff,
    outcomes,
    run,
    write_patch,
)

# Writing N to /sys/kernel/debug/late sets off case N.
LATE = """
#include <linux/hrtimer.h>
#include <linux/kthread.h>

static DEFINE_MUTEX(late_lock);
static DECLARE_COMPLETION(never);
static struct hrtimer late_hrtimer;
static int links;

static void late_work(struct work_struct *work) { WARN_ON(1); }
static void old_work(struct work_struct *work) { WARN_ON(1); }
static void mended_work(struct work_struct *work) { WARN_ON(MENDED == 0); }
static void late_timer(struct timer_list *timer) { WARN_ON(1); }
static void sleeping_work(struct work_struct *work) { ssleep(3); WARN_ON(1); }
static void stuck_work(struct work_struct *work) { wait_for_completion(&never); links++; }
static int late_thread(void *data) { msleep_interruptible(3000); return WARN_ON(1); }

static enum hrtimer_restart late_hrtimer_fn(struct hrtimer *timer)
{
    WARN_ON(1);
    return HRTIMER_NORESTART;
}

static void chain_work(struct work_struct *work)
{
    if (!WARN_ON(++links == 8))
        schedule_delayed_work(to_delayed_work(work), HZ);
}

static void deadlock_work(struct work_struct *work)
{
    mutex_lock(&late_lock);
    ssleep(1);
    mutex_lock(&late_lock);
    links++;
}

static DEFINE_TIMER(timer, late_timer);
static DECLARE_DELAYED_WORK(work0, late_work);
static DECLARE_DELAYED_WORK(work1, old_work);
static DECLARE_DELAYED_WORK(work2, mended_work);
static DECLARE_DELAYED_WORK(work3, sleeping_work);
static DECLARE_DELAYED_WORK(work4, chain_work);
static DECLARE_DELAYED_WORK(work5, deadlock_work);
static DECLARE_DELAYED_WORK(work6, stuck_work);

static int late_set(void *data, u64 which)
{
    struct delayed_work *works[] = { &work0, &work1, &work2, &work3, &work4, &work5, &work6 };

    if (!MENDED && which != 1 && which != 2)
        return 0;
    if (which < 7)
        schedule_delayed_work(works[which], which < 3 ? 3 * HZ : 0);
    if (which == 7)
        mod_timer(&timer, jiffies + 9 * HZ);
    if (which == 8) {
        hrtimer_init(&late_hrtimer, CLOCK_REALTIME, HRTIMER_MODE_ABS);
        late_hrtimer.function = late_hrtimer_fn;
        hrtimer_start(&late_hrtimer, ktime_get_real() + 3 * NSEC_PER_SEC, HRTIMER_MODE_ABS);
    }
    if (which == 9)
        kthread_run(late_thread, NULL, "late");
    if (which == 10)
        mod_timer(&timer, jiffies + 60 * HZ);
    return 0;
}
DEFINE_DEBUGFS_ATTRIBUTE(late_fops, NULL, late_set, "%llu");

static int __init late_init(void)
{
    debugfs_create_file_unsafe("late", 0200, NULL, NULL, &late_fops);
    return 0;
}
late_initcall(late_init);
"""
CASES = {
    "work": (0, "WARNING in late_work"),
    "sleeping": (3, "WARNING in sleeping_work"),
    "chain": (4, "WARNING in chain_work"),
    "deadlock": (5, "in deadlock_work"),
    "stuck": (6, "in stuck_work"),
    "timer": (7, "WARNING in late_timer"),
    "hrtimer": (8, "WARNING in late_hrtimer_fn"),
    "thread": (9, "WARNING in late_thread"),
}
CHECKS = f"""
def arm(guest, number):
    guest.run(f"echo {{number}} >/sys/kernel/debug/late", check=True)

@pytest.mark.parametrize("name", {list(CASES)})
def test_new(guest, name):
    arm(guest, {CASES}[name][0])

def test_old(guest):
    arm(guest, 1)

@pytest.mark.proves
def test_mended(guest):
    arm(guest, 2)

def test_far_off(guest):
    arm(guest, 10)
"""
AFTER_BOOT = """
static void after_boot(struct work_struct *work) { %s; }
static DECLARE_DELAYED_WORK(after_boot_work, after_boot);

static int __init after_boot_init(void)
{
    schedule_delayed_work(&after_boot_work, 9 * HZ);
    return 0;
}
late_initcall_sync(after_boot_init);
"""
MODULE = """#include <linux/module.h>

static int __init %(name)s_init(void) { %(init)s; return 0; }
static void __exit %(name)s_exit(void) { %(exit)s; }
module_init(%(name)s_init);
module_exit(%(name)s_exit);
MODULE_DESCRIPTION("A test");
MODULE_LICENSE("GPL");
"""


def on_top_of(directory, code, old, new):
    """A series that replaces `old` in `code`, which a series beneath it adds."""
    name, code = "kernel/ksysfs.c", textwrap.dedent(code)
    write_patch(directory / "beneath/1.patch", "beneath", appended(name, code))
    (directory / "beneath/series.toml").write_text('base = "6.12"\n')
    before = base_file(name) + code
    write_patch(
        directory / "series/1.patch", "change", diff(name, before, before.replace(old, new))
    )
    (directory / "series/series.toml").write_text('requires = ["../beneath"]\n')
    return directory / "series"


def test_reports_that_come_after_a_check(tmp_path):
    includes = "#include <linux/debugfs.h>\n#include <linux/delay.h>\n#define MENDED 0\n"
    series = on_top_of(tmp_path, includes + LATE, "define MENDED 0", "define MENDED 1")
    status, result = run(tmp_path, series, checks=CHECKS)

    assert outcomes(result) == {
        **{f"test_new[{name}]": "regressed" for name in CASES},
        "test_old": "inherited",
        "test_mended": "fixed",
        "test_far_off": "held",
    }
    assert status == 1
    for name, (_, title) in CASES.items():
        assert title in by_name(result)[f"test_new[{name}]"]["patched"]["message"]


@pytest.mark.smoke
def test_panic_after_the_boot_of_a_series_without_checks(tmp_path):
    patch = write_patch(tmp_path / "a.patch", "late", built_in(AFTER_BOOT % 'panic("late")'))
    status, result = run(tmp_path, patch, "--base", "6.12")

    assert status == 1
    assert "stops within seconds of its boot" in result["cause"]
    assert "after_boot" in result["cause"]


def test_old_and_new_warning_after_the_boot(tmp_path):
    second = AFTER_BOOT.replace("after_boot", "second") % "WARN_ON(0)"
    series = on_top_of(tmp_path, AFTER_BOOT % "WARN_ON(1)" + second, "WARN_ON(0)", "WARN_ON(2)")
    status, result = run(tmp_path, series, checks="def test_nothing(guest): pass")

    warnings = [found for found in result["findings"] if found["kind"] == "kernel-warning"]
    assert [found["message"].partition("\n")[0] for found in warnings] == [
        "New at boot: WARNING in second",
        "At boot, on the base too: WARNING in after_boot",
    ]
    assert (status, outcomes(result)) == (1, {"test_nothing": "held"})


def test_periodic_work_that_calls_changed_code(tmp_path):
    name, anchor = "mm/vmstat.c", "static bool need_update(int cpu)\n{\n"
    code = (
        "\tstatic int calls;\n\n\tWARN_ON_ONCE(system_state == SYSTEM_RUNNING && ++calls == 5);\n"
    )
    old = base_file(name)
    assert anchor in old
    change = diff(name, old, old.replace(anchor, anchor + code))
    status, result = run(tmp_path, write_patch(tmp_path / "a.patch", "x", change), "--base", "6.12")

    assert status == 1
    assert result["cause"].startswith("New at boot: WARNING in ")


@pytest.mark.parametrize("with_checks", [False, True])
def test_changed_modules_are_loaded_and_unloaded(tmp_path, with_checks):
    modules = {
        "sound": ("", ""),
        "no_device": ("return -ENODEV", ""),
        "bad_init": ("*(volatile int *)0 = 1", ""),
        "bad_exit": ("", "WARN_ON(1)"),
    }
    sources = [
        diff(f"kernel/lab_{name}.c", "", MODULE % {"name": name, "init": init, "exit": exit})
        for name, (init, exit) in modules.items()
    ]
    rules = "".join(f"obj-m += lab_{name}.o\n" for name in modules)
    patch = write_patch(tmp_path / "a.patch", "x", *sources, appended("kernel/Makefile", rules))
    checks = "def test_leaves_it(guest):\n    guest.run('modprobe lab_bad_exit')\n" * with_checks
    status, result = run(tmp_path, patch, "--base", "6.12", checks=checks)

    assert (
        outcomes(result).items()
        >= {
            "module:lab_sound": "new",
            "module:lab_no_device": "skipped",
            "module:lab_bad_init": "failing",
            "module:lab_bad_exit": "failing",
            **({"test_leaves_it": "regressed"} if with_checks else {}),
        }.items()
    )
    assert status == 1
    assert "in bad_init_init" in by_name(result)["module:lab_bad_init"]["patched"]["message"]
