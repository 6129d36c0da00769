// SPDX-License-Identifier: MIT
/* io_uring's operations and registrations, on rings of several kinds. */
#include "lib.h"
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <linux/io_uring.h>

#define ENTRIES 64
#define GROUP 1
#define SOON (&(struct __kernel_timespec){ 0, 20000000 })
#define LATE (&(struct __kernel_timespec){ 100 })

/* What the headers of Linux 5.15 lack */
enum {
	OP_MSG_RING = 40,
	OP_FSETXATTR = 41,
	OP_FGETXATTR = 43,
	OP_SOCKET = 45,
	OP_URING_CMD = 46,
	OP_SEND_ZC = 47,
	OP_SENDMSG_ZC = 48,
	OP_READ_MULTISHOT = 49,
	OP_WAITID = 50,
	OP_FUTEX_WAITV = 53,
	OP_FIXED_FD_INSTALL = 54,
	OP_FTRUNCATE = 55,
	OP_BIND = 56,
	OP_LISTEN = 57,
};

enum {
	REGISTER_RING_FDS = 20,
	REGISTER_PBUF_RING = 22,
	UNREGISTER_PBUF_RING = 23,
	REGISTER_SYNC_CANCEL = 24,
	REGISTER_FILE_ALLOC_RANGE = 25,
	REGISTER_PBUF_STATUS = 26,
	REGISTER_NAPI = 27,
};

static struct io_uring_params layout;
static struct io_uring_sqe *entries;
static char *rings;
static int ring;

static unsigned int *field(unsigned int offset)
{
	return (unsigned int *)(rings + offset);
}

static int enroll(int what, void *argument, int count)
{
	return syscall(__NR_io_uring_register, ring, what, argument, count);
}

static void queue(struct io_uring_sqe entry)
{
	unsigned int tail = *field(layout.sq_off.tail), at = tail % ENTRIES;

	entry.user_data = entry.opcode;
	entries[at] = entry;
	field(layout.sq_off.array)[at] = at;
	__atomic_store_n(field(layout.sq_off.tail), tail + 1, __ATOMIC_RELEASE);
}

static void submit(int waits_for)
{
	struct io_uring_cqe *results = (void *)(rings + layout.cq_off.cqes);
	struct io_uring_getevents_arg limit = { .ts = U64(SOON) };
	unsigned int *head = field(layout.cq_off.head);

	syscall(__NR_io_uring_enter, ring, ENTRIES, waits_for,
		IORING_ENTER_GETEVENTS | IORING_ENTER_SQ_WAKEUP | IORING_ENTER_EXT_ARG, &limit,
		sizeof(limit));
	for (; *head != *field(layout.cq_off.tail); ++*head) {
		struct io_uring_cqe *result = &results[*head % layout.cq_entries];

		if (result->res < 0 && !layout.flags)
			printf("operation %d: error %d\n", (int)result->user_data, result->res);
	}
}

#define QUEUE(code, file, address, length, ...) \
	queue((struct io_uring_sqe){            \
		.opcode = code, .fd = file, .addr = U64(address), .len = length, __VA_ARGS__ })
#define RUN(...) (QUEUE(__VA_ARGS__), submit(1))

static void register_things(int file)
{
	struct iovec memory = { buffer, sizeof(buffer) };
	struct {
		uint64_t address;
		uint32_t entries;
		uint16_t group, flags;
		uint64_t rest[3];
	} provided = {
		U64(mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)),
		8,
		GROUP + 1,
	};
	struct {
		uint64_t address;
		uint32_t size;
		uint16_t id, tail;
	} *slots = (void *)(uintptr_t)provided.address;
	struct io_uring_rsrc_update2 update = { .data = U64(&memory), .nr = 1 };

	try(enroll(IORING_REGISTER_BUFFERS, &memory, 1));
	try(enroll(IORING_REGISTER_BUFFERS_UPDATE, &update, sizeof(update)));
	try(enroll(IORING_REGISTER_FILES, (int[]){ file, -1, -1, -1 }, 4));
	try(enroll(IORING_REGISTER_EVENTFD, INT(eventfd(0, 0)), 1));
	enroll(IORING_UNREGISTER_PERSONALITY, NULL, enroll(IORING_REGISTER_PERSONALITY, NULL, 0));
	enroll(IORING_REGISTER_IOWQ_MAX_WORKERS, (int[]){ 2, 2 }, 2);
	enroll(IORING_REGISTER_IOWQ_AFF, &(long){ 3 }, sizeof(long));
	memset(buffer, 0, 4096);
	enroll(IORING_REGISTER_PROBE, buffer, 64);
	for (int i = 0; i < 8; i++)
		slots[i] = (typeof(*slots)){ U64(buffer + 512 * i), 512, i, 8 };
	try(enroll(REGISTER_PBUF_RING, &provided, 1));
	enroll(REGISTER_RING_FDS, (int[]){ -1, 0, ring, 0 }, 1);
	enroll(REGISTER_FILE_ALLOC_RANGE, (int[]){ 2, 2, 0, 0 }, 0);
	enroll(REGISTER_PBUF_STATUS, (int[10]){ GROUP + 1 }, 1);
	enroll(REGISTER_NAPI, (int[4]){ 10 }, 1);
	RUN(IORING_OP_PROVIDE_BUFFERS, 16, buffer, 512, .buf_group = GROUP);
}

static void use_files(int file)
{
	struct iovec parts[] = { { buffer, 4096 }, { buffer + 8192, 4096 } };
	int ends[2];

	try(pipe(ends));
	for (int flags = 0; flags <= IOSQE_ASYNC; flags += IOSQE_ASYNC) {
		QUEUE(IORING_OP_WRITEV, file, parts, 2, .flags = flags | IOSQE_IO_LINK);
		QUEUE(IORING_OP_FSYNC, file, NULL, 0, .flags = flags | IOSQE_IO_HARDLINK);
		QUEUE(IORING_OP_READV, file, parts, 2);
		QUEUE(IORING_OP_WRITE_FIXED, 0, buffer, 4096, .flags = flags | IOSQE_FIXED_FILE);
		QUEUE(IORING_OP_READ_FIXED, file, buffer + 4096, 4096, .flags = flags);
		QUEUE(IORING_OP_READ, file, NULL, 512, .flags = IOSQE_BUFFER_SELECT,
		      .buf_group = GROUP);
		QUEUE(IORING_OP_NOP, 0, NULL, 0, .flags = IOSQE_IO_DRAIN);
		submit(7);
	}
	RUN(OP_READ_MULTISHOT, ends[0], NULL, 0, .flags = IOSQE_BUFFER_SELECT,
	    .buf_group = GROUP + 1);
	RUN(IORING_OP_WRITE, ends[1], buffer, 100);
	RUN(IORING_OP_SPLICE, ends[1], NULL, 100, .off = -1, .splice_fd_in = file);
	RUN(IORING_OP_TEE, ends[1], NULL, 10, .splice_fd_in = ends[0]);
	RUN(IORING_OP_FALLOCATE, file, 65536, 0);
	RUN(IORING_OP_SYNC_FILE_RANGE, file, NULL, 4096);
	RUN(IORING_OP_FADVISE, file, NULL, 4096, .fadvise_advice = POSIX_FADV_DONTNEED);
	RUN(IORING_OP_MADVISE, 0, buffer, 4096);
	RUN(IORING_OP_MKDIRAT, AT_FDCWD, "made", 0755);
	RUN(IORING_OP_OPENAT, AT_FDCWD, "made/a", 0644, .open_flags = O_CREAT, .file_index = 2);
	RUN(IORING_OP_OPENAT2, AT_FDCWD, "made/a", 24, .off = U64((uint64_t[3]){ 0 }));
	RUN(IORING_OP_STATX, AT_FDCWD, "made/a", STATX_ALL, .off = U64(buffer));
	RUN(IORING_OP_LINKAT, AT_FDCWD, "made/a", AT_FDCWD, .addr2 = U64("made/b"));
	RUN(IORING_OP_SYMLINKAT, AT_FDCWD, "a", 0, .addr2 = U64("made/c"));
	RUN(IORING_OP_RENAMEAT, AT_FDCWD, "made/b", AT_FDCWD, .addr2 = U64("made/c"));
	RUN(IORING_OP_UNLINKAT, AT_FDCWD, "made/c", 0);
	RUN(OP_FSETXATTR, file, "user.a", 4, .addr2 = U64(buffer));
	RUN(OP_FGETXATTR, file, "user.a", 4, .addr2 = U64(buffer));
	RUN(OP_FIXED_FD_INSTALL, 0, NULL, 0, .flags = IOSQE_FIXED_FILE);
	RUN(OP_FTRUNCATE, file, NULL, 0, .off = 8192);
	RUN(IORING_OP_FILES_UPDATE, 0, INT(ends[0]), 1, .off = 2);
	RUN(IORING_OP_CLOSE, 0, NULL, 0, .file_index = 2);
	RUN(IORING_OP_CLOSE, dup(file), NULL, 0);
	RUN(IORING_OP_EPOLL_CTL, epoll_create(1), &(struct epoll_event){ EPOLLIN }, EPOLL_CTL_ADD,
	    .off = ends[0]);
}

static void use_sockets(void)
{
	struct msghdr message = { .msg_iov = &(struct iovec){ buffer, 512 }, .msg_iovlen = 1 };
	int ends[2], listener = tcp_pair(ends), other = socket(AF_INET, SOCK_STREAM, 0);
	struct sockaddr_in address;

	getsockname(listener, (void *)&address, &(socklen_t){ sizeof(address) });
	RUN(IORING_OP_ACCEPT, listener, NULL, 0, .ioprio = 1);
	RUN(IORING_OP_CONNECT, other, &address, 0, .off = sizeof(address));
	RUN(OP_SOCKET, AF_INET, NULL, 0, .off = SOCK_STREAM, .file_index = 4);
	RUN(OP_BIND, other, &address, 0, .addr2 = sizeof(address));
	RUN(OP_LISTEN, listener, NULL, 8);
	RUN(OP_URING_CMD, ends[0], NULL, 0);
	/* Plain, many times, and in bundles */
	for (int i = 0; i < 3; i++) {
		int how = (int[]){ 0, 2, 16 }[i], group = GROUP + !!i;

		RUN(IORING_OP_RECV, ends[1], NULL, 0, .ioprio = how, .flags = IOSQE_BUFFER_SELECT,
		    .buf_group = group);
		RUN(IORING_OP_SEND, ends[0], buffer, 600, .msg_flags = MSG_WAITALL);
		RUN(IORING_OP_RECVMSG, ends[0], &message, 0, .ioprio = how & 2,
		    .flags = i ? IOSQE_BUFFER_SELECT : 0, .buf_group = GROUP);
		RUN(IORING_OP_SENDMSG, ends[1], &message, 0);
	}
	RUN(IORING_OP_SEND, ends[0], NULL, 0, .ioprio = 16, .flags = IOSQE_BUFFER_SELECT,
	    .buf_group = GROUP);
	RUN(OP_SEND_ZC, ends[0], buffer, 9000, .ioprio = 4);
	RUN(OP_SENDMSG_ZC, ends[0], &message, 0);
	RUN(IORING_OP_SHUTDOWN, ends[0], NULL, SHUT_WR);
}

static void wait_and_cancel(void)
{
	int event = eventfd(0, 0), word = 0, child = fork();

	if (!child)
		_exit(usleep(50000));
	RUN(OP_WAITID, child, NULL, P_PID, .file_index = WEXITED, .addr2 = U64(buffer));
	RUN(OP_FUTEX_WAITV, 0, ((uint64_t[]){ 0, U64(&word), 2 }), 1);
	syscall(SYS_futex, &word, 1, 1);
	RUN(IORING_OP_POLL_ADD, event, NULL, IORING_POLL_ADD_MULTI, .poll_events = POLLIN);
	eventfd_write(event, 1);
	RUN(IORING_OP_POLL_REMOVE, 0, IORING_OP_POLL_ADD, IORING_POLL_UPDATE_EVENTS,
	    .poll_events = POLLPRI);
	RUN(IORING_OP_POLL_REMOVE, 0, IORING_OP_POLL_ADD, 0);
	QUEUE(IORING_OP_POLL_ADD, event, NULL, 0, .poll_events = POLLPRI, .flags = IOSQE_IO_LINK);
	RUN(IORING_OP_LINK_TIMEOUT, 0, SOON, 1);
	RUN(IORING_OP_TIMEOUT, 0, LATE, 1, .off = 99);
	RUN(IORING_OP_TIMEOUT_REMOVE, 0, IORING_OP_TIMEOUT, 0, .addr2 = U64(LATE),
	    .timeout_flags = IORING_TIMEOUT_UPDATE);
	read_fdinfo(ring);
	RUN(IORING_OP_TIMEOUT_REMOVE, 0, IORING_OP_TIMEOUT, 0);
	RUN(IORING_OP_TIMEOUT, 0, SOON, 1, .off = 2, .timeout_flags = 1 << 6);
	RUN(OP_MSG_RING, ring, NULL, 7);
	RUN(IORING_OP_ASYNC_CANCEL, 0, IORING_OP_ACCEPT, 0);
	enroll(REGISTER_SYNC_CANCEL, (int64_t[8]){ OP_FUTEX_WAITV, 0, -1, -1 }, 1);
	RUN(IORING_OP_ASYNC_CANCEL, 0, NULL, 0, .cancel_flags = 5);
	RUN(IORING_OP_REMOVE_BUFFERS, 2, NULL, 0, .buf_group = GROUP);
	RUN(IORING_OP_POLL_ADD, event, NULL, 0, .poll_events = POLLPRI);
	/* More results than the ring holds */
	for (int i = 0; i < 3 * ENTRIES; i++) {
		QUEUE(IORING_OP_NOP, 0, NULL, 0);
		syscall(__NR_io_uring_enter, ring, 1, 0, 0, NULL, 0);
	}
	read_fdinfo(ring);
	submit(1);
}

static void use_ring(unsigned int flags)
{
	int file =
		open("file", O_RDWR | O_CREAT | (flags & IORING_SETUP_IOPOLL ? O_DIRECT : 0), 0644);

	layout.flags = flags;
	ring = try(syscall(__NR_io_uring_setup, ENTRIES, &layout));
	if (ring < 0)
		return;
	rings = mmap(NULL, layout.sq_off.array + 4 * ENTRIES, PROT_READ | PROT_WRITE, MAP_SHARED,
		     ring, 0);
	entries = mmap(NULL, ENTRIES * sizeof(*entries), PROT_READ | PROT_WRITE, MAP_SHARED, ring,
		       IORING_OFF_SQES);
	register_things(file);
	use_files(file);
	use_sockets();
	wait_and_cancel();
	if (flags)
		return;
	enroll(UNREGISTER_PBUF_RING, (uint16_t[20]){ [6] = GROUP + 1 }, 1);
	enroll(IORING_UNREGISTER_EVENTFD, NULL, 0);
	enroll(IORING_UNREGISTER_FILES, NULL, 0);
	enroll(IORING_UNREGISTER_BUFFERS, NULL, 0);
}

int main(void)
{
	/* The last has one issuer, who defers its work. */
	static const unsigned int kinds[] = { 0, IORING_SETUP_SQPOLL, IORING_SETUP_IOPOLL,
					      3 << 12 };

	for (int i = 0; i < ARRAY_SIZE(kinds); i++) {
		if (!fork()) {
			limit_waits(1000);
			use_ring(kinds[i]);
			exit(0);
		}
		wait(NULL);
	}
	return 0;
}
