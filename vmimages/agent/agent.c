// SPDX-License-Identifier: MIT
/*
 * The guest's init. It runs jobs for the host over a virtio port, so that
 * nothing on the kernel's console can mix with their output.
 *
 * A frame is three big-endian 32-bit words (type, job, length) and a payload.
 * kpatch_lab/guest/agent.py is the other end.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/membarrier.h>
#include <linux/random.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum frame_type {
	/* From the host. A job's arguments each end in a NUL. */
	RUN = 1,	/* a program, on pipes */
	RUN_ON_TTY,	/* a program, on a terminal */
	PUT,		/* path, octal mode; the content comes as input */
	GET,		/* path */
	SETTLE,		/* a marker for the kernel's log */
	INPUT,		/* bytes for the job; none means end of file */
	SIGNAL,		/* signal number */
	RESIZE,		/* rows, columns */
	SWITCH_ROOT,	/* a mount point; answered by EXITED, with the errno */
	CHDIR,		/* where later jobs start; answered likewise */
	RESEED,		/* random bytes; not answered */
	SET_CLOCK,	/* seconds since 1970, nanoseconds; not answered */
	/* To the host. */
	HELLO = 64,
	STARTED,	/* pid */
	STDOUT,
	STDERR,
	CONSUMED,	/* all input so far was taken */
	EXITED,		/* wait status */
	REFUSED,	/* why the job did not start */
};

#define MAX_JOBS	256
#define BLOCK		32768

struct job {
	uint32_t id;		/* 0 while the slot is free */
	pid_t pid;		/* 0 once it has exited */
	int in, out[2];
	bool input_ends;
	char *input;
	size_t input_len;
};

static struct job jobs[MAX_JOBS];
static char block[BLOCK];
static int port;

static void die(const char *what)
{
	/* The host looks for this line, to blame the lab and not the kernel. */
	fprintf(stderr, "kpatch-lab agent failed: %s: %m\n", what);
	exit(1);
}

static int write_all(int fd, const void *data, size_t len)
{
	while (len) {
		ssize_t done = write(fd, data, len);

		if (done < 0)
			return -1;
		data += done;
		len -= done;
	}
	return 0;
}

static void receive(void *data, size_t len)
{
	while (len) {
		ssize_t done = read(port, data, len);

		if (done < 0)
			die("read");
		/* The port reads as empty while the host is away. */
		if (!done)
			usleep(1000);
		data += done;
		len -= done;
	}
}

static void send_frame(uint32_t type, uint32_t id, const void *data, size_t len)
{
	uint32_t header[] = { htonl(type), htonl(id), htonl(len) };

	if (write_all(port, header, sizeof(header)) || write_all(port, data, len))
		die("write");
}

static void send_word(uint32_t type, uint32_t id, uint32_t word)
{
	word = htonl(word);
	send_frame(type, id, &word, sizeof(word));
}

static void close_fd(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

static int copy(int from, int to)
{
	ssize_t len;

	if (from < 0 || to < 0)
		return -1;
	while ((len = read(from, block, BLOCK)) > 0)
		if (write_all(to, block, len))
			return -1;
	return len;
}

static int put_file(char *path, mode_t mode)
{
	struct stat st;
	char *slash;
	int fd;

	for (slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(path, 0755);
		*slash = '/';
	}
	fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, mode);
	if (copy(STDIN_FILENO, fd))
		return -1;
	/* Files of the kernel's own, in /proc or /sys, keep their mode. */
	if (!fstat(fd, &st) && S_ISREG(st.st_mode) && st.st_blocks)
		fchmod(fd, mode);
	return close(fd);
}

/* Let deferred work go wrong now, then mark the log and report the taint. */
static int settle(const char *marker)
{
	int barrier = open("/sys/module/rcutree/parameters/do_rcu_barrier", O_WRONLY);

	syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL, 0, 0);
	if (barrier >= 0)
		write_all(barrier, "1", 1);
	copy(open("/proc/sys/kernel/tainted", O_RDONLY), STDOUT_FILENO);
	copy(open("/proc/lockdep_stats", O_RDONLY), STDOUT_FILENO);
	return write_all(open("/dev/kmsg", O_WRONLY), marker, strlen(marker));
}

static bool is_elf(const char *path)
{
	int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	char magic[SELFMAG];

	return pread(fd, magic, SELFMAG, 0) == SELFMAG && !memcmp(magic, ELFMAG, SELFMAG);
}

static void run_in_child(uint32_t type, char **argv)
{
	int failed;

	switch (type) {
	case PUT:
		failed = put_file(argv[0], strtol(argv[1], NULL, 8));
		break;
	case GET:
		failed = copy(open(argv[0], O_RDONLY), STDOUT_FILENO);
		break;
	case SETTLE:
		failed = settle(argv[0]);
		break;
	default:
		/* execvp() would have sh read a program that the kernel cannot run. */
		if (strchr(argv[0], '/') && is_elf(argv[0]))
			execv(argv[0], argv);
		else
			execvp(argv[0], argv);
		failed = errno == ENOENT ? 127 : 126;
		fprintf(stderr, "%s: %m\n", argv[0]);
		_exit(failed);
	}
	/* Callers of the built-in jobs get the errno as the exit status. */
	_exit(failed ? errno : 0);
}

/* Make the job's streams: @child gets its side of stdin, stdout and stderr. */
static int open_streams(struct job *job, bool tty, int *child)
{
	int *ours[] = { &job->in, &job->out[0], &job->out[1] };
	int ends[2], i;

	if (tty) {
		job->in = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
		if (job->in < 0 || unlockpt(job->in))
			return -1;
		job->out[0] = fcntl(job->in, F_DUPFD_CLOEXEC, 0);
		for (i = 0; i < 3; i++)
			child[i] = open(ptsname(job->in), O_RDWR | O_NOCTTY | O_CLOEXEC);
	} else {
		for (i = 0; i < 3; i++) {
			if (pipe2(ends, O_CLOEXEC))
				return -1;
			child[i] = ends[i != 0];
			*ours[i] = ends[i == 0];
		}
	}
	for (i = 0; i < 3; i++)
		fcntl(*ours[i], F_SETFL, O_NONBLOCK);
	return child[2] < 0 ? -1 : 0;
}

static void close_job(struct job *job)
{
	close_fd(&job->in);
	close_fd(&job->out[0]);
	close_fd(&job->out[1]);
	free(job->input);
	job->id = 0;
}

static void become_job(uint32_t type, int *streams, char *args, size_t len)
{
	char **argv = calloc(len + 2, sizeof(*argv));
	sigset_t none;
	size_t at, i;

	setsid();
	for (i = 0; i < 3; i++)
		dup2(streams[i], i);
	if (type == RUN_ON_TTY)
		ioctl(STDIN_FILENO, TIOCSCTTY, 0);
	/* Built-in jobs never exec, and must not hold their own input open. */
	for (i = 0; i < MAX_JOBS; i++)
		if (jobs[i].id)
			close_job(&jobs[i]);
	signal(SIGPIPE, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);

	for (at = 0, i = 0; at < len; at += strlen(args + at) + 1)
		argv[i++] = args + at;
	run_in_child(type, argv);
}

static struct job *find_job(uint32_t id)
{
	for (int i = 0; i < MAX_JOBS; i++)
		if (jobs[i].id == id)
			return &jobs[i];
	return NULL;
}

static void start_job(uint32_t type, uint32_t id, char *args, size_t len)
{
	int streams[] = { -1, -1, -1 };
	struct job *job = find_job(0);
	const char *why;

	if (!job) {
		why = "too many jobs at once";
		send_frame(REFUSED, id, why, strlen(why));
		return;
	}
	*job = (struct job){ .id = id, .in = -1, .out = { -1, -1 } };
	job->pid = open_streams(job, type == RUN_ON_TTY, streams) ? -1 : fork();
	if (!job->pid)
		become_job(type, streams, args, len);
	if (job->pid > 0) {
		send_word(STARTED, id, job->pid);
	} else {
		why = strerror(errno);
		send_frame(REFUSED, id, why, strlen(why));
		close_job(job);
	}
	for (int i = 0; i < 3; i++)
		close_fd(&streams[i]);
}

static void feed(struct job *job)
{
	ssize_t done = write(job->in, job->input, job->input_len);

	if (done < 0 && errno == EAGAIN)
		return;
	/* Input that nobody will read is dropped. */
	if (done < 0)
		done = job->input_len;
	job->input_len -= done;
	memmove(job->input, job->input + done, job->input_len);
	if (job->input_len)
		return;
	if (job->input_ends)
		close_fd(&job->in);
	send_frame(CONSUMED, job->id, NULL, 0);
}

static void queue_input(struct job *job, const char *data, size_t len)
{
	job->input = realloc(job->input, job->input_len + len + 1);
	if (!job->input)
		die("realloc");
	memcpy(job->input + job->input_len, data, len);
	job->input_len += len;
	job->input_ends |= !len;
	feed(job);
}

static ssize_t forward(struct job *job, int stream)
{
	ssize_t len = read(job->out[stream], block, BLOCK);

	/* What a job left in the background may write on, unheard. */
	if (len > 0 && job->pid)
		send_frame(stream ? STDERR : STDOUT, job->id, block, len);
	else if (!len || (len < 0 && errno != EAGAIN))
		close_fd(&job->out[stream]);
	return len;
}

static void finish_job(struct job *job, int status)
{
	for (int stream = 0; stream < 2; stream++) {
		/* Bounded, since a background child may never stop writing. */
		ssize_t left = fcntl(job->out[stream], F_GETPIPE_SZ), len;

		if (left < 0)
			left = 4 * BLOCK;
		while (left > 0 && (len = forward(job, stream)) > 0)
			left -= len;
	}
	send_word(EXITED, job->id, status);
	close_fd(&job->in);
	job->pid = 0;
}

static void reap(void)
{
	int status;
	pid_t pid;

	while ((pid = waitpid(-1, &status, WNOHANG)) > 0)
		for (int i = 0; i < MAX_JOBS; i++)
			if (jobs[i].id && jobs[i].pid == pid)
				finish_job(&jobs[i], status);
}

/* A bare chroot would do for paths, but it forbids user namespaces. */
static int switch_root(const char *path)
{
	return chdir(path) || mount(".", "/", NULL, MS_MOVE, NULL) || chroot(".");
}

/* Guests that start from one snapshot would all draw the same numbers. */
static void reseed(const void *seed, size_t len)
{
	struct rand_pool_info *info = malloc(sizeof(*info) + len);
	int fd = open("/dev/urandom", O_WRONLY);

	if (!info)
		die("malloc");
	info->entropy_count = 8 * len;
	info->buf_size = len;
	memcpy(info->buf, seed, len);
	ioctl(fd, RNDADDENTROPY, info);
	ioctl(fd, RNDRESEEDCRNG);
	close_fd(&fd);
	free(info);
}

static void handle_frame(void)
{
	uint32_t header[3], type, id, len, *words;
	struct job *job;

	receive(header, sizeof(header));
	type = ntohl(header[0]);
	id = ntohl(header[1]);
	len = ntohl(header[2]);
	words = malloc(len + 1);
	if (!words)
		die("malloc");
	receive(words, len);

	job = find_job(id);
	if (type <= SETTLE) {
		start_job(type, id, (char *)words, len);
	} else if (type == SWITCH_ROOT || type == CHDIR) {
		const char *path = (char *)words;
		int failed = type == CHDIR ? chdir(path) : switch_root(path);

		send_word(EXITED, id, W_EXITCODE(failed ? errno : 0, 0));
	} else if (type == RESEED) {
		reseed(words, len);
	} else if (type == SET_CLOCK) {
		struct timespec now = { ntohl(words[0]), ntohl(words[1]) };

		clock_settime(CLOCK_REALTIME, &now);
	} else if (!job || !job->pid) {
		/* It has exited, and the host will hear so. */
	} else if (type == INPUT) {
		queue_input(job, (char *)words, len);
	} else if (type == SIGNAL) {
		/* The job may not have made its process group yet. */
		if (kill(-job->pid, ntohl(words[0])))
			kill(job->pid, ntohl(words[0]));
	} else if (type == RESIZE) {
		struct winsize size = { ntohl(words[0]), ntohl(words[1]) };

		ioctl(job->in, TIOCSWINSZ, &size);
	}
	free(words);
}

static void serve_once(const sigset_t *unblocked)
{
	static struct pollfd fds[1 + 3 * MAX_JOBS];
	struct job *active[MAX_JOBS];
	int count = 0, i;

	fds[0] = (struct pollfd){ port, POLLIN };
	for (i = 0; i < MAX_JOBS; i++) {
		struct pollfd *own = &fds[1 + 3 * count];
		struct job *job = &jobs[i];

		if (job->id && !job->pid && job->out[0] < 0 && job->out[1] < 0)
			close_job(job);
		if (!job->id)
			continue;
		own[0] = (struct pollfd){ job->out[0], POLLIN };
		own[1] = (struct pollfd){ job->out[1], POLLIN };
		own[2] = (struct pollfd){ job->input_len ? job->in : -1, POLLOUT };
		active[count++] = job;
	}
	if (ppoll(fds, 1 + 3 * count, NULL, unblocked) < 0 && errno != EINTR)
		die("ppoll");

	for (i = 0; i < 3 * count; i++) {
		if (!fds[1 + i].revents)
			continue;
		if (i % 3 == 2)
			feed(active[i / 3]);
		else
			forward(active[i / 3], i % 3);
	}
	reap();
	if (fds[0].revents & POLLIN)
		handle_frame();
	else if (fds[0].revents)
		usleep(1000);
}

static void open_port(void)
{
	glob_t found;

	/* The driver announces the port some time after it has probed. */
	while (glob("/dev/vport*", 0, NULL, &found))
		usleep(1000);
	/* Its node is there a moment before it can be opened. */
	while ((port = open(found.gl_pathv[0], O_RDWR | O_CLOEXEC)) < 0) {
		if (errno != ENXIO)
			die("open the port");
		usleep(1000);
	}
}

static void wake_up(int signum)
{
}

/* A distribution's kernel has the port's driver as a module. */
static void load_boot_modules(void)
{
	FILE *list = fopen("/etc/boot-modules", "re");
	char path[512];

	if (!list)
		return;
	while (fscanf(list, "%511s", path) == 1) {
		int fd = open(path, O_RDONLY | O_CLOEXEC);

		if (fd < 0 || (syscall(SYS_finit_module, fd, "", 0) && errno != EEXIST))
			fprintf(stderr, "cannot load %s: %m\n", path);
		close(fd);
	}
	fclose(list);
}

int main(void)
{
	sigset_t child, unblocked;

	if (mount("devtmpfs", "/dev", "devtmpfs", 0, NULL))
		die("mount /dev");
	clearenv();
	setenv("PATH", "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", 1);
	setenv("HOME", "/root", 1);
	if (chdir("/root"))
		die("chdir /root");

	sigemptyset(&child);
	sigaddset(&child, SIGCHLD);
	sigprocmask(SIG_BLOCK, &child, &unblocked);
	signal(SIGCHLD, wake_up);
	signal(SIGPIPE, SIG_IGN);

	load_boot_modules();
	open_port();
	send_frame(HELLO, 0, NULL, 0);
	for (;;)
		serve_once(&unblocked);
}
