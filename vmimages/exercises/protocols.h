/* SPDX-License-Identifier: MIT */
/* For sockets.c: the addresses of each protocol, and what only it can do. */
#include "lib.h"
#include <net/if.h>
#include <sys/un.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <linux/atalk.h>
#include <linux/atm.h>
#include <linux/ax25.h>
#include <linux/bpf.h>
#include <linux/can.h>
#include <linux/filter.h>
#include <linux/if_packet.h>
#include <linux/if_xdp.h>
#include <linux/kcm.h>
#include <linux/llc.h>
#include <linux/netlink.h>
#include <linux/pfkeyv2.h>
#include <linux/phonet.h>
#include <linux/qrtr.h>
#include <linux/rds.h>
#include <linux/rxrpc.h>
#include <linux/sockios.h>
#include <linux/tipc.h>
#include <linux/tls.h>
#include <linux/vm_sockets.h>
#include <linux/x25.h>

#define PORT 7000
#define MCTP 45 /* the family */

union address {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
	struct sockaddr_un un;
	struct sockaddr_ll ll;
	struct sockaddr_nl nl;
	struct sockaddr_tipc tipc;
	struct sockaddr_llc llc;
	struct sockaddr_pn pn;
	struct sockaddr_qrtr qrtr;
	struct sockaddr_rxrpc rxrpc;
	struct sockaddr_vm vm;
	struct sockaddr_can can;
	struct sockaddr_ax25 ax25;
	struct sockaddr_x25 x25;
	struct sockaddr_at at;
	struct sockaddr_atmpvc atm;
	struct sockaddr_xdp xdp;
	unsigned char bytes[128];
};

struct protocol {
	const char *name;
	int family, type, number;
	int levels[3]; /* of its options. IP stands for 0, which ends them */
	bool has_far_client;
	void (*connected)(int client, int server);
};

static const struct protocol *own;

static int new_socket(void)
{
	return socket(own->family, own->type, own->number);
}

/* End 1 is the server's, and 2 the client's. It returns the size. */
static socklen_t address_of(union address *to, int end)
{
	int host = own->has_far_client ? end : 1, near = if_nametoindex("near");

	memset(to, 0, sizeof(*to));
	to->any.sa_family = own->family;
	switch (own->family) {
	case AF_RXRPC:
		to->rxrpc.srx_service = end == 1 ? 52 : 0;
		to->rxrpc.transport_type = SOCK_DGRAM;
		to->rxrpc.transport_len = sizeof(to->in);
		to->rxrpc.transport.sin = (struct sockaddr_in){ AF_INET,
								htons(PORT + end),
								{ htonl(INADDR_LOOPBACK) } };
		return sizeof(to->rxrpc);
	case AF_INET:
	case AF_RDS:
	case AF_SMC:
		to->in = (struct sockaddr_in){ AF_INET,
					       htons(PORT + end),
					       { htonl(0xc0000200 + host) } };
		return sizeof(to->in);
	case AF_INET6:
		to->in6.sin6_port = htons(PORT + end);
		memcpy(&to->in6.sin6_addr, "\x20\x01\x0d\xb8", 4);
		to->in6.sin6_addr.s6_addr[15] = host;
		return sizeof(to->in6) + 4; /* L2TP's has a connection after it */
	case AF_UNIX:
		sprintf(to->un.sun_path + (end == 2), "/tmp/socket-%d", own->type);
		return sizeof(to->un);
	case AF_PACKET:
		to->ll = (struct sockaddr_ll){ AF_PACKET, htons(0x88b5), 1, .sll_halen = 6 };
		return sizeof(to->ll);
	case AF_NETLINK:
		to->nl.nl_pid = PORT + end;
		to->nl.nl_groups = end == 1;
		return sizeof(to->nl);
	case AF_TIPC:
		to->tipc.addrtype = TIPC_SERVICE_ADDR;
		to->tipc.scope = TIPC_CLUSTER_SCOPE;
		to->tipc.addr.name.name = (struct tipc_service_addr){ PORT + own->type, end };
		return sizeof(to->tipc);
	case AF_LLC:
		to->llc.sllc_arphrd = 1;
		to->llc.sllc_sap = 0x40 + 2 * end + 8 * own->type;
		memcpy(to->llc.sllc_mac, (char[]){ 2, 0, 0, 0, 0, end }, 6);
		return sizeof(to->llc);
	case AF_PHONET:
		to->pn.spn_obj = 0x40 + end + 2 * own->type;
		return sizeof(to->pn);
	case AF_QIPCRTR:
		to->qrtr = (struct sockaddr_qrtr){ AF_QIPCRTR, 1, PORT + end };
		return sizeof(to->qrtr);
	case AF_VSOCK:
		to->vm.svm_cid = VMADDR_CID_LOCAL;
		to->vm.svm_port = PORT + end + 2 * own->type;
		return sizeof(to->vm);
	case AF_CAN:
		to->can.can_ifindex = if_nametoindex("vcan0");
		to->can.can_addr.tp.rx_id = own->number == CAN_ISOTP ? end : 0;
		to->can.can_addr.tp.tx_id = own->number == CAN_ISOTP ? 3 - end : 0;
		to->can.can_addr.j1939.pgn = 0x12300;
		to->can.can_addr.j1939.addr = 0x80 + end;
		return sizeof(to->can);
	case AF_AX25:
		memcpy(&to->ax25.sax25_call,
		       (char[]){ 0x9c, 0x60, 0x86, 0x82, 0x98, 0x98, 2 * end }, 7);
		return sizeof(to->ax25);
	case AF_X25:
		return sizeof(to->x25);
	case AF_APPLETALK:
		to->at.sat_port = 128 + end;
		return sizeof(to->at);
	case AF_ATMPVC:
		to->atm.sap_addr.vci = 32 + end;
		return sizeof(to->atm);
	case AF_XDP:
		to->xdp.sxdp_ifindex = near;
		return sizeof(to->xdp);
	case MCTP: /* any network, an endpoint, a message type, and the tag's owner */
		memcpy(to->bytes + 8, (char[]){ 8, end, 8 }, 3);
		return 12;
	default:
		return 32;
	}
}

static void receive(int fd, int flags)
{
	char control[512];
	union address from;
	struct msghdr message = {
		&from, sizeof(from), &(struct iovec){ buffer, sizeof(buffer) },
		1,     control,	     sizeof(control),
	};

	recvmsg(fd, &message, flags | MSG_DONTWAIT);
}

static void send_control(int fd, int level, int type, const void *data, size_t size, int flags)
{
	union {
		struct cmsghdr head;
		char bytes[128];
	} control = { { CMSG_LEN(size), level, type } };
	struct msghdr message = {
		NULL, 0, &(struct iovec){ buffer, 3000 }, 1, &control, CMSG_SPACE(size),
	};

	memcpy(CMSG_DATA(&control.head), data, size);
	try(sendmsg(fd, &message, flags));
}

/* A socket in its own queue is for the garbage collector. */
static void pass_files(int client, int server)
{
	int ends[2];

	set_option(server, SOL_SOCKET, SO_PASSCRED, 1);
	send_control(client, SOL_SOCKET, SCM_RIGHTS, (int[]){ 0, client }, 8, 0);
	receive(server, 0);
	send_control(client, SOL_SOCKET, SCM_RIGHTS, (int[]){ server, client }, 8, 0);
	receive(server, MSG_PEEK);
	socketpair(AF_UNIX, own->type, 0, ends);
	send_control(ends[0], SOL_SOCKET, SCM_RIGHTS, ends, sizeof(ends), 0);
}

static void start_tls(int client, int server)
{
	static int turn;
	struct tls12_crypto_info_aes_gcm_128 key = {
		{ turn++ ? TLS_1_3_VERSION : TLS_1_2_VERSION, TLS_CIPHER_AES_GCM_128 },
	};

	for (int i = 0, fd = client; i < 2; i++, fd = server) {
		try(setsockopt(fd, SOL_TCP, TCP_ULP, "tls", 3));
		try(setsockopt(fd, SOL_TLS, TLS_TX, &key, sizeof(key)));
		try(setsockopt(fd, SOL_TLS, TLS_RX, &key, sizeof(key)));
	}
	send_control(client, SOL_TLS, TLS_SET_RECORD_TYPE, "\x16", 1, 0);
}

static void start_espintcp(int client, int server)
{
	try(setsockopt(client, SOL_TCP, TCP_ULP, "espintcp", 8));
	try(setsockopt(server, SOL_TCP, TCP_ULP, "espintcp", 8));
}

static void attach_kcm(int client, int server)
{
	/* Each message has 16 bytes. */
	struct bpf_insn code[] = { { BPF_ALU64 | BPF_MOV | BPF_K, .imm = 16 },
				   { BPF_JMP | BPF_EXIT } };
	union bpf_attr program = {
		.prog_type = BPF_PROG_TYPE_SOCKET_FILTER,
		.insn_cnt = 2,
		.insns = U64(code),
		.license = U64("GPL"),
	};
	int parser = try(syscall(SYS_bpf, BPF_PROG_LOAD, &program, sizeof(program))), ends[2];

	tcp_pair(ends);
	try(ioctl(client, SIOCKCMATTACH, &(struct kcm_attach){ ends[0], parser }));
	try(ioctl(server, SIOCKCMATTACH, &(struct kcm_attach){ ends[1], parser }));
	try(ioctl(server, SIOCKCMCLONE, &(struct kcm_clone){ 0 }));
}

static void map_rings(int client, int server)
{
	struct sock_filter all = BPF_STMT(BPF_RET | BPF_K, 0xffff);
	struct packet_mreq group = { 1, PACKET_MR_PROMISC };

	try(setsockopt(client, SOL_PACKET, PACKET_ADD_MEMBERSHIP, &group, sizeof(group)));
	for (int version = TPACKET_V1; version <= TPACKET_V3; version++) {
		struct tpacket_req3 ring = { 1 << 16, 1, 2048, 32, 10 };
		union address address;
		int fd = new_socket();

		set_option(fd, SOL_PACKET, PACKET_VERSION, version);
		try(setsockopt(fd, SOL_PACKET, PACKET_RX_RING, &ring, sizeof(ring)));
		ring.tp_retire_blk_tov = 0;
		try(setsockopt(fd, SOL_PACKET, PACKET_TX_RING, &ring, sizeof(ring)));
		try(mmap(NULL, 2 << 16, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
		setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &(struct sock_fprog){ 1, &all },
			   sizeof(struct sock_fprog));
		try(bind(fd, &address.any, address_of(&address, 1)));
		try(set_option(fd, SOL_PACKET, PACKET_FANOUT, version | version << 16));
		send(fd, NULL, 0, MSG_DONTWAIT);
	}
}

static void bind_umem(int client, int server)
{
	struct xdp_umem_reg umem = { U64(buffer), sizeof(buffer), 2048 };
	struct xdp_mmap_offsets at;
	union address address;
	char *ring;

	try(setsockopt(client, SOL_XDP, XDP_UMEM_REG, &umem, sizeof(umem)));
	set_option(client, SOL_XDP, XDP_UMEM_FILL_RING, 8);
	set_option(client, SOL_XDP, XDP_UMEM_COMPLETION_RING, 8);
	set_option(client, SOL_XDP, XDP_RX_RING, 8);
	set_option(client, SOL_XDP, XDP_TX_RING, 8);
	getsockopt(client, SOL_XDP, XDP_MMAP_OFFSETS, &at, &(socklen_t){ sizeof(at) });
	ring = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, client, XDP_PGOFF_TX_RING);
	if (try(bind(client, &address.any, address_of(&address, 1))) || ring == MAP_FAILED)
		return;
	*(struct xdp_desc *)(ring + at.tx.desc) = (struct xdp_desc){ 0, 100 };
	*(uint32_t *)(ring + at.tx.producer) = 2; /* the second is invalid */
}

static void ask_for_keys(int client, int server)
{
	for (int type = SADB_GETSPI; type <= SADB_MAX; type++) {
		struct {
			struct sadb_msg head;
			struct {
				struct sadb_address head;
				struct sockaddr_in in;
			} ends[2];
			struct sadb_sa sa;
			struct {
				struct sadb_key head;
				char bytes[16];
			} key;
			struct sadb_x_policy policy;
		} message = {
			{ PF_KEY_V2, type, 0, SADB_SATYPE_ESP, sizeof(message) / 8 },
			{
				{ { 3, SADB_EXT_ADDRESS_SRC, 0, 32 }, { AF_INET, 0, { 1 } } },
				{ { 3, SADB_EXT_ADDRESS_DST, 0, 32 }, { AF_INET, 0, { 2 } } },
			},
			{ 2, SADB_EXT_SA, htonl(7777), 0, SADB_SASTATE_MATURE, 0,
			  SADB_X_EALG_AESCBC },
			{ { 3, SADB_EXT_KEY_ENCRYPT, 128 } },
			{ 2, SADB_X_EXT_POLICY, 1, 2 },
		};

		send(client, &message, sizeof(message), 0);
		receive(client, 0);
	}
}

/* One call is answered, and one is aborted. */
static void make_calls(int client, int server)
{
	struct {
		struct cmsghdr head;
		unsigned long id;
	} charge = {
		{ CMSG_LEN(sizeof(long)), SOL_RXRPC, RXRPC_USER_CALL_ID },
	};
	struct {
		typeof(charge) call;
		struct cmsghdr command;
		int code;
	} control = { charge };
	struct msghdr message = { .msg_control = &control, .msg_controllen = sizeof(control) };

	control.command = (struct cmsghdr){ CMSG_LEN(0), SOL_RXRPC, RXRPC_CHARGE_ACCEPT };
	for (unsigned long id = 1; id <= 2; id++) {
		control.call.id = id;
		message.msg_controllen = sizeof(charge) + CMSG_LEN(0);
		try(sendmsg(server, &message, 0));
		send_control(client, SOL_RXRPC, RXRPC_USER_CALL_ID, &id, sizeof(id), MSG_MORE);
		send_control(client, SOL_RXRPC, RXRPC_USER_CALL_ID, &id, sizeof(id), 0);
		usleep(300000);
		receive(server, 0);
		receive(server, 0);
		if (id == 1)
			send_control(server, SOL_RXRPC, RXRPC_USER_CALL_ID, &id, sizeof(id), 0);
	}
	control.command = (struct cmsghdr){ CMSG_LEN(4), SOL_RXRPC, RXRPC_ABORT };
	control.code = 1;
	message.msg_controllen = sizeof(control);
	try(sendmsg(server, &message, 0));
	usleep(300000);
	for (int i = 0; i < 3; i++)
		receive(client, 0);
}

static void join_groups(int client, int server)
{
	int level = own->family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6;
	struct group_source_req request = { if_nametoindex("near") };
	union address *group = (void *)&request.gsr_group;
	static const int steps[] = {
		MCAST_JOIN_GROUP,	 MCAST_BLOCK_SOURCE,	  MCAST_UNBLOCK_SOURCE,
		MCAST_LEAVE_GROUP,	 MCAST_JOIN_SOURCE_GROUP, MCAST_LEAVE_SOURCE_GROUP,
		MCAST_JOIN_SOURCE_GROUP,
	};

	address_of((void *)&request.gsr_source, 2);
	address_of(group, 1);
	if (own->family == AF_INET)
		group->in.sin_addr.s_addr = htonl(0xe8010101);
	else
		memcpy(&group->in6.sin6_addr, "\xff\x3e", 2);
	for (int i = 0; i < ARRAY_SIZE(steps); i++)
		try(setsockopt(server, level, steps[i], &request, sizeof(request)));
	set_option(client, IPPROTO_UDP, UDP_SEGMENT, 1000);
	set_option(server, IPPROTO_UDP, UDP_GRO, 1);
	set_option(client, level, level ? IPV6_RECVERR : IP_RECVERR, 1);
	set_option(server, level, level ? IPV6_RECVPKTINFO : IP_PKTINFO, 1);
	send_control(client, level, level ? IPV6_HOPOPTS : IP_RETOPTS,
		     level ? "\0\0\1\4\0\0\0\0" : "\7\7\4\0\0\0\0\0", 8, 0);
}

static void use_streams(int client, int server)
{
	/* Options for events, and for resetting and adding streams */
	setsockopt(server, IPPROTO_SCTP, 11, "\1\1\1\1\1\1\1\1\1\1", 10);
	setsockopt(client, IPPROTO_SCTP, 118, (int[]){ 0, 7 }, 8);
	setsockopt(server, IPPROTO_SCTP, 118, (int[]){ 0, 7 }, 8);
	setsockopt(client, IPPROTO_SCTP, 119, (uint16_t[]){ 0, 0, 3, 0 }, 8);
	usleep(100000);
	setsockopt(client, IPPROTO_SCTP, 121, (uint16_t[]){ 0, 0, 2, 2 }, 8);
}

/* The first message sets up the connection. */
static void wait_for_rds(int client, int server)
{
	struct rds_get_mr_args region = { { U64(buffer), 4096 },
					  U64(buffer + 4096),
					  RDS_RDMA_USE_ONCE };

	send(client, buffer, 16, 0);
	for (int i = 0; i < 20 && recv(server, buffer, 16, 0) < 0; i++)
		;
	setsockopt(server, SOL_RDS, RDS_GET_MR, &region, sizeof(region));
	for (int name = RDS_INFO_FIRST; name <= RDS_INFO_LAST; name++)
		getsockopt(server, SOL_RDS, name, buffer, &(socklen_t){ sizeof(buffer) });
}

static void subscribe(int client, int server)
{
	struct sockaddr_tipc topology = { AF_TIPC, TIPC_SERVICE_ADDR, .addr.name.name = { 1, 1 } };
	struct tipc_subscr wish = { { PORT + own->type, 0, 9 }, 200, TIPC_SUB_PORTS };
	int fd = socket(AF_TIPC, SOCK_SEQPACKET, 0);

	try(connect(fd, (void *)&topology, sizeof(topology)));
	send(fd, &wish, sizeof(wish), 0);
	for (int member = 0; member < 3; member++) {
		struct tipc_group_req group = { 77, member, TIPC_CLUSTER_SCOPE, 3 };

		fd = socket(AF_TIPC, SOCK_RDM, 0);
		setsockopt(fd, SOL_TIPC, TIPC_GROUP_JOIN, &group, sizeof(group));
		usleep(50000);
		send(fd, buffer, 100, MSG_DONTWAIT);
		receive(fd, 0);
	}
}

#define IP (-1)
#define INET(name, type, number, level, ...)                                           \
	{ name, AF_INET, type, number, { level, IP, SOL_SOCKET }, true, __VA_ARGS__ }, \
	{                                                                              \
		name, AF_INET6, type, number, { level, SOL_IPV6 }, true, __VA_ARGS__   \
	}

static const struct protocol protocols[] = {
	INET("tcp", SOCK_STREAM, IPPROTO_TCP, SOL_TCP),
	INET("tls", SOCK_STREAM, IPPROTO_TCP, SOL_TLS, start_tls),
	INET("espintcp", SOCK_STREAM, IPPROTO_TCP, SOL_TCP, start_espintcp),
	INET("mptcp", SOCK_STREAM, 262, 284),
	INET("mptcp", SOCK_STREAM, 262, SOL_TCP),
	INET("udp", SOCK_DGRAM, IPPROTO_UDP, IPPROTO_UDP, join_groups),
	INET("udp", SOCK_DGRAM, IPPROTO_UDPLITE, IPPROTO_UDPLITE),
	INET("udp", SOCK_RAW, 253, SOL_RAW),
	{ "udp", AF_INET, SOCK_DGRAM, IPPROTO_ICMP, { IP } },
	{ "udp", AF_INET6, SOCK_DGRAM, IPPROTO_ICMPV6, { SOL_IPV6 } },
	INET("sctp", SOCK_STREAM, IPPROTO_SCTP, IPPROTO_SCTP, use_streams),
	INET("sctp", SOCK_SEQPACKET, IPPROTO_SCTP, IPPROTO_SCTP),
	INET("dccp", SOCK_DCCP, IPPROTO_DCCP, SOL_DCCP),
	INET("l2tp", SOCK_DGRAM, 115, IP),
	{ "l2tp", AF_PPPOX, SOCK_DGRAM, 1, { SOL_PPPOL2TP } },
	{ "unix", AF_UNIX, SOCK_STREAM, 0, { SOL_SOCKET }, false, pass_files },
	{ "unix", AF_UNIX, SOCK_DGRAM, 0, { SOL_SOCKET }, false, pass_files },
	{ "unix", AF_UNIX, SOCK_SEQPACKET, 0, { SOL_SOCKET }, false, pass_files },
	{ "packet", AF_PACKET, SOCK_RAW, 0, { SOL_PACKET }, false, map_rings },
	{ "packet", AF_PACKET, SOCK_DGRAM, 0, { SOL_PACKET } },
	{ "packet", AF_NETLINK, SOCK_RAW, NETLINK_USERSOCK, { SOL_NETLINK } },
	{ "xdp", AF_XDP, SOCK_RAW, 0, { SOL_XDP }, false, bind_umem },
	{ "key", AF_KEY, SOCK_RAW, PF_KEY_V2, { SOL_SOCKET }, false, ask_for_keys },
	{ "kcm", AF_KCM, SOCK_DGRAM, KCMPROTO_CONNECTED, { SOL_KCM }, false, attach_kcm },
	{ "kcm", AF_KCM, SOCK_SEQPACKET, KCMPROTO_CONNECTED, { SOL_KCM }, false, attach_kcm },
	{ "rds", AF_RDS, SOCK_SEQPACKET, 0, { SOL_RDS }, true, wait_for_rds },
	{ "smc", AF_SMC, SOCK_STREAM, 0, { 286, SOL_TCP } },
	{ "smc", AF_SMC, SOCK_STREAM, 0, { 286 }, true },
	{ "rxrpc", AF_RXRPC, SOCK_DGRAM, AF_INET, { SOL_RXRPC }, false, make_calls },
	{ "tipc", AF_TIPC, SOCK_RDM, 0, { SOL_TIPC }, true, subscribe },
	{ "tipc", AF_TIPC, SOCK_STREAM, 0, { SOL_TIPC }, true },
	{ "tipc", AF_TIPC, SOCK_SEQPACKET, 0, { SOL_TIPC } },
	{ "llc", AF_LLC, SOCK_DGRAM, 0, { SOL_LLC } },
	{ "llc", AF_LLC, SOCK_STREAM, 0, { SOL_LLC } },
	{ "phonet", AF_PHONET, SOCK_DGRAM, 0, { SOL_PNPIPE } },
	{ "phonet", AF_PHONET, SOCK_SEQPACKET, 0, { SOL_PNPIPE } },
	{ "qrtr", AF_QIPCRTR, SOCK_DGRAM, 0, { SOL_SOCKET } },
	{ "mctp", MCTP, SOCK_DGRAM, 0, { 285 } },
	{ "vsock", AF_VSOCK, SOCK_STREAM, 0, { AF_VSOCK } },
	{ "vsock", AF_VSOCK, SOCK_SEQPACKET, 0, { AF_VSOCK } },
	{ "can", AF_CAN, SOCK_RAW, CAN_RAW, { SOL_CAN_BASE + CAN_RAW } },
	{ "can", AF_CAN, SOCK_DGRAM, CAN_BCM, { SOL_SOCKET } },
	{ "can", AF_CAN, SOCK_DGRAM, CAN_ISOTP, { SOL_CAN_BASE + CAN_ISOTP } },
	{ "can", AF_CAN, SOCK_DGRAM, CAN_J1939, { SOL_CAN_BASE + CAN_J1939 } },
	{ "ax25", AF_AX25, SOCK_SEQPACKET, 0, { 257 } },
	{ "ax25", AF_AX25, SOCK_DGRAM, 0, { 257 } },
	{ "netrom", AF_NETROM, SOCK_SEQPACKET, 0, { 259 } },
	{ "rose", AF_ROSE, SOCK_SEQPACKET, 0, { 260 } },
	{ "x25", AF_X25, SOCK_SEQPACKET, 0, { SOL_X25 } },
	{ "appletalk", AF_APPLETALK, SOCK_DGRAM, 0, { SOL_SOCKET } },
	{ "atm", AF_ATMPVC, SOCK_DGRAM, 0, { SOL_ATM } },
	{ "atm", AF_ATMSVC, SOCK_DGRAM, 0, { SOL_ATM } },
	{ "wpan", AF_IEEE802154, SOCK_DGRAM, 0, { IP } },
	{ "wpan", AF_IEEE802154, SOCK_RAW, 0, { IP } },
};
