"""A history on top of Linux 6.12 in which a driver gets a bug, and later its fix."""

import os
import subprocess

from kpatch_lab.core.cache import Cache
from kpatch_lab.source.base import find_release
from kpatch_lab.source.store import GitStore
from tests.support.lab import base_file

GOOD = "start"  # a tag
GUILTY, REPORTED, FIX = "pond: keep the frog apart", "docs: note 11", "pond: look for the frog"
TITLE = "BUG: kernel NULL pointer dereference in pond_write"
FILE = "drivers/misc/pond.c"
DRIVER = """#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>

static int pond_frogs;
static int *pond_frog = &pond_frogs;

static ssize_t pond_write(struct file *file, const char __user *text, size_t size, loff_t *at)
{
	if (size == 5) {
		/* It has left. */
		pond_frogs = 0;
		return size;
	}
	*READ_ONCE(pond_frog) += 1;
	return size;
}

static const struct file_operations pond_fops = { .write = pond_write };
static struct miscdevice pond = { MISC_DYNAMIC_MINOR, "pond", &pond_fops };
builtin_misc_device(pond);
"""
BUGGY = DRIVER.replace("pond_frogs = 0;", "pond_frog = NULL;")
FIXED = BUGGY.replace("\t*READ_ONCE", "\tif (pond_frog)\n\t\t*READ_ONCE")
_KCONFIG = '\nconfig POND\n\tbool "A pond"\n\tdepends on WATER\n\nconfig WATER\n\tbool "Water"\n'
_MINIX, _INODES = "fs/minix/inode.c", "\tsbi->s_ninodes = ms->s_ninodes;\n"

# In the manner of syzbot's: a loop of children, and set-up that the bug does not need.
REPRODUCER = """// A reproducer

#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static void setup_binfmt_misc(void)
{
  if (mount(0, "/proc/sys/fs/binfmt_misc", "binfmt_misc", 0, 0)) {
    puts("none");
  }
}

static int open_pond(void)
{
  mkdir("./file0", 0777);
  return mount(0, "./file0", "configfs", 0, 0) ? -1 : open("/dev/pond", O_WRONLY);
}

static void execute_one(void)
{
  int fd = open_pond();

  getpid();
  write(fd, "a",
        /*size=*/1);
  write(fd, "leave",
        /*size=*/5);
  sync();
  write(fd, "ab", 2);
}

int main(void)
{
  setup_binfmt_misc();
  for (int i = 0; i < 3; i++) {
    if (fork() == 0) {
      execute_one();
      exit(0);
    }
    wait(0);
  }
  return 0;
}
"""
MOUNTING = """#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <unistd.h>

int main(void)
{
  unsigned short inodes = 4242;
  int image = memfd_create("syzkaller", 0);

  ftruncate(image, 128 << 20);
  pwrite(image, &inodes, 2, 1024);
  ioctl(open("/dev/loop0", O_RDWR), LOOP_SET_FD, image);
  mount("/dev/loop0", "/mnt", "minix", 0, 0);
}
"""
MOUNT_REPORT = """WARNING: CPU: 0 PID: 1 at fs/minix/inode.c:190 minix_fill_super+0x10/0x900
Call Trace:
 get_tree_bdev_flags+0x3a/0x60 fs/super.c:1636
"""


def _commits():
    def notes(first, end):
        return [(f"docs: note {n}", {"Documentation/pond": f"{n}\n"}) for n in range(first, end)]

    minix = base_file(_MINIX).replace(_INODES, f"{_INODES}\tWARN_ON(sbi->s_ninodes == 4242);\n")
    driver = {
        FILE: DRIVER,
        "drivers/misc/Kconfig": base_file("drivers/misc/Kconfig") + _KCONFIG,
        "drivers/misc/Makefile": base_file("drivers/misc/Makefile")
        + "obj-$(CONFIG_POND) += pond.o\n",
    }
    return [
        *notes(1, 2),
        ("pond: add a driver", driver | {_MINIX: minix}),
        *notes(3, 7),
        (GUILTY, {FILE: BUGGY}),
        *notes(8, 18),
        ("pond: spell it out", {FILE: BUGGY.replace("It has", "The frog has")}),
        *notes(19, 24),
        (FIX, {FILE: FIXED}),
        *notes(25, 32),
    ]


def write_history(path):
    """A bare repository. Returns the commits' ids, which are always the same, by their subjects."""
    store = GitStore(Cache.open())
    base = find_release(store, "6.12").source.commit

    def git(*args, stdin=""):
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_DIR": str(path)}
        return subprocess.check_output(["git", *args], env=env, input=stdin, text=True)

    git("init", "-q", "--bare", "-b", "main")
    (path / "objects/info/alternates").write_text(f"{store.path / 'objects'}\n")
    stream = f"reset refs/tags/{GOOD}\nfrom {base}\nreset refs/heads/main\nfrom {base}\n"
    for number, (subject, files) in enumerate(_commits()):
        stream += f"commit refs/heads/main\ncommitter Author <author@example.org> {10**9 + number}"
        stream += f" +0000\ndata {len(subject)}\n{subject}\n"
        for name, text in files.items():
            stream += f"M 644 inline {name}\ndata {len(text.encode())}\n{text}\n"
    git("fast-import", "--quiet", stdin=stream)
    return {row[41:]: row[:40] for row in git("log", "--format=%H %s", "main").splitlines()}
