"""Four planted races, their fixes, and a check that forces each."""

from tests.support.lab import appended, base_file, diff, write_patch

FILE = "kernel/ksysfs.c"
RACY = r"""
#include <linux/proc_fs.h>
#include <linux/seq_file.h>
#include <linux/slab.h>
#include <linux/wait_bit.h>

static DEFINE_SPINLOCK(pond_lock);
static __maybe_unused DEFINE_MUTEX(pond_mutex);
static unsigned long pond_left, pond_right, pond_bench;
static int *pond_frog, pond_count, pond_seats = 1;

/* lockdep would find the deadlock by itself, and widen each window. */
#define pond_take(word) wait_on_bit_lock(word, 0, TASK_UNINTERRUPTIBLE)
#define pond_give(word) clear_and_wake_up_bit(0, word)

static int *pond_lookup(void)
{
	int *frog;

	spin_lock_irq(&pond_lock);
	frog = pond_frog;
	spin_unlock_irq(&pond_lock);
	return frog;
}

static int pond_read(struct seq_file *m, void *unused)
{
	int *frog = pond_lookup();

	seq_printf(m, "%d\n", READ_ONCE(*frog));
	return 0;
}

static int pond_swap(struct seq_file *m, void *unused)
{
	int *old, *new = kzalloc(sizeof(*new), GFP_KERNEL | __GFP_NOFAIL);

	spin_lock_irq(&pond_lock);
	old = pond_frog;
	pond_frog = new;
	spin_unlock_irq(&pond_lock);
	kfree(old);
	seq_puts(m, "swapped\n");
	return 0;
}

static int pond_add(struct seq_file *m, void *unused)
{
	int count;

	count = READ_ONCE(pond_count);
	WRITE_ONCE(pond_count, count + 1);
	seq_printf(m, "%d\n", count + 1);
	return 0;
}

static int pond_sit(struct seq_file *m, void *unused)
{
	if (!READ_ONCE(pond_seats))
		return -EBUSY;
	pond_take(&pond_bench);
	pond_seats--;
	WARN_ON(pond_seats < 0);
	pond_give(&pond_bench);
	seq_puts(m, "seated\n");
	return 0;
}

static int pond_east(struct seq_file *m, void *unused)
{
	pond_take(&pond_left);
	pond_take(&pond_right);
	pond_give(&pond_right);
	pond_give(&pond_left);
	seq_puts(m, "east\n");
	return 0;
}

static int pond_west(struct seq_file *m, void *unused)
{
	pond_take(&pond_right);
	pond_take(&pond_left);
	pond_give(&pond_left);
	pond_give(&pond_right);
	seq_puts(m, "west\n");
	return 0;
}

static int __init pond_init(void)
{
	pond_frog = kzalloc(sizeof(*pond_frog), GFP_KERNEL | __GFP_NOFAIL);
	proc_create_single("read", 0, NULL, pond_read);
	proc_create_single("swap", 0, NULL, pond_swap);
	proc_create_single("add", 0, NULL, pond_add);
	proc_create_single("sit", 0, NULL, pond_sit);
	proc_create_single("east", 0, NULL, pond_east);
	proc_create_single("west", 0, NULL, pond_west);
	return 0;
}
late_initcall(pond_init);
"""
_PRINT = '\tseq_printf(m, "%d\\n", READ_ONCE(*frog));\n'
_UPDATE = "\tcount = READ_ONCE(pond_count);\n\tWRITE_ONCE(pond_count, count + 1);\n"
FIXES = {
    "freed": (
        f"\tint *frog = pond_lookup();\n\n{_PRINT}",
        "\tint *frog;\n\n\tspin_lock_irq(&pond_lock);\n\tfrog = pond_frog;\n"
        f"{_PRINT}\tspin_unlock_irq(&pond_lock);\n",
    ),
    "lost": (_UPDATE, f"\tmutex_lock(&pond_mutex);\n{_UPDATE}\tmutex_unlock(&pond_mutex);\n"),
    "unlocked": ("\tpond_seats--;\n", "\tif (pond_seats)\n\t\tpond_seats--;\n"),
    "deadlock": (
        "\tpond_take(&pond_right);\n\tpond_take(&pond_left);\n",
        "\tpond_take(&pond_left);\n\tpond_take(&pond_right);\n",
    ),
}
# With one pipe for both, its lock would keep them apart.
_BOTH = "cat /proc/{} >/tmp/a & cat /proc/{} >/tmp/b; wait; cat /tmp/a /tmp/b"
PROGRAMS = {
    "freed": _BOTH.format("read", "swap"),
    "lost": _BOTH.format("add", "add"),
    "unlocked": _BOTH.format("sit", "sit"),
    "deadlock": _BOTH.format("east", "west"),
}
ORDERS = """
def race(guest, held, other):
    second = guest.start(["cat", other])
    print("the other side waits in", held.let_run(second))
    held.release()
    return held.process.wait(timeout=1), second.wait(timeout=1)

@pytest.mark.proves
def test_freed(guest, hold):
    race(guest, hold("pond_read", call="seq_printf", command="cat /proc/read"), "/proc/swap")

@pytest.mark.proves
def test_lost(guest, hold):
    held = hold("pond_add", statement="WRITE_ONCE(pond_count,count+1);", command="cat /proc/add")
    assert {done.stdout for done in race(guest, held, "/proc/add")} == {"1\\n", "2\\n"}

@pytest.mark.proves
def test_unlocked(guest, hold):
    race(guest, hold("pond_sit", call="pond_take", command="cat /proc/sit"), "/proc/sit")

@pytest.mark.proves
def test_deadlock(guest, hold):
    race(guest, hold("pond_east", call="pond_take", nth=2, command="cat /proc/east"), "/proc/west")
"""


def racy(directory):
    return write_patch(directory / "racy" / "1.patch", "add a pond", appended(FILE, RACY)).parent


def fix(directory, *edits):
    old = new = base_file(FILE) + RACY
    for before, after in edits or FIXES.values():
        assert new.count(before) == 1
        new = new.replace(before, after)
    # Without a caller, it would bring a warning.
    new = new.replace("static int *pond_lookup", "static __maybe_unused int *pond_lookup")
    return write_patch(directory / "fix" / "1.patch", "fix the pond", diff(FILE, old, new)).parent
