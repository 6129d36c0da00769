// SPDX-License-Identifier: MIT
/*
 * Usage: snapshot [-b BRANCH_SAMPLE_TYPE] [-p] [-n] [-s SIZE] [-f FLAGS] STEP...
 *
 * Opens an LBR event (-b) and a PEBS event (-p), and loads a BPF program that
 * calls bpf_get_branch_snapshot(buffer, SIZE, FLAGS). The program runs from the
 * task_rename tracepoint, or with -n from the LBR event's PMI. A step is one of:
 *
 *   rename	hit the tracepoint
 *   jump	put a real jump into the LBRs; yields its address
 *   work	burn cycles; yields the bytes of PEBS samples that arrived
 *   a command of the PMU model, for this CPU; rdmsr yields the value
 *
 * A context switch reprograms the PMU and wipes the LBRs, so the steps are
 * repeated until they have run without one. The result is one line of JSON.
 * The events then stay open until the end of input.
 */
#include "pmu_workload.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define MODEL		"/sys/kernel/debug/pmu_model/"
#define LBR_DEPTH	32
#define MAX_STEPS	64
#define ATTEMPTS	200
#define PERIOD		1000003

/* The value of the program's only map. */
struct snapshot {
	__s64 returned;
	__u64 calls;
	struct perf_branch_entry entries[LBR_DEPTH];
};

static struct snapshot *snapshot;
static struct perf_event_mmap_page *lbr_ring, *pebs_ring;
static int control_fd;

/* The driver's software filter decodes the instruction that a branch came from. */
void real_jump(void);
asm(".pushsection .text\n"
	"real_jump: jmp 1f\n"
	"1: ret\n"
	".popsection");

static int bpf(enum bpf_cmd command, union bpf_attr *attr)
{
	int ret = syscall(SYS_bpf, command, attr, sizeof(*attr));

	if (ret < 0)
		err(1, "bpf command %d", command);
	return ret;
}

static void *map_shared(int fd, int pages)
{
	void *address = mmap(NULL, pages * getpagesize(), PROT_READ | PROT_WRITE,
			     MAP_SHARED, fd, 0);

	if (address == MAP_FAILED)
		err(1, "mmap");
	return address;
}

static int create_map(void)
{
	static union bpf_attr attr = {
		.map_type	= BPF_MAP_TYPE_ARRAY,
		.key_size	= sizeof(__u32),
		.value_size	= sizeof(*snapshot),
		.max_entries	= 1,
		.map_flags	= BPF_F_MMAPABLE,
	};
	int fd = bpf(BPF_MAP_CREATE, &attr);

	snapshot = map_shared(fd, 1);
	return fd;
}

#define FIELD(name)	offsetof(struct snapshot, name)

static int load_program(enum bpf_prog_type type, int size, int flags)
{
	const struct bpf_insn program[] = {
		/* opcode, destination, source, offset, immediate */
		{ BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_get_current_pid_tgid },
		{ BPF_JMP32 | BPF_JNE | BPF_K, 0, 0, 11, getpid() },	/* goto out */
		{ BPF_LD | BPF_DW | BPF_IMM, 6, BPF_PSEUDO_MAP_VALUE, 0, create_map() },
		{ 0 },
		{ BPF_ALU64 | BPF_MOV | BPF_X, 1, 6, 0, 0 },
		{ BPF_ALU64 | BPF_ADD | BPF_K, 1, 0, 0, FIELD(entries) },
		{ BPF_ALU64 | BPF_MOV | BPF_K, 2, 0, 0, size },
		{ BPF_ALU64 | BPF_MOV | BPF_K, 3, 0, 0, flags },
		{ BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_get_branch_snapshot },
		{ BPF_STX | BPF_MEM | BPF_DW, 6, 0, FIELD(returned), 0 },
		{ BPF_LDX | BPF_MEM | BPF_DW, 0, 6, FIELD(calls), 0 },
		{ BPF_ALU64 | BPF_ADD | BPF_K, 0, 0, 0, 1 },
		{ BPF_STX | BPF_MEM | BPF_DW, 6, 0, FIELD(calls), 0 },
		/* out: 1 lets the event write its sample as well */
		{ BPF_ALU64 | BPF_MOV | BPF_K, 0, 0, 0, 1 },
		{ BPF_JMP | BPF_EXIT, 0, 0, 0, 0 },
	};
	static union bpf_attr attr;

	attr.prog_type = type;
	attr.insns = (unsigned long)program;
	attr.insn_cnt = sizeof(program) / sizeof(program[0]);
	attr.license = (unsigned long)"Dual MIT/GPL";
	return bpf(BPF_PROG_LOAD, &attr);
}

static void attach_to_tracepoint(int program)
{
	static union bpf_attr attr;

	attr.raw_tracepoint.name = (unsigned long)"task_rename";
	attr.raw_tracepoint.prog_fd = program;
	bpf(BPF_RAW_TRACEPOINT_OPEN, &attr);
}

static bool is_jited(int program)
{
	static struct bpf_prog_info info;
	static union bpf_attr attr;

	attr.info.bpf_fd = program;
	attr.info.info_len = sizeof(info);
	attr.info.info = (unsigned long)&info;
	bpf(BPF_OBJ_GET_INFO_BY_FD, &attr);
	return info.jited_prog_len;
}

static int open_lbr_event(__u64 branch_sample_type)
{
	struct perf_event_attr attr = {
		.type			= PERF_TYPE_HARDWARE,
		.config			= PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
		.sample_period		= PERIOD,
		.sample_type		= PERF_SAMPLE_BRANCH_STACK,
		.branch_sample_type	= branch_sample_type,
	};
	int fd = open_sampling_event(&attr);

	lbr_ring = map_shared(fd, 1 + RING_PAGES);
	return fd;
}

static void open_pebs_event(void)
{
	struct perf_event_attr attr = {
		.type		= PERF_TYPE_HARDWARE,
		.config		= PERF_COUNT_HW_CPU_CYCLES,
		.sample_period	= PERIOD,
		.sample_type	= PERF_SAMPLE_IP,
		.precise_ip	= 2,
		.exclude_kernel	= 1,
		.wakeup_events	= 1,	/* a PMI for every record */
	};

	pebs_ring = map_shared(open_sampling_event(&attr), 1 + RING_PAGES);
}

static __u64 ring_head(struct perf_event_mmap_page *ring)
{
	return ring ? __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE) : 0;
}

static void empty_ring(struct perf_event_mmap_page *ring)
{
	if (ring)
		ring->data_tail = ring_head(ring);
}

static __u64 work(void)
{
	__u64 before = ring_head(pebs_ring);

	/* At least a cycle each, so at least 20 periods. */
	for (long i = 0; i < 20L * PERIOD; i++)
		asm volatile("" : "+r" (i));
	return ring_head(pebs_ring) - before;
}

static __u64 read_result(void)
{
	FILE *file = fopen(MODEL "result", "r");
	__u64 value;

	if (!file || fscanf(file, "%llx", &value) != 1)
		err(1, MODEL "result");
	fclose(file);
	return value;
}

/* Returns 0 or an errno. */
static int run_step(const char *step, __u64 *value)
{
	char line[256];

	*value = 0;
	if (!strcmp(step, "rename"))
		return prctl(PR_SET_NAME, "snapshot") ? errno : 0;
	if (!strcmp(step, "work")) {
		*value = work();
		return 0;
	}

	if (!strcmp(step, "jump")) {
		real_jump();	/* faults its page in */
		*value = (unsigned long)real_jump;
		snprintf(line, sizeof(line), "branch from=%llu to=%llu cpu=%d",
			 *value, *value + 2, WORKLOAD_CPU);
	} else {
		snprintf(line, sizeof(line), "%s cpu=%d", step, WORKLOAD_CPU);
	}
	if (write(control_fd, line, strlen(line)) < 0)
		return errno;

	if (!strncmp(step, "rdmsr", 5))
		*value = read_result();
	return 0;
}

static long context_switches(void)
{
	struct rusage usage;

	if (getrusage(RUSAGE_SELF, &usage))
		err(1, "getrusage");
	return usage.ru_nvcsw + usage.ru_nivcsw;
}

/* Returns false if a context switch has spoilt the attempt. */
static bool attempt(char **steps, int count, __u64 *values)
{
	long switches = context_switches();
	const char *failed = NULL;
	int error = 0;

	/* Have the driver undo whatever the last attempt did to the PMU. */
	while (context_switches() == switches)
		usleep(1000);
	switches = context_switches();
	memset(snapshot, 0, sizeof(*snapshot));
	empty_ring(lbr_ring);
	empty_ring(pebs_ring);

	/* Go on after an error, so that no interrupt is left pending. */
	for (int i = 0; i < count; i++) {
		int ret = run_step(steps[i], &values[i]);

		if (ret && !failed) {
			failed = steps[i];
			error = ret;
		}
	}
	if (context_switches() != switches)
		return false;
	if (failed)
		errx(1, "%s: %s", failed, strerror(error));
	return true;
}

static void report(bool jited, const __u64 *values, int count)
{
	printf("{\"jited\": %d, \"calls\": %llu, \"returned\": %lld, \"values\": [",
	       jited, snapshot->calls, snapshot->returned);
	for (int i = 0; i < count; i++)
		printf("%s%llu", i ? ", " : "", values[i]);
	printf("], \"buffer\": [");
	for (int i = 0; i < LBR_DEPTH; i++)
		printf("%s[%llu, %llu]", i ? ", " : "",
		       snapshot->entries[i].from, snapshot->entries[i].to);
	puts("]}");
	fflush(stdout);
}

int main(int argc, char **argv)
{
	int size = sizeof(snapshot->entries), flags = 0, lbr_event = -1;
	int option, program, count, attempts = 0;
	__u64 values[MAX_STEPS];
	bool in_pmi = false;

	run_on_cpu(WORKLOAD_CPU);
	while ((option = getopt(argc, argv, "b:pns:f:")) != -1) {
		switch (option) {
		case 'b':
			lbr_event = open_lbr_event(strtoull(optarg, NULL, 0));
			break;
		case 'p':
			open_pebs_event();
			break;
		case 'n':
			in_pmi = true;
			break;
		case 's':
			size = atoi(optarg);
			break;
		case 'f':
			flags = atoi(optarg);
			break;
		default:
			return 2;
		}
	}
	count = argc - optind;
	if (count > MAX_STEPS)
		errx(2, "more than %d steps", MAX_STEPS);

	control_fd = open(MODEL "control", O_WRONLY);
	if (control_fd < 0)
		err(1, MODEL "control");

	program = load_program(in_pmi ? BPF_PROG_TYPE_PERF_EVENT : BPF_PROG_TYPE_RAW_TRACEPOINT,
			       size, flags);
	if (!in_pmi)
		attach_to_tracepoint(program);
	else if (ioctl(lbr_event, PERF_EVENT_IOC_SET_BPF, program))
		err(1, "PERF_EVENT_IOC_SET_BPF");

	/* The model sleeps before it refuses a command, which is a switch too. */
	while (!attempt(argv + optind, count, values))
		if (++attempts == ATTEMPTS)
			errx(1, "every attempt was preempted, or refused by the PMU");

	report(is_jited(program), values, count);
	while (getchar() != EOF)
		;
	return 0;
}
