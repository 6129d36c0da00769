// SPDX-License-Identifier: MIT
/* Software events and breakpoints: counted, sampled, grouped and inherited. */
#include "lib.h"
#include <sys/prctl.h>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>

static int open_event(struct perf_event_attr *event, int pid, int cpu, int leader)
{
	return try(syscall(SYS_perf_event_open, event, pid, cpu, leader, 0));
}

static void work(void)
{
	memset(mmap(NULL, 1 << 18, PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1,
	       1 << 18);
	prctl(PR_SET_NAME, "worker");
	buffer[0]++;
	if (!fork())
		_exit(execl("/proc/self/exe", "child", "ends", NULL));
	wait(NULL);
}

int main(int argc, char **argv)
{
	static const int steps[] = {
		PERF_EVENT_IOC_DISABLE, PERF_EVENT_IOC_RESET,	     PERF_EVENT_IOC_REFRESH,
		PERF_EVENT_IOC_ENABLE,	PERF_EVENT_IOC_PAUSE_OUTPUT,
	};

	for (int round = 0; round < 8 && argc == 1; round++) {
		struct perf_event_attr event = {
			PERF_TYPE_SOFTWARE,
			sizeof(event),
			round % 4,
			{ round % 4 < 2 ? 20000000 : 20 },
			.sample_type = 0x3ff | PERF_SAMPLE_PHYS_ADDR | PERF_SAMPLE_DATA_PAGE_SIZE,
			.read_format = round % 2 ? 15 : 7,
			.inherit = round == 2 || round == 4,
			.mmap = 1,
			.mmap2 = 1,
			.comm = 1,
			.task = 1,
			.context_switch = 1,
			.sample_id_all = 1,
			.namespaces = 1,
			.freq = round == 6,
			.write_backward = round == 3,
		};
		int pid = round == 5 ? -1 : 0, cpu = round == 5 || event.inherit ? 0 : -1, leader,
		    member;
		void *ring;

		if (event.inherit)
			event.sample_type &= ~PERF_SAMPLE_READ;
		if (round == 7) {
			event.type = PERF_TYPE_BREAKPOINT;
			event.config = 0;
			event.bp_type = HW_BREAKPOINT_W;
			event.bp_addr = U64(buffer);
			event.bp_len = HW_BREAKPOINT_LEN_1;
		}
		leader = open_event(&event, pid, cpu, -1);
		member = open_event(&event, pid, cpu, leader);
		ring = mmap(NULL, 9 * getpagesize(), PROT_READ | PROT_WRITE, MAP_SHARED, leader, 0);
		ioctl(member, PERF_EVENT_IOC_SET_OUTPUT, leader);
		work();
		ioctl(leader, PERF_EVENT_IOC_PERIOD, &(uint64_t){ event.sample_period * 2 });
		ioctl(leader, PERF_EVENT_IOC_MODIFY_ATTRIBUTES, &event);
		for (int i = 0; i < ARRAY_SIZE(steps); i++)
			ioctl(leader, steps[i], 1);
		poll(&(struct pollfd){ leader, POLLIN }, 1, 0);
		try(read(leader, buffer, 256));
		munmap(ring, 9 * getpagesize());
		close(leader);
		close(member);
	}
	return 0;
}
