// SPDX-License-Identifier: MIT
/* Links nfcsim's two devices, and sends data over LLCP. */
#include "lib.h"
#include <linux/genetlink.h>
#include <linux/nfc.h>

static int control, family = GENL_ID_CTRL;

/* Each pair is an attribute's type and its 32 bits. Returns the answer's attributes. */
static struct nlattr *command(int code, int flags, int count, const uint32_t (*pairs)[2])
{
	struct {
		struct nlmsghdr head;
		struct genlmsghdr generic;
		struct {
			struct nlattr head;
			uint32_t value;
		} attributes[4];
	} request = { { NLMSG_LENGTH(GENL_HDRLEN + 8 * count), family, NLM_F_REQUEST | flags },
		      { code, 1 } };

	for (int i = 0; i < count; i++)
		request.attributes[i] =
			(typeof(*request.attributes)){ { 8, pairs[i][0] }, pairs[i][1] };
	while (recv(control, buffer, sizeof(buffer), MSG_DONTWAIT) > 0)
		;
	memset(buffer, 0, 4096);
	send(control, &request, request.head.nlmsg_len, 0);
	recv(control, buffer, sizeof(buffer), MSG_DONTWAIT);
	if (((struct nlmsghdr *)buffer)->nlmsg_type == NLMSG_ERROR)
		printf("command %d: error %d\n", code, *(int *)(buffer + NLMSG_HDRLEN));
	return (void *)(buffer + NLMSG_LENGTH(GENL_HDRLEN));
}

#define COMMAND(code, flags, ...)                                        \
	command(code, flags, sizeof((uint32_t[][2]){ __VA_ARGS__ }) / 8, \
		(const uint32_t[][2]){ __VA_ARGS__ })
#define DEVICE(index) { NFC_ATTR_DEVICE_INDEX, index }

static void *find(struct nlattr *attribute, int type)
{
	for (; attribute->nla_len; attribute = (void *)attribute + NLA_ALIGN(attribute->nla_len))
		if (attribute->nla_type == type)
			return attribute + 1;
	return NULL;
}

static void talk(int type, uint32_t target)
{
	struct sockaddr_nfc_llcp address = {
		AF_NFC, 1, target, NFC_PROTO_NFC_DEP, .service_name = "own", .service_name_len = 3,
	};
	int server = socket(AF_NFC, type, NFC_SOCKPROTO_LLCP),
	    client = socket(AF_NFC, type, NFC_SOCKPROTO_LLCP);
	int accepted = server;

	for (int name = 0; name < 5; name++) {
		getsockopt(client, SOL_NFC, name, buffer, &(socklen_t){ 4 });
		set_option(client, SOL_NFC, name, 8);
	}
	try(bind(server, (void *)&address, sizeof(address)));
	getsockname(server, (void *)buffer, &(socklen_t){ sizeof(address) });
	address.dev_idx = 0;
	if (type == SOCK_STREAM) {
		listen(server, 2);
		try(connect(client, (void *)&address, sizeof(address)));
		accepted = try(accept(server, NULL, NULL));
	} else {
		address.service_name[0] = 'x';
		try(bind(client, (void *)&address, sizeof(address)));
		address.dsap = ((struct sockaddr_nfc_llcp *)buffer)->ssap;
	}
	try(sendto(client, buffer, 600, 0, (void *)&address, sizeof(address)));
	poll(&(struct pollfd){ accepted, POLLIN }, 1, 1000);
	try(recv(accepted, buffer, 600, MSG_DONTWAIT));
	close(client);
	usleep(300000);
	close(accepted);
	close(server);
}

int main(void)
{
	struct sockaddr_nfc_llcp first = { AF_NFC };
	uint32_t name, *target = NULL, index;
	uint16_t *id;

	limit_waits(3000);
	control = socket(AF_NETLINK, SOCK_RAW, NETLINK_GENERIC);
	memcpy(&name, NFC_GENL_NAME, sizeof(name));
	id = find(COMMAND(CTRL_CMD_GETFAMILY, 0, { CTRL_ATTR_FAMILY_NAME, name }),
		  CTRL_ATTR_FAMILY_ID);
	if (!id)
		skip("there is no NFC");
	family = *id;
	COMMAND(NFC_CMD_GET_DEVICE, NLM_F_DUMP, DEVICE(0));
	for (int device = 0; device < 2; device++) {
		COMMAND(NFC_CMD_DEV_UP, 0, DEVICE(device));
		COMMAND(NFC_CMD_LLC_GET_PARAMS, 0, DEVICE(device));
	}
	try(bind(socket(AF_NFC, SOCK_RAW, NFC_SOCKPROTO_LLCP), (void *)&first, sizeof(first)));
	socket(AF_NFC, SOCK_RAW, NFC_SOCKPROTO_RAW);
	COMMAND(NFC_CMD_START_POLL, 0, DEVICE(1),
		{ NFC_ATTR_TM_PROTOCOLS, NFC_PROTO_NFC_DEP_MASK });
	COMMAND(NFC_CMD_START_POLL, 0, DEVICE(0),
		{ NFC_ATTR_IM_PROTOCOLS, NFC_PROTO_NFC_DEP_MASK });
	/* The target waits only briefly for a link. */
	for (int i = 0; i < 500 && !target; i++, usleep(10000))
		target = find(COMMAND(NFC_CMD_GET_TARGET, NLM_F_DUMP, DEVICE(0)),
			      NFC_ATTR_TARGET_INDEX);
	index = target ? *target : 0;
	/* The mode has 8 bits, and passive is 1 whichever of these they are. */
	COMMAND(NFC_CMD_DEP_LINK_UP, 0, DEVICE(0), { NFC_ATTR_TARGET_INDEX, index },
		{ NFC_ATTR_COMM_MODE, 0x01010101 });
	sleep(1);
	talk(SOCK_STREAM, index);
	talk(SOCK_DGRAM, index);
	COMMAND(NFC_CMD_DEP_LINK_DOWN, 0, DEVICE(0));
	for (int device = 0; device < 2; device++) {
		COMMAND(NFC_CMD_STOP_POLL, 0, DEVICE(device));
		COMMAND(NFC_CMD_DEV_DOWN, 0, DEVICE(device));
	}
	return 0;
}
