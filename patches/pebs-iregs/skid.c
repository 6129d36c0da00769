// SPDX-License-Identifier: MIT
/*
 * Usage: skid PRECISE_IP SAMPLE_TYPE REGS_MASK [bpf]
 *
 * Plays out the time between a PEBS record and its interrupt:
 *
 *   main > work > early > sampled	notes its registers, for the record
 *   main > work > interrupted		reuses that stack, and spins for the PMI
 *
 * Prints the noted registers once it spins. Each line of input then makes it
 * read() its event, and is answered with "drained".
 */
#include "pmu_workload.h"

#include <linux/bpf.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/ioctl.h>

#define STACK_DUMP	4096

/* A function with a frame and a name of its own. */
#define FRAME		static __attribute__((noipa))
#define KEEP(object)	asm volatile("" : : "r"(object) : "memory")

#define EACH_REGISTER(DO)						\
	DO(ax, rax) DO(bx, rbx) DO(cx, rcx) DO(dx, rdx)			\
	DO(si, rsi) DO(di, rdi) DO(bp, rbp) DO(sp, rsp)			\
	DO(r8, r8) DO(r9, r9) DO(r10, r10) DO(r11, r11)			\
	DO(r12, r12) DO(r13, r13) DO(r14, r14) DO(r15, r15)

#define DECLARE(name, reg)	unsigned long name;
#define NOTE(name, reg)		asm volatile("mov %%" #reg ", %0" : "=m"(noted.name));
#define PRINT(name, reg)	printf(" " #name "=%#lx", noted.name);

static struct {
	unsigned long ip;
	EACH_REGISTER(DECLARE)
} noted;

static atomic_bool spinning, read_wanted;
static int event_fd;

FRAME void sampled(void)
{
	char locals[256];

	KEEP(locals);
	/* The nop is the instruction that caused the event. */
	asm volatile("1: nop; lea 1b(%%rip), %0" : "=r"(noted.ip));
	EACH_REGISTER(NOTE)
	KEEP(locals);
}

FRAME void early(void)
{
	char locals[256];

	sampled();
	KEEP(locals);
}

/* Not through libc, so that the call chain is the same wherever the task is stopped. */
static inline __attribute__((always_inline)) void read_event(void)
{
	long result = SYS_read;
	unsigned long count;

	asm volatile("syscall"
		     : "+a"(result)
		     : "D"(event_fd), "S"(&count), "d"(sizeof(count))
		     : "rcx", "r11", "memory");
	if (result != sizeof(count))
		errx(1, "read: %ld", result);
}

FRAME void interrupted(void)
{
	char locals[1024];

	memset(locals, 0xa5, sizeof(locals));
	KEEP(locals);
	spinning = 1;
	while (spinning) {
		if (read_wanted) {
			read_event();
			read_wanted = 0;
		}
	}
}

FRAME void work(void)
{
	early();
	interrupted();
	KEEP(0);
}

/* Does the talking, so that the sampled thread never leaves interrupted(). */
static void *converse(void *unused)
{
	char line[16];

	run_on_cpu(0);
	while (!spinning)
		usleep(1000);
	printf("ip=%#lx", noted.ip);
	EACH_REGISTER(PRINT)
	puts("");

	while (fgets(line, sizeof(line), stdin)) {
		read_wanted = 1;
		while (read_wanted)
			usleep(1000);
		puts("drained");
	}
	return NULL;
}

/* A program that lets every sample through. */
static void attach_bpf(void)
{
	struct bpf_insn insns[] = {
		{ .code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_0, .imm = 1 },
		{ .code = BPF_JMP | BPF_EXIT },
	};
	union bpf_attr attr;
	int fd;

	memset(&attr, 0, sizeof(attr));
	attr.prog_type = BPF_PROG_TYPE_PERF_EVENT;
	attr.insns = (unsigned long)insns;
	attr.insn_cnt = sizeof(insns) / sizeof(*insns);
	attr.license = (unsigned long)"Dual MIT/GPL";
	fd = syscall(SYS_bpf, BPF_PROG_LOAD, &attr, sizeof(attr));
	if (fd < 0 || ioctl(event_fd, PERF_EVENT_IOC_SET_BPF, fd))
		err(1, "bpf");
}

int main(int argc, char **argv)
{
	struct perf_event_attr attr = {
		.type			= PERF_TYPE_HARDWARE,
		.config			= PERF_COUNT_HW_CPU_CYCLES,
		.sample_period		= 100000,
		.exclude_kernel		= 1,
		.sample_stack_user	= STACK_DUMP,
	};
	pthread_t thread;

	if (argc < 4)
		errx(2, "usage: skid PRECISE_IP SAMPLE_TYPE REGS_MASK [bpf]");
	attr.precise_ip = atoi(argv[1]);
	attr.sample_type = strtoull(argv[2], NULL, 0);
	if (attr.sample_type & PERF_SAMPLE_REGS_USER)
		attr.sample_regs_user = strtoull(argv[3], NULL, 0);
	if (attr.sample_type & PERF_SAMPLE_REGS_INTR)
		attr.sample_regs_intr = strtoull(argv[3], NULL, 0);

	setlinebuf(stdout);
	run_on_cpu(WORKLOAD_CPU);
	event_fd = open_sampling_event(&attr);
	if (argc > 4)
		attach_bpf();
	/* Only now: opening an event patches the scheduler, best left idle under emulation. */
	if (pthread_create(&thread, NULL, converse, NULL))
		errx(1, "pthread_create");
	work();
	return 0;
}
