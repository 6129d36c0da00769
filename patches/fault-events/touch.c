// SPDX-License-Identifier: GPL-2.0-only
/*
 * Take anonymous write faults, and do as little else as possible.
 *
 * Usage: touch PAGES [count]
 *
 * With "count", the vma-lock-faults event is open meanwhile. The status is 3
 * on a kernel that lacks it.
 */
#include <err.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/perf_event.h>

/* By number, so that this also compiles for a tree without the series. */
#define VMA_LOCK_FAULTS	12

static int open_event(void)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(attr),
		.config = VMA_LOCK_FAULTS,
	};
	int fd = syscall(__NR_perf_event_open, &attr, 0, -1, -1, 0);

	if (fd < 0)
		err(errno == ENOENT ? 3 : 1, "perf_event_open");
	return fd;
}

int main(int argc, char **argv)
{
	size_t page_size = sysconf(_SC_PAGESIZE), pages;
	volatile char *area;
	__u64 count;
	int fd;

	if (argc < 2)
		errx(2, "usage: touch PAGES [count]");
	pages = atol(argv[1]);
	fd = argc > 2 ? open_event() : -1;

	area = mmap(NULL, pages * page_size, PROT_READ | PROT_WRITE,
		    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (area == MAP_FAILED)
		err(1, "mmap");
	for (size_t i = 0; i < pages; i++)
		area[i * page_size] = 1;

	if (fd >= 0 && (read(fd, &count, sizeof(count)) != sizeof(count) || count < pages))
		errx(1, "the event missed faults");
	return 0;
}
