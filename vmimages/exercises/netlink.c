// SPDX-License-Identifier: MIT
/* Asks rtnetlink and each generic netlink family for all that they can dump. */
#include "lib.h"
#include <linux/genetlink.h>
#include <linux/rtnetlink.h>

/* False if there is no such family. */
static bool ask(int fd, int type, int flags, int first_byte, size_t size)
{
	struct {
		struct nlmsghdr head;
		unsigned char bytes[32];
	} request = { { NLMSG_LENGTH(size), type, NLM_F_REQUEST | flags }, { first_byte } };

	request.bytes[1] = size == GENL_HDRLEN; /* the version */
	send(fd, &request, request.head.nlmsg_len, 0);
	while (recv(fd, buffer, sizeof(buffer), MSG_DONTWAIT) > 0)
		;
	return first_byte || *(int *)(buffer + NLMSG_HDRLEN) != -ENOENT;
}

int main(void)
{
	static const int families[] = { AF_UNSPEC, AF_INET, AF_INET6, AF_BRIDGE, AF_MPLS, 128, 129 };
	int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);

	for (int type = RTM_GETLINK; type < RTM_BASE + 128; type += 4)
		for (int i = 0; i < ARRAY_SIZE(families); i++)
			ask(fd, type, NLM_F_DUMP, families[i], sizeof(struct ifinfomsg));

	/* Families get their numbers in turn. A command that is no dump is refused. */
	fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_GENERIC);
	for (int family = GENL_ID_CTRL; family < GENL_ID_CTRL + 40; family++)
		for (int command = 0; command < 110; command++)
			if (!ask(fd, family, NLM_F_DUMP, command, GENL_HDRLEN))
				break;
	return 0;
}
