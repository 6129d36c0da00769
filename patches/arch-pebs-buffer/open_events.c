// SPDX-License-Identifier: MIT
/*
 * Usage: open_events CONFIG,PRECISE_IP,SAMPLE_TYPE,PERIOD,WAKEUP_EVENTS...
 *
 * Opens each of these hardware events on itself, and spins. Its first line is
 * "ready", or why the kernel refused an event.
 */
#include "pmu_workload.h"

#define GENERAL_REGS	0xff03ffULL

int main(int argc, char **argv)
{
	dup2(STDOUT_FILENO, STDERR_FILENO);
	run_on_cpu(WORKLOAD_CPU);

	for (int i = 1; i < argc; i++) {
		struct perf_event_attr attr = {
			.type		= PERF_TYPE_HARDWARE,
			.exclude_kernel	= 1,
		};
		unsigned int precise;

		if (sscanf(argv[i], "%llu,%u,%llu,%llu,%u", &attr.config, &precise,
			   &attr.sample_type, &attr.sample_period, &attr.wakeup_events) != 5)
			errx(2, "not an event: %s", argv[i]);
		attr.precise_ip = precise;
		if (attr.sample_type & PERF_SAMPLE_REGS_INTR)
			attr.sample_regs_intr = GENERAL_REGS;
		if (attr.sample_type & PERF_SAMPLE_BRANCH_STACK)
			attr.branch_sample_type = PERF_SAMPLE_BRANCH_ANY;
		open_sampling_event(&attr);
	}
	spin();
}
