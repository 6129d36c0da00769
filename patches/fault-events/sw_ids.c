// SPDX-License-Identifier: GPL-2.0-only
/*
 * Try to open perf software events, and print 0 or the errno for each.
 *
 * Usage: sw_ids ID...
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/perf_event.h>

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		struct perf_event_attr attr = {
			.type = PERF_TYPE_SOFTWARE,
			.size = sizeof(attr),
			.config = strtoull(argv[i], NULL, 0),
			.disabled = 1,
		};
		int fd = syscall(__NR_perf_event_open, &attr, 0, -1, -1, 0);

		printf("%d\n", fd < 0 ? errno : 0);
		if (fd >= 0)
			close(fd);
	}
	return 0;
}
