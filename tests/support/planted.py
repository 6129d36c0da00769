"""One patch with a bug of each kind. The number written to a debugfs file chooses among them."""

import re
import shutil
import textwrap
from dataclasses import replace

from tests.support.lab import appended, base_file, built_in, by_name, diff, run, write_patch

FILE = "kernel/ksysfs.c"
_INCLUDES = 3  # the lines that `built_in` puts first
CODE = """
#include <linux/completion.h>
#include <linux/kthread.h>
#include <linux/moduleparam.h>
#include <linux/mutex.h>
#include <linux/rwsem.h>
#include <linux/sched/signal.h>
#include <linux/timer.h>

static DEFINE_MUTEX(lab_a);
static DEFINE_MUTEX(lab_b);
static DECLARE_RWSEM(lab_sem);
static DECLARE_COMPLETION(lab_never);
static atomic_t lab_holders;
static int *volatile lab_nowhere;
static volatile int lab_forever = 1, lab_sink, lab_forty = 40;

/* It writes, since s390x lets the kernel read address 0. */
static __always_inline int lab_peek(int *where)
{
	return ++*where; /* null */
}

static noinline void lab_null(void)
{
	lab_sink = lab_peek(lab_nowhere); /* null's caller */
}

static noinline void lab_warn(void)
{
	WARN_ON(lab_forever); /* warn */
	lab_sink = 1;
}

static noinline void lab_bug(void)
{
	BUG_ON(lab_forever); /* bug */
	lab_sink = 2;
}

static noinline void lab_panic(void)
{
	if (lab_forever)
		panic("planted, number %d", lab_forty); /* panic */
}

static noinline void lab_use_after_free(void)
{
	int *block = kmalloc(32, GFP_KERNEL); /* allocation */

	kfree(block); /* free */
	OPTIMIZER_HIDE_VAR(block);
	lab_sink = block[2]; /* use_after_free */
}

static noinline void lab_shift(void)
{
	lab_sink = 1 << lab_forty; /* shift */
}

static noinline void lab_lock_both(struct mutex *first, struct mutex *second, int holders)
{
	mutex_lock(first);
	atomic_inc(&lab_holders);
	while (atomic_read(&lab_holders) < holders)
		msleep(1);
	mutex_lock(second); /* deadlock */
	mutex_unlock(second);
	mutex_unlock(first);
}

static int lab_other_way(void *unused)
{
	lab_lock_both(&lab_b, &lab_a, 2);
	return 0;
}

static noinline void lab_deadlock(void)
{
	kthread_run(lab_other_way, NULL, "lab_other");
	lab_lock_both(&lab_a, &lab_b, 2);
}

static noinline void lab_lock_order(void)
{
	lab_lock_both(&lab_a, &lab_b, 0);
	lab_lock_both(&lab_b, &lab_a, 0);
}

static noinline void lab_write_twice(void)
{
	down_write(&lab_sem);
	down_write(&lab_sem); /* write_twice */
	lab_sink = 3;
}

static noinline void lab_spin(void)
{
	local_irq_disable();
	while (lab_forever) udelay(10); /* spin */
	local_irq_enable();
}

static noinline void lab_loop(void)
{
	while (lab_forever); /* loop */
}

static noinline void lab_wait(void)
{
	wait_for_completion(&lab_never); /* wait */
	lab_sink = 4;
}

static noinline void lab_killable(void)
{
	while (!fatal_signal_pending(current))
		cond_resched();
}

static noinline void lab_overflow(void)
{
	char *block = kmalloc(24, GFP_KERNEL);

	OPTIMIZER_HIDE_VAR(block);
	WRITE_ONCE(block[24], 1); /* overflow */
	kfree(block);
}

static noinline void lab_copy(void)
{
	char *block = kmalloc(34, GFP_KERNEL);

	OPTIMIZER_HIDE_VAR(block);
	memcpy(block, linux_banner, lab_forty); /* copy */
	kfree(block);
}

static noinline void lab_index(void)
{
	static volatile struct { char name[40]; int next; } record;

	record.name[lab_forty] = 1; /* index */
}

/* A cache of its own, so that a kernel without detectors goes on. */
static noinline void lab_double_free(void)
{
	struct kmem_cache *cache = kmem_cache_create("lab", 64, 0, SLAB_NO_MERGE, NULL);
	void *block = kmem_cache_alloc(cache, GFP_KERNEL);

	kmem_cache_free(cache, block);
	kmem_cache_free(cache, block); /* double_free */
	lab_sink = 5;
}

static noinline void lab_invalid_free(void)
{
	char *block = kmalloc(64, GFP_KERNEL);

	kfree(block + lab_forty); /* invalid_free */
	lab_sink = 6;
}

static DEFINE_SPINLOCK(lab_lock);

static noinline void lab_sleep(void)
{
	spin_lock(&lab_lock);
	kfree(kmalloc(32, GFP_KERNEL)); /* sleep */
	spin_unlock(&lab_lock);
}

static noinline void lab_nap(void)
{
	spin_lock(&lab_lock);
	msleep(1); /* nap */
	spin_unlock(&lab_lock);
}

static void lab_tick(struct timer_list *timer)
{
}

static noinline void lab_free_timer(void)
{
	struct timer_list *timer = kmalloc(sizeof(*timer), GFP_KERNEL);

	timer_setup(timer, lab_tick, 0);
	mod_timer(timer, jiffies + 3600 * HZ);
	kfree(timer); /* free_timer */
	lab_sink = 7;
}

static noinline void lab_null_lock(void)
{
	spin_lock((spinlock_t *)lab_nowhere + 1); /* null_lock */
	lab_sink = 8;
}

static noinline void lab_notice(void)
{
	pr_warn("WARNING: this option is deprecated\\n");
	pr_err("BUG: the firmware gave no serial number\\n");
}

static void (*const lab_bugs[])(void) = {
	lab_null, lab_warn, lab_bug, lab_panic, lab_use_after_free, lab_shift, lab_deadlock,
	lab_lock_order, lab_write_twice, lab_spin, lab_loop, lab_wait, lab_killable,
	lab_overflow, lab_copy, lab_index, lab_double_free, lab_invalid_free, lab_sleep, lab_nap,
	lab_free_timer, lab_null_lock, lab_notice,
};

static int lab_choose(void *data, u64 which)
{
	if (which < ARRAY_SIZE(lab_bugs))
		lab_bugs[which]();
	return 0;
}
DEFINE_DEBUGFS_ATTRIBUTE(lab_fops, NULL, lab_choose, "%llu\\n");

static int lab_at_boot = -1;
core_param(lab_at_boot, lab_at_boot, int, 0);
static int lab_early = -1;
core_param(lab_early, lab_early, int, 0);

static int __init lab_init(void)
{
	debugfs_create_file_unsafe("lab", 0200, NULL, NULL, &lab_fops);
	return lab_choose(NULL, lab_at_boot);
}
late_initcall(lab_init);

/* Before the kernel has written its VMCOREINFO. */
static int __init lab_early_init(void)
{
	return lab_choose(NULL, lab_early);
}
pure_initcall(lab_early_init);
"""
MODULE = """#include <linux/module.h>

static volatile int lab_set = 1;

static noinline void lab_in_module(void)
{
	WARN_ON(lab_set);
	lab_set = 0;
}

static int __init lab_module_init(void)
{
	lab_in_module();
	return lab_set;
}

static void __exit lab_module_exit(void)
{
}
module_init(lab_module_init);
module_exit(lab_module_exit);
MODULE_DESCRIPTION("A test");
MODULE_LICENSE("GPL");
"""
BUGS = re.findall(r"lab_(\w+),", re.search(r"lab_bugs\[\]\)\(void\) = \{(.*?)\}", CODE, re.S)[1])


def write_planted(directory, base="6.12"):
    return write_patch(
        directory / "planted.patch",
        "plant bugs",
        built_in(CODE, base),
        diff("kernel/lab-module.c", "", MODULE),
        appended("kernel/Makefile", "obj-m += lab-module.o\n", base),
    )


def trigger(bug):
    return f"echo {BUGS.index(bug)} >/sys/kernel/debug/lab"


def line_of(label, base="6.12"):
    """The line of the patched file that ends in this comment."""
    lines = textwrap.dedent(CODE).split("\n")
    (own,) = [at for at, line in enumerate(lines, 1) if line.endswith(f"/* {label} */")]
    return base_file(FILE, base).count("\n") + _INCLUDES + own


def patched_sides(directory, bugs, *options, base="6.12", timeout=2):
    """`run` with a check for each bug: the result, and each bug's patched side."""
    checks = f"""
    COMMANDS = { {bug: trigger(bug) for bug in bugs} }
    HANGS = ("deadlock", "write_twice", "spin", "loop", "wait")

    @pytest.mark.parametrize("bug", COMMANDS)
    def test_bug(guest, bug):
        guest.run(COMMANDS[bug], timeout={timeout} if bug in HANGS else None)
    """
    status, result = run(
        directory, write_planted(directory, base), "--base", base, *options, checks=checks
    )
    assert status == 1, result["cause"]
    return result, {bug: by_name(result)[f"test_bug[{bug}]"]["patched"] for bug in bugs}


def hide_vmlinux(guest, directory):
    """From now on, the guest's kernel is like one that came without debug info."""
    ignore = shutil.ignore_patterns("vmlinux", "include")
    copy = shutil.copytree(guest.kernel.directory, directory / "kernel", ignore=ignore)
    guest.kernel = replace(guest.kernel, directory=copy)


def own_lines(frames):
    """The lines of the frames that are marked as the patch's."""
    own = [frame for frame in frames if (frame["patch"], frame["changed"]) == (1, "line")]
    assert {frame["file"] for frame in own} <= {FILE}
    return [frame["line"] for frame in own]


ANSWER = """
static u32 lab_answer = 42;

static int __init lab_init(void)
{
    debugfs_create_u32("answer", 0644, NULL, &lab_answer);
    return 0;
}
late_initcall(lab_init);
"""
