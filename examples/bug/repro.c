// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <unistd.h>

int main(void)
{
	int fd = open("/sys/kernel/debug/ticket", O_WRONLY);

	return write(fd, "1", 1) != 1;
}
