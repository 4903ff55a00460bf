#include "lab/capture/file.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>

#include "base/log.h"
#include "base/storage.h"
#include "base/sys.h"
#include "wire/pcap.h"

#define SNAP_LEN 262144

static struct capture_file {
	int fd;
	char path[PATH_MAX]; /* empty while there is no capture */
	struct stat status;
} file = { -1 };

static struct vb_pcap_header header_for(uint32_t link_type)
{
	return (struct vb_pcap_header){ VB_PCAP_MICROSECONDS, 2, 4, .snap_len = SNAP_LEN,
					.link_type = link_type };
}

static int open_path(const char *path, int flags)
{
	return (int)vb_sys(SYS_openat, AT_FDCWD, path, O_RDWR | O_APPEND | O_CLOEXEC | flags, 0666);
}

/* Half a record would make all that other processes add unreadable, so it is taken back. */
static int write_whole(int fd, const void *bytes, size_t len)
{
	long written = vb_write(fd, bytes, len);
	long end;

	if (written < 0 || (size_t)written == len)
		return (int)VB_MIN(written, 0);
	end = vb_sys(SYS_lseek, fd, 0, SEEK_CUR);
	if (end >= written)
		vb_sys(SYS_ftruncate, fd, end - written);
	return -ENOSPC;
}

int vb_capture_file_create(const char *path, uint32_t link_type)
{
	const struct vb_pcap_header header = header_for(link_type);
	int fd = open_path(path, O_CREAT | O_TRUNC);
	int err = fd < 0 ? fd : write_whole(fd, &header, sizeof(header));

	vb_close(&fd);
	return err;
}

/* A pipe cannot be read back; the launcher has begun it. */
static int begin_or_check(int fd, uint32_t link_type)
{
	const struct vb_pcap_header expected = header_for(link_type);
	struct vb_pcap_header found = { 0 };
	long len = vb_sys(SYS_pread64, fd, &found, sizeof(found), 0);

	if (!len)
		return write_whole(fd, &expected, sizeof(expected));
	return len < 0 || !memcmp(&found, &expected, sizeof(found)) ? 0 : -EPROTO;
}

int vb_capture_file_open(const char *path, uint32_t link_type)
{
	int fd = open_path(path, O_CREAT);
	int err;

	if (fd < 0)
		return fd;
	/* Of processes that start together, only one may write the header. */
	vb_sys(SYS_flock, fd, LOCK_EX);
	err = begin_or_check(fd, link_type);
	vb_sys(SYS_flock, fd, LOCK_UN);
	if (err) {
		vb_close(&fd);
		return err;
	}
	file.fd = fd;
	snprintf(file.path, sizeof(file.path), "%s", path);
	vb_sys(SYS_fstat, fd, &file.status);
	return 0;
}

bool vb_capture_is_on(void)
{
	return *file.path;
}

static bool is_the_capture(int fd)
{
	struct stat status = { 0 };

	return !vb_sys(SYS_fstat, fd, &status) && status.st_dev == file.status.st_dev &&
	       status.st_ino == file.status.st_ino;
}

void vb_capture_file_close(void)
{
	if (S_ISREG(file.status.st_mode) && is_the_capture(file.fd))
		vb_close(&file.fd);
}

/* A daemon closes every descriptor, and ours may by now be one of the program's own files. */
static int keep_open(void)
{
	if (is_the_capture(file.fd))
		return 0;
	file.fd = open_path(file.path, 0);
	if (file.fd < 0)
		return file.fd;
	return is_the_capture(file.fd) ? 0 : -ESTALE;
}

void vb_capture_file_append(uint8_t *frame, const uint8_t *end)
{
	struct vb_pcap_record record = { .captured_len = end - frame, .len = end - frame };
	struct timespec now;
	int err;

	if (!vb_capture_is_on())
		return;
	clock_gettime(CLOCK_REALTIME, &now);
	record.seconds = (uint32_t)now.tv_sec;
	record.fraction = (uint32_t)(now.tv_nsec / 1000);
	frame = memcpy(frame - sizeof(record), &record, sizeof(record));
	err = keep_open();
	if (!err)
		err = write_whole(file.fd, frame, (size_t)(end - frame));
	if (!err)
		return;
	vb_warn("the capture %s lacks this process's packets from here on: %s", file.path,
		err == -ENOSPC || err == -EFBIG ? "the disk is full, or ulimit -f is reached"
						: strerror(-err));
	*file.path = '\0';
	vb_close(&file.fd);
}
