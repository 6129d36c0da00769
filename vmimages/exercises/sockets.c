// SPDX-License-Identifier: MIT
/* sockets PROTOCOL: each call on each type of socket that it has, after two_hosts. */
#include "protocols.h"
#include <sys/sendfile.h>
#include <linux/sock_diag.h>

#define LAST_OPTION 140

/* What can be read is written back. `guesses` also get other values, which may spoil the socket. */
static void each_option(int fd, bool guesses)
{
	static const socklen_t sizes[] = { 4, 8, 256 };

	for (int i = 0; i < ARRAY_SIZE(own->levels) && own->levels[i]; i++) {
		int level = own->levels[i] < 0 ? IPPROTO_IP : own->levels[i];

		for (int name = 0; name <= LAST_OPTION; name++) {
			for (int j = 0; j < ARRAY_SIZE(sizes); j++) {
				socklen_t size = sizes[j];

				memset(buffer, 0, 256);
				if (!getsockopt(fd, level, name, buffer, &size) && size <= 256) {
					setsockopt(fd, level, name, buffer, size);
					break;
				}
				if (errno == ENOPROTOOPT)
					break;
			}
			memset(buffer, 0, 256);
			if (guesses && set_option(fd, level, name, 1) && errno == EINVAL)
				setsockopt(fd, level, name, buffer, 256);
		}
	}
}

static void each_ioctl(int fd)
{
	static const int questions[] = {
		SIOCINQ,    SIOCOUTQ,	 SIOCOUTQNSD, SIOCATMARK,    SIOCGSTAMP,
		SIOCGSKNS,  SIOCGIFCONF, SIOCGIFADDR, SIOCGIFHWADDR, SIOCGIFFLAGS,
		SIOCGIFMTU, SIOCGIFMAP,	 SIOCGARP,    SIOCADDRT,     SIOCDELRT,
	};

	for (int i = 0; i < ARRAY_SIZE(questions) + 16; i++) {
		memset(buffer, 0, 512);
		if (i > 6 && i < 12)
			strcpy(buffer, "near");
		ioctl(fd,
		      i < ARRAY_SIZE(questions) ? questions[i] :
						  SIOCPROTOPRIVATE + i - ARRAY_SIZE(questions),
		      buffer);
	}
}

static void ask_sock_diag(void)
{
	int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_SOCK_DIAG);
	struct {
		struct nlmsghdr head;
		unsigned char family, protocol, extensions, pad;
		uint32_t words[20]; /* states, an inode, and what to show */
	} request = {
		{ sizeof(request), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP },
		own->family,
		own->family == AF_PACKET ? 0 : own->number,
		0xff,
		0,
		{ ~0, 0, 0xff },
	};

	if (own->family == AF_INET || own->family == AF_INET6) {
		request.head.nlmsg_len = 72;
		request.words[2] = 0;
	}
	send(fd, &request, request.head.nlmsg_len, 0);
	while (recv(fd, buffer, sizeof(buffer), MSG_DONTWAIT) > 0)
		;
	close(fd);
}

static void talk(int from, int to, union address *where, socklen_t size)
{
	static const struct {
		int size, flags;
	} sends[] = {
		{ 16 },	   { 200, MSG_MORE },	   { 1000, MSG_EOR }, { 0 },
		{ 20000 }, { 9000, MSG_ZEROCOPY }, { 1, MSG_OOB },
	};
	int file = open("/proc/self/exe", O_RDONLY), ends[2];

	set_option(from, SOL_SOCKET, SO_ZEROCOPY, 1);
	set_option(from, SOL_SOCKET, SO_TIMESTAMPING, 0x39a);
	set_option(to, SOL_SOCKET, SO_TIMESTAMP, 1);
	for (int i = 0; i < ARRAY_SIZE(sends); i++) {
		memset(buffer, 0, sends[i].size);
		if (send(from, buffer, sends[i].size, sends[i].flags) < 0 &&
		    sendto(from, buffer, sends[i].size, sends[i].flags, &where->any, size) < 0 &&
		    !i)
			perror("send");
		if (!poll(&(struct pollfd){ to, POLLIN | POLLPRI }, 1, i ? 30 : 500) && !i)
			puts("nothing arrives");
		ioctl(to, SIOCINQ, buffer);
		receive(to, MSG_PEEK);
		receive(to, sends[i].flags & MSG_OOB);
		receive(from, MSG_ERRQUEUE);
	}
	sendfile(from, file, NULL, 6000);
	try(pipe(ends));
	splice(to, NULL, ends[1], NULL, 6000, SPLICE_F_NONBLOCK);
	/* It stays in the queue. */
	send(from, buffer, 16, MSG_DONTWAIT);
}

static int far_socket(void)
{
	int here = open("/proc/self/ns/net", O_RDONLY), fd;

	try(setns(open("/run/netns/far", O_RDONLY), CLONE_NEWNET));
	fd = new_socket();
	setns(here, CLONE_NEWNET);
	return fd;
}

static void walk(void)
{
	int listener = new_socket(), client = own->has_far_client ? far_socket() : new_socket();
	int unused = new_socket(), server = listener, accepted;
	union address here, there, other;
	socklen_t size = address_of(&here, 1);

	address_of(&there, 2);
	set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
	set_option(client, SOL_SOCKET, SO_REUSEADDR, 1);
	try(bind(listener, &here.any, size));
	if (own->family != AF_TIPC || own->type == SOCK_RDM)
		try(bind(client, &there.any, size));
	if (!listen(listener, 4) && own->family != AF_RXRPC) {
		/* Some connect only while the other end accepts. */
		if (!fork()) {
			limit_waits(2000);
			_exit(try(connect(client, &here.any, size)));
		}
		accepted = try(accept(listener, &other.any, &(socklen_t){ sizeof(other) }));
		server = accepted < 0 ? listener : accepted;
		while (wait(NULL) < 0 && errno == EINTR)
			;
	} else {
		try(connect(client, &here.any, size));
	}
	limit_waits(150);
	if (own->connected)
		own->connected(client, server);
	talk(client, server, &here, size);
	talk(server, client, &there, size);
	ask_sock_diag();
	getsockname(client, &other.any, &(socklen_t){ sizeof(other) });
	getpeername(client, &other.any, &(socklen_t){ sizeof(other) });
	read_fdinfo(server);
	each_ioctl(client);
	each_option(client, false);
	each_option(unused, true);
	talk(unused, listener, &here, size);
	shutdown(server, SHUT_WR);
	receive(client, 0);
	connect(client, &(struct sockaddr){ AF_UNSPEC }, sizeof(struct sockaddr));
	shutdown(listener, SHUT_RDWR);
}

int main(int argc, char **argv)
{
	int walked = 0;

	for (own = protocols; own < protocols + ARRAY_SIZE(protocols); own++) {
		if (argc != 2 || strcmp(own->name, argv[1]) || try(new_socket()) < 0)
			continue;
		printf("family %d, type %d, protocol %d\n", own->family, own->type, own->number);
		fflush(stdout);
		walked++;
		/* Its exit closes them all. */
		if (!fork()) {
			limit_waits(2000);
			walk();
			exit(0);
		}
		wait(NULL);
	}
	if (!walked)
		skip("there is no such socket");
	return 0;
}
