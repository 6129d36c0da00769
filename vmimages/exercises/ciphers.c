// SPDX-License-Identifier: MIT
/* ciphers TYPE NAME [TYPE NAME]...: runs each algorithm through AF_ALG. */
#include "lib.h"
#include <linux/if_alg.h>

static void set_key(int fd)
{
	/* authenc wants a header that gives the length of the second key. */
	struct {
		uint16_t size, type;
		uint32_t length;
		char bytes[64];
	} key = { 8, 1, htonl(16) };
	static const int sizes[] = { 32, 16, 20, 19, 36, 64, 24, 8, 40 };

	for (int i = 0; i < sizeof(key.bytes); i++)
		key.bytes[i] = 7 * i + 3;
	for (int i = 0; i < ARRAY_SIZE(sizes); i++)
		if (!setsockopt(fd, SOL_ALG, ALG_SET_KEY, &key, sizes[i]))
			return;
}

static void transform(int fd, int operation, int size)
{
	struct {
		struct {
			struct cmsghdr head;
			uint32_t value;
		} operation, associated;
	} control = {
		{ { CMSG_LEN(4), SOL_ALG, ALG_SET_OP }, operation },
		{ { CMSG_LEN(4), SOL_ALG, ALG_SET_AEAD_ASSOCLEN }, 16 },
	};
	struct iovec parts[] = { { buffer, 21 }, { buffer + 21, size - 21 } };
	int ends[2];

	sendmsg(fd, &(struct msghdr){ NULL, 0, parts, 2, &control, sizeof(control) }, MSG_MORE);
	if (!pipe(ends) && write(ends[1], buffer, 64) == 64)
		splice(ends[0], NULL, fd, NULL, 64, 0);
	poll(&(struct pollfd){ fd, POLLIN }, 1, 0);
	recv(fd, buffer, 128, MSG_DONTWAIT);
	recv(fd, buffer, sizeof(buffer), MSG_DONTWAIT);
	close(ends[0]);
	close(ends[1]);
}

int main(int argc, char **argv)
{
	for (int i = 1; i + 1 < argc; i += 2) {
		int parent = socket(AF_ALG, SOCK_SEQPACKET, 0), fd;
		struct sockaddr_alg address = { AF_ALG };

		if (parent < 0)
			skip("there is no AF_ALG");
		snprintf((char *)address.salg_type, sizeof(address.salg_type), "%s", argv[i]);
		snprintf((char *)address.salg_name, sizeof(address.salg_name), "%s", argv[i + 1]);
		if (!try(bind(parent, (void *)&address, sizeof(address)))) {
			set_key(parent);
			setsockopt(parent, SOL_ALG, ALG_SET_AEAD_AUTHSIZE, NULL, 16);
			fd = accept4(parent, NULL, NULL, SOCK_NONBLOCK);
			transform(fd, ALG_OP_ENCRYPT, 4096 + 64);
			transform(fd, ALG_OP_DECRYPT, 48);
			transform(fd, ALG_OP_ENCRYPT, 35);
			send(fd, buffer, 32, MSG_MORE);
			close(accept(fd, NULL, NULL));
			close(fd);
		}
		close(parent);
	}
	return 0;
}
