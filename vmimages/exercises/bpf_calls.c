// SPDX-License-Identifier: MIT
/* Maps of each type, programs that call each helper and run, and some places to attach them. */
#include "lib.h"
#include <net/if.h>
#include <linux/bpf.h>
#include <linux/btf.h>

#define LAST_MAP_TYPE 32 /* under KASAN, an arena would take 512 MiB */
#define LAST_HELPER 211
#define BPF(command, ...)                                        \
	syscall(SYS_bpf, command, ({                             \
			static union bpf_attr attr_;             \
                                                                 \
			memset(&attr_, 0, sizeof(attr_));        \
			attr_ = (union bpf_attr){ __VA_ARGS__ }; \
			&attr_;                                  \
		}),                                              \
		sizeof(union bpf_attr))

#define MOVE(to, from) { BPF_ALU64 | BPF_MOV | BPF_X, to, from }
#define ALU(op, to, value) { BPF_ALU64 | (op) | BPF_K, to, 0, 0, value }
#define SET(to, value) ALU(BPF_MOV, to, value)
#define MAP(to, fd) { BPF_LD | BPF_DW | BPF_IMM, to, BPF_PSEUDO_MAP_FD, 0, fd }, { 0 }
#define STACK(to) MOVE(to, 10), ALU(BPF_ADD, to, -16)
#define CLEAR_STACK \
	{ BPF_ST | BPF_MEM | BPF_DW, 10, 0, -8 }, { BPF_ST | BPF_MEM | BPF_DW, 10, 0, -16 }
#define CALL(helper) { BPF_JMP | BPF_CALL, 0, 0, 0, helper }
#define EXIT { BPF_JMP | BPF_EXIT }
#define LOAD(type, place, ...)                                \
	load(type, place, (struct bpf_insn[]){ __VA_ARGS__ }, \
	     sizeof((struct bpf_insn[]){ __VA_ARGS__ }) / 8)

static int maps[LAST_MAP_TYPE + 1], log_level;

static int load(int type, int place, struct bpf_insn *code, int count)
{
	return BPF(BPF_PROG_LOAD, .prog_type = type, .insn_cnt = count, .insns = U64(code),
		   .license = U64("GPL"), .log_level = log_level, .log_size = log_level ? 30000 : 0,
		   .log_buf = log_level ? U64(buffer) : 0, .expected_attach_type = place);
}

static void describe(int fd)
{
	char info[256] = {};

	BPF(BPF_OBJ_GET_INFO_BY_FD, .info = { fd, sizeof(info), U64(info) });
	read_fdinfo(fd);
}

static void run(int program)
{
	/* Ethernet, and the start of an IPv4 header */
	static const char packet[100] =
		"\2\0\0\0\0\1\2\0\0\0\0\2\x08\0\x45\0\0\x56\0\0\0\0\x40\x11";

	if (program >= 0 &&
	    BPF(BPF_PROG_TEST_RUN, .test = { program, 0, sizeof(packet), 0, U64(packet) }))
		BPF(BPF_PROG_TEST_RUN, .test = { program });
	close(program);
}

/* Type 1 is an int. */
static int load_types(void)
{
	struct {
		struct btf_header head;
		uint32_t words[22];
		char names[4];
	} types = {
		{ BTF_MAGIC, 1, 0, sizeof(types.head), 0, sizeof(types.words), sizeof(types.words),
		  4 },
		{
			1,
			BTF_KIND_INT << 24,
			4,
			32,
			1,
			BTF_KIND_STRUCT << 24 | 1,
			4,
			1,
			1,
			0,
			0,
			BTF_KIND_ARRAY << 24,
			0,
			2,
			1,
			3,
			0,
			BTF_KIND_PTR << 24,
			2,
			1,
			BTF_KIND_TYPEDEF << 24,
			4,
		},
		"\0a\0",
	};

	return try(BPF(BPF_BTF_LOAD, .btf = U64(&types), .btf_log_buf = U64(buffer),
		       .btf_size = sizeof(types), .btf_log_size = 9000, .btf_log_level = 1));
}

/* The first shape that it takes */
static int create(int type, int types)
{
	static const struct {
		int key, value, entries, flags;
	} shapes[] = {
		{ 4, 4, 4 },
		{ 4, 8, 4 },
		{ 0, 4, 4 },
		{ 8, 4, 4, BPF_F_NO_PREALLOC },
		{ 8, 4, 0 },
		{ 0, 0, 1 << 16 },
		{ 4, 4, 0, BPF_F_NO_PREALLOC },
	};
	bool has_maps = type == BPF_MAP_TYPE_ARRAY_OF_MAPS || type == BPF_MAP_TYPE_HASH_OF_MAPS;
	int fd = -1;

	for (int i = 0; i < ARRAY_SIZE(shapes) && fd < 0; i++) {
		bool is_typed = !shapes[i].entries && shapes[i].key == 4;

		fd = BPF(BPF_MAP_CREATE, .map_type = type, .key_size = shapes[i].key,
			 .value_size = shapes[i].value, .max_entries = shapes[i].entries,
			 .map_flags = shapes[i].flags, .inner_map_fd = has_maps ? maps[1] : 0,
			 .btf_fd = is_typed ? types : 0, .btf_key_type_id = is_typed,
			 .btf_value_type_id = is_typed);
	}
	return fd;
}

/* Some maps take descriptors as their keys or values. */
static void use_map(int fd, const int *values, int count)
{
	static const int commands[] = {
		BPF_MAP_UPDATE_ELEM,
		BPF_MAP_LOOKUP_ELEM,
		BPF_MAP_GET_NEXT_KEY,
		BPF_MAP_UPDATE_ELEM,
		BPF_MAP_LOOKUP_AND_DELETE_ELEM,
		BPF_MAP_DELETE_ELEM,
		BPF_MAP_UPDATE_ELEM,
	};

	for (int i = 0; i < count; i++) {
		for (int j = 0; j < ARRAY_SIZE(commands); j++) {
			int key[2] = { i < 2 ? values[i] : i % 4, i }, value[64] = { values[i] };
			uint64_t out = commands[j] == BPF_MAP_DELETE_ELEM ? 0 : U64(value);

			if (BPF(commands[j], .map_fd = fd, .key = U64(key), .value = out) &&
			    errno == EINVAL)
				BPF(commands[j], .map_fd = fd, .value = out);
		}
	}
	for (int command = BPF_MAP_LOOKUP_BATCH; command <= BPF_MAP_DELETE_BATCH; command++)
		BPF(command,
		    .batch = { 0, U64(buffer), U64(buffer + 64), U64(buffer + 512), 4, fd });
	munmap(mmap(NULL, 4096, PROT_READ, MAP_SHARED, fd, 0), 4096);
	poll(&(struct pollfd){ fd, POLLIN }, 1, 0);
	describe(fd);
}

/* The verifier refuses most of these. A helper that it lets through then runs. */
static void call_helpers(int type)
{
	for (int helper = 1; helper <= LAST_HELPER; helper++) {
		int fd = LOAD(type, 0, SET(2, 1), SET(3, 0), SET(4, 0), SET(5, 0), CALL(helper),
			      SET(0, 0), EXIT);

		if (fd < 0 && errno == EINVAL)
			continue;
		if (fd < 0)
			fd = LOAD(type, 0, CLEAR_STACK, SET(2, 14), STACK(3), SET(4, 8), SET(5, 0),
				  CALL(helper), SET(0, 0), EXIT);
		if (fd < 0)
			fd = LOAD(type, 0, CLEAR_STACK, STACK(2), SET(3, 12), SET(4, 0), SET(5, 0),
				  CALL(helper), SET(0, 0), EXIT);
		if (fd < 0)
			fd = LOAD(type, 0, CLEAR_STACK, STACK(1), SET(2, 8), SET(3, 0), SET(4, 0),
				  SET(5, 0), CALL(helper), SET(0, 0), EXIT);
		run(fd);
	}
}

static void use_maps_in_programs(void)
{
	int type = BPF_PROG_TYPE_SCHED_CLS;

	for (int i = 1; i <= LAST_MAP_TYPE; i++)
		for (int helper = 1; helper <= 3 && maps[i] >= 0; helper++)
			run(LOAD(type, 0, CLEAR_STACK, MAP(1, maps[i]), STACK(2), STACK(3),
				 SET(4, 0), CALL(helper), SET(0, 0), EXIT));
	log_level = 2;
	run(try(LOAD(type, 0, MAP(1, maps[BPF_MAP_TYPE_RINGBUF]), SET(2, 8), SET(3, 0),
		     CALL(BPF_FUNC_ringbuf_reserve), { BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 3 },
		     MOVE(1, 0), SET(2, 0), CALL(BPF_FUNC_ringbuf_submit), SET(0, 0), EXIT)));
	run(try(LOAD(type, 0, MAP(2, maps[BPF_MAP_TYPE_PROG_ARRAY]), SET(3, 0),
		     CALL(BPF_FUNC_tail_call), SET(0, 0), EXIT)));
	/* A loop around a function, a spill, an atomic add and a byte of the packet */
	run(try(LOAD(type, 0, MOVE(7, 1), SET(6, 0),
		     { BPF_JMP | BPF_CALL, 0, BPF_PSEUDO_CALL, 0, 12 },
		     { BPF_STX | BPF_MEM | BPF_DW, 10, 0, -8 },
		     { BPF_STX | BPF_XADD | BPF_DW, 10, 6, -8 }, ALU(BPF_ADD, 6, 1),
		     { BPF_JMP | BPF_JLT | BPF_K, 6, 0, -5, 3 },
		     { BPF_LDX | BPF_MEM | BPF_W, 2, 7, offsetof(struct __sk_buff, data) },
		     { BPF_LDX | BPF_MEM | BPF_W, 3, 7, offsetof(struct __sk_buff, data_end) },
		     MOVE(4, 2), ALU(BPF_ADD, 4, 8), { BPF_JMP | BPF_JGT | BPF_X, 4, 3, 1 },
		     { BPF_LDX | BPF_MEM | BPF_B, 0, 2 }, SET(0, 0), EXIT,
		     CALL(BPF_FUNC_get_prandom_u32), EXIT)));
	/* Each operation and each comparison, on values that the verifier does not know */
	for (int op = 0; op <= BPF_END; op += 0x10)
		for (int wide = 0; wide < 2; wide++)
			run(LOAD(type, 0, CALL(BPF_FUNC_get_prandom_u32), MOVE(6, 0),
				 ALU(BPF_AND, 6, 15),
				 { (wide ? BPF_ALU64 : BPF_ALU) | op | BPF_X, 0, 6 },
				 { (wide ? BPF_JMP : BPF_JMP32) | (op | 0x10 * !op) | BPF_X, 0, 6,
				   1 },
				 ALU(BPF_RSH, 0, 3), EXIT));
	log_level = 0;
	for (type = 1; type <= BPF_PROG_TYPE_SYSCALL; type++)
		for (int offset = 0; offset < 64; offset += 4)
			run(LOAD(type, 0, { BPF_LDX | BPF_MEM | BPF_W, 2, 1, offset }, SET(0, 1),
				 EXIT));
}

static void attach(int type, int place, int target, int verdict)
{
	int program = LOAD(type, place, SET(0, verdict), EXIT), link;

	if (program < 0)
		return;
	link = BPF(BPF_LINK_CREATE,
		   .link_create = { .prog_fd = program, .target_fd = target, place });
	if (link < 0) {
		BPF(BPF_PROG_ATTACH, .target_fd = target, .attach_bpf_fd = program,
		    .attach_type = place);
	} else {
		BPF(BPF_LINK_UPDATE, .link_update = { link, program });
		describe(link);
	}
	BPF(BPF_PROG_QUERY, .query = { target, place, .prog_ids = U64(buffer), 8 });
	describe(program);
}

static void attach_and_talk(void)
{
	static const int of_cgroups[] = {
		BPF_PROG_TYPE_CGROUP_SKB,	BPF_PROG_TYPE_CGROUP_SOCK,
		BPF_PROG_TYPE_CGROUP_SOCK_ADDR, BPF_PROG_TYPE_CGROUP_SOCKOPT,
		BPF_PROG_TYPE_CGROUP_SYSCTL,	BPF_PROG_TYPE_SOCK_OPS,
		BPF_PROG_TYPE_CGROUP_DEVICE,
	};
	int cgroup = open("/mnt", O_RDONLY), namespace = open("/proc/self/ns/net", O_RDONLY),
	    ends[2];
	int sockets = create(BPF_MAP_TYPE_SOCKMAP, 0);

	for (int i = 0; i < ARRAY_SIZE(of_cgroups); i++)
		for (int place = 0; place <= BPF_CGROUP_INET_SOCK_RELEASE; place++)
			attach(of_cgroups[i], place, cgroup, 1);
	attach(BPF_PROG_TYPE_XDP, BPF_XDP, 1, XDP_PASS);
	attach(BPF_PROG_TYPE_SCHED_CLS, 46, 1, 0); /* tcx */
	attach(BPF_PROG_TYPE_SK_LOOKUP, BPF_SK_LOOKUP, namespace, SK_PASS);
	attach(BPF_PROG_TYPE_SK_MSG, BPF_SK_MSG_VERDICT, sockets, SK_PASS);
	attach(BPF_PROG_TYPE_SK_SKB, BPF_SK_SKB_STREAM_VERDICT, sockets, SK_PASS);
	try(BPF(BPF_RAW_TRACEPOINT_OPEN,
		.raw_tracepoint = { U64("sched_switch"),
				    LOAD(BPF_PROG_TYPE_RAW_TRACEPOINT, 0, SET(0, 0), EXIT) }));
	limit_waits(2000);
	tcp_pair(ends);
	for (int i = 0; i < 2; i++)
		try(BPF(BPF_MAP_UPDATE_ELEM, .map_fd = sockets, .key = U64(&i),
			.value = U64(&ends[i])));
	set_option(ends[0], SOL_SOCKET, SO_ATTACH_BPF,
		   LOAD(BPF_PROG_TYPE_SOCKET_FILTER, 0, SET(0, -1), EXIT));
	getsockopt(ends[0], SOL_SOCKET, SO_TYPE, buffer, &(socklen_t){ 4 });
	try(send(ends[0], buffer, 9000, 0));
	try(recv(ends[1], buffer, 100, MSG_PEEK));
	try(recv(ends[1], buffer, 5000, 0));
	ioctl(ends[1], FIONREAD, buffer);
	read_file("/proc/sys/kernel/ostype");
	close(ends[0]);
}

int main(void)
{
	int types = load_types(), ends[2];

	tcp_pair(ends);
	for (int type = 1; type <= LAST_MAP_TYPE; type++) {
		int program = LOAD(BPF_PROG_TYPE_SCHED_CLS, 0, SET(0, 0), EXIT);

		maps[type] = create(type, types);
		if (maps[type] >= 0)
			use_map(maps[type], (int[]){ ends[0], 1, program, maps[1], 1, 1 }, 6);
	}
	describe(types);
	use_maps_in_programs();
	call_helpers(BPF_PROG_TYPE_SCHED_CLS);
	call_helpers(BPF_PROG_TYPE_XDP);
	try(BPF(BPF_OBJ_PIN, .pathname = U64("/sys/fs/bpf/pinned"), .bpf_fd = maps[1]));
	try(BPF(BPF_OBJ_GET, .pathname = U64("/sys/fs/bpf/pinned")));
	BPF(BPF_MAP_FREEZE, .map_fd = maps[2]);
	attach_and_talk();
	return 0;
}
