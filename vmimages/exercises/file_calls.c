// SPDX-License-Identifier: MIT
/* The calls on files that no shell makes, in the current directory. It leaves some files. */
#include "lib.h"
#include <dirent.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/statfs.h>
#include <sys/xattr.h>
#include <linux/aio_abi.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/fsmap.h>

#define POPULATE_WRITE 23
#define BLOCK 4096
#define SIZE (16 * sizeof(buffer))

static int create(const char *name, int flags)
{
	int fd = try(open(name, O_RDWR | O_CREAT | flags, 0644));

	if (fd < 0)
		return fd;
	memset(buffer, name[0], sizeof(buffer));
	for (off_t at = 0; at < SIZE; at += 2 * sizeof(buffer))
		try(pwrite(fd, buffer, sizeof(buffer), at));
	try(ftruncate(fd, SIZE));
	return fd;
}

static void map(int fd)
{
	for (int sharing = MAP_SHARED; sharing <= MAP_PRIVATE; sharing++) {
		char *bytes = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, sharing, fd, 0);

		if (try(-(bytes == MAP_FAILED)))
			continue;
		/* Unlike a store, this gives an error instead of a signal. */
		try(madvise(bytes, SIZE / 2, POPULATE_WRITE));
		try(pwrite(fd, bytes + SIZE / 2, BLOCK, 100));
		try(msync(bytes, SIZE, MS_SYNC));
		madvise(bytes, SIZE, MADV_PAGEOUT);
		madvise(bytes, SIZE, MADV_WILLNEED);
		munmap(bytes, SIZE);
	}
}

static void copy(int from, int to)
{
	struct {
		struct file_dedupe_range range;
		struct file_dedupe_range_info to;
	} same = {
		{ 0, BLOCK, 1 },
		{ to, 0 },
	};
	int ends[2];

	fsync(from);
	try(copy_file_range(from, &(loff_t){ 0 }, to, &(loff_t){ 0 }, SIZE / 4, 0));
	ioctl(to, FICLONERANGE, &(struct file_clone_range){ from, 0, SIZE / 4, SIZE / 2 });
	ioctl(from, FIDEDUPERANGE, &same);
	try(pwrite(to, buffer, 100, SIZE / 2 + 50));
	try(sendfile(to, from, &(off_t){ 9 }, 3 * BLOCK));
	try(pipe(ends));
	try(splice(from, &(loff_t){ 0 }, ends[1], NULL, BLOCK, 0));
	try(splice(ends[0], NULL, to, &(loff_t){ SIZE + 7 }, BLOCK, SPLICE_F_NONBLOCK));
	sync_file_range(to, 0, 0, SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
	fallocate(to, FALLOC_FL_UNSHARE_RANGE, 0, SIZE);
	fallocate(to, FALLOC_FL_KEEP_SIZE, SIZE, SIZE);
	fdatasync(to);
}

static void write_directly(void)
{
	int fd = create("direct", O_DIRECT);
	struct iocb write = {
		.aio_lio_opcode = IOCB_CMD_PWRITE,
		.aio_fildes = fd,
		.aio_buf = U64(buffer),
		.aio_nbytes = 2 * BLOCK,
		.aio_offset = sizeof(buffer),
	};
	aio_context_t context = 0;
	struct io_event done;

	if (fd < 0)
		return;
	syscall(SYS_io_setup, 2, &context);
	if (try(syscall(SYS_io_submit, context, 1, (struct iocb *[]){ &write })) == 1)
		syscall(SYS_io_getevents, context, 1, 1, &done, NULL);
	try(pwrite(fd, buffer, 512, SIZE + 512));
	try(pread(fd, buffer, sizeof(buffer), BLOCK));
	pwritev2(fd, &(struct iovec){ buffer, BLOCK }, 1, 0, RWF_NOWAIT);
	pwritev2(fd, &(struct iovec){ buffer, BLOCK }, 1, 0, RWF_APPEND);
}

static void ask(int fd)
{
	struct {
		struct fiemap head;
		struct fiemap_extent extents[16];
	} extents = {
		{ 0, ~0ULL, FIEMAP_FLAG_SYNC, 0, 16 },
	};
	struct {
		struct fsmap_head head;
		struct fsmap owners[64];
	} space = {
		{ .fmh_count = 64, .fmh_keys[1] = { ~0U, ~0U, ~0ULL, ~0ULL, ~0ULL } },
	};
	struct {
		struct file_handle head;
		char bytes[128];
	} handle = { { 128 } };
	struct fsxattr attributes;
	int flags;

	lseek(fd, lseek(fd, 0, SEEK_HOLE), SEEK_DATA);
	ioctl(fd, FS_IOC_FIEMAP, &extents);
	extents.head.fm_flags = FIEMAP_FLAG_XATTR;
	ioctl(fd, FS_IOC_FIEMAP, &extents);
	ioctl(fd, FS_IOC_GETFSMAP, &space);
	ioctl(fd, FIBMAP, INT(1));
	ioctl(fd, FS_IOC_GETVERSION, buffer);
	if (!ioctl(fd, FS_IOC_GETFSLABEL, buffer))
		ioctl(fd, FS_IOC_SETFSLABEL, buffer);
	if (!ioctl(fd, FS_IOC_GETFLAGS, &flags))
		ioctl(fd, FS_IOC_SETFLAGS, INT(flags | FS_NODUMP_FL));
	if (!ioctl(fd, FS_IOC_FSGETXATTR, &attributes)) {
		attributes.fsx_projid = 7;
		ioctl(fd, FS_IOC_FSSETXATTR, &attributes);
	}
	statx(fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, 0x1ffff, (void *)buffer);
	fstatfs(fd, (void *)buffer);
	futimens(fd, NULL);
	posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	readahead(fd, 0, SIZE);
	read_fdinfo(fd);
	for (int kind = 0; kind <= 0x200; kind += 0x200) /* AT_HANDLE_FID */
		if (!name_to_handle_at(fd, "", &handle.head, &flags, AT_EMPTY_PATH | kind))
			close(open_by_handle_at(AT_FDCWD, &handle.head, O_RDONLY));
}

static void set_attributes(int fd)
{
	/* Little-endian: the owner, user 1, the group, the mask and others */
	static const char acl[] = "\2\0\0\0"
				  "\1\0\7\0\0\0\0\0"
				  "\2\0\6\0\1\0\0\0"
				  "\4\0\5\0\0\0\0\0"
				  "\x10\0\7\0\0\0\0\0"
				  "\x20\0\5\0\0\0\0\0";
	char name[32];

	fsetxattr(fd, "system.posix_acl_access", acl, sizeof(acl) - 1, 0);
	fsetxattr(fd, "system.posix_acl_default", acl, sizeof(acl) - 1, 0);
	fgetxattr(fd, "system.posix_acl_access", buffer, BLOCK);
	/* More than an inode holds, and then more than a block does */
	for (int i = 0; i < 24; i++) {
		sprintf(name, "%s.%d", i % 8 ? "user" : "trusted", i % 20);
		fsetxattr(fd, name, buffer, i == 15 ? 9000 : 20 * i, 0);
		fgetxattr(fd, name, buffer, sizeof(buffer));
	}
	flistxattr(fd, buffer, sizeof(buffer));
	fremovexattr(fd, "user.15");
	fremovexattr(fd, "user.2");
	fchmod(fd, 02755);
	try(fchown(fd, 2, 2));
}

static void lock(const char *name)
{
	int one = open(name, O_RDWR), other = open(name, O_RDWR);

	fcntl(one, F_SETLK, &(struct flock){ F_WRLCK, .l_len = 100 });
	fcntl(one, F_SETLK, &(struct flock){ F_UNLCK, .l_start = 40, .l_len = 10 });
	fcntl(other, F_OFD_GETLK, &(struct flock){ F_RDLCK });
	fcntl(other, F_OFD_SETLK, &(struct flock){ F_RDLCK });
	flock(one, LOCK_SH | LOCK_NB);
	flock(other, LOCK_EX | LOCK_NB);
	read_file("/proc/locks");
	close(one);
	close(other);
	signal(SIGIO, SIG_IGN);
	one = open(name, O_RDONLY);
	fcntl(one, F_SETLEASE, F_RDLCK);
	close(open(name, O_WRONLY | O_NONBLOCK));
	close(one);
}

static void name_things(void)
{
	int fd = open(".", O_TMPFILE | O_RDWR, 0600);
	DIR *directory;

	if (fd >= 0 && try(write(fd, buffer, 100)) > 0)
		try(linkat(fd, "", AT_FDCWD, "was-nameless", AT_EMPTY_PATH));
	try(mkdir("inner", 0755));
	set_attributes(open("inner", O_RDONLY));
	mkdir("inner/deeper", 0755);
	mknod("inner/device", S_IFCHR | 0600, 0x103);
	close(creat("inner/\xc3\xa4 long name.With.Dots", 0644));
	if (!symlink("../direct", "inner/soft"))
		try(readlink("inner/soft", buffer, BLOCK));
	close(creat("small", 0644));
	lock("small");
	try(truncate("small", 3 * BLOCK));
	renameat2(AT_FDCWD, "small", AT_FDCWD, "inner/deeper", RENAME_EXCHANGE);
	renameat2(AT_FDCWD, "small", AT_FDCWD, "inner/other", RENAME_WHITEOUT);
	renameat2(AT_FDCWD, "direct", AT_FDCWD, "copy", RENAME_NOREPLACE);
	rmdir("inner");
	directory = opendir("inner");
	if (directory && readdir(directory)) {
		seekdir(directory, telldir(directory));
		readdir(directory);
		ask(dirfd(directory));
		fsync(dirfd(directory));
	}
}

int main(void)
{
	int fd = create("mapped", 0);

	map(fd);
	copy(fd, create("copy", 0));
	write_directly();
	set_attributes(fd);
	ask(fd);
	name_things();
	fsync(fd);
	try(ftruncate(fd, 100));
	unlink("mapped");
	syncfs(fd);
	return 0;
}
