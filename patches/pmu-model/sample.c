// SPDX-License-Identifier: MIT
/* Usage: sample PRECISE_IP SAMPLE_TYPE. Samples its own cycles, and spins. */
#include "pmu_workload.h"

#define GENERAL_REGS	0xff03ffULL

int main(int argc, char **argv)
{
	struct perf_event_attr attr = {
		.type			= PERF_TYPE_HARDWARE,
		.config			= PERF_COUNT_HW_CPU_CYCLES,
		.sample_period		= 100000,
		.wakeup_events		= 1,
		.exclude_kernel		= 1,
		/* With anything less, the driver decodes each branch to filter it. */
		.branch_sample_type	= PERF_SAMPLE_BRANCH_ANY | PERF_SAMPLE_BRANCH_USER |
					  PERF_SAMPLE_BRANCH_KERNEL,
		.sample_regs_intr	= GENERAL_REGS,
	};

	if (argc != 3)
		errx(2, "usage: sample PRECISE_IP SAMPLE_TYPE");
	attr.precise_ip = atoi(argv[1]);
	attr.sample_type = strtoull(argv[2], NULL, 0);
	run_on_cpu(WORKLOAD_CPU);
	open_sampling_event(&attr);
	spin();
}
