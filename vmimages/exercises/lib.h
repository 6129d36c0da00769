/* SPDX-License-Identifier: MIT */
/* For the exercises' programs. They only make calls, and leave it to the kernel to judge. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <netinet/in.h>
#include <unistd.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define U64(pointer) ((uint64_t)(uintptr_t)(pointer))
#define INT(value) (&(int){ value })

/* For a call that a sound kernel may refuse. The log says which it did. */
#define try(call) ({							\
	long result_ = (long)(call);					\
									\
	if (result_ < 0)						\
		fprintf(stderr, "%d: %.50s: %m\n", __LINE__, #call);	\
	result_;							\
})

static char buffer[1 << 16] __attribute__((aligned(1 << 16), unused));

static inline void skip(const char *why)
{
	printf("%s: %m\n", why);
	exit(4);
}

static inline void wake(int number)
{
}

/* From now on, no call waits for longer than this. */
static inline void limit_waits(int milliseconds)
{
	struct timeval time = { milliseconds / 1000, milliseconds % 1000 * 1000 };

	signal(SIGPIPE, SIG_IGN);
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = wake }, NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){ time, time }, NULL);
}

static inline int set_option(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value));
}

static inline void read_file(const char *path)
{
	int fd = open(path, O_RDONLY | O_NONBLOCK);

	for (int i = 0; i < 16 && read(fd, buffer, sizeof(buffer)) > 0; i++)
		;
	close(fd);
}

static inline void read_fdinfo(int fd)
{
	char path[40];

	sprintf(path, "/proc/self/fdinfo/%d", fd);
	read_file(path);
}

/* Two connected TCP sockets. It returns the one that listened. */
static inline int tcp_pair(int ends[2])
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	socklen_t size = sizeof(address);

	bind(listener, (void *)&address, size);
	listen(listener, 8);
	getsockname(listener, (void *)&address, &size);
	ends[0] = socket(AF_INET, SOCK_STREAM, 0);
	try(connect(ends[0], (void *)&address, size));
	ends[1] = accept(listener, NULL, NULL);
	return listener;
}
