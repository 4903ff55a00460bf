/* verbatim trace: reads a capture for lab/trace/ladder.h to draw. */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/storage.h"
#include "base/sys.h"
#include "cli/cli.h"
#include "lab/trace/ladder.h"
#include "lab/trace/reader.h"
#include "wire/pcap.h"

#define MAX_PIPED (1 << 30)

/* Also true while it is too short to tell. */
static bool begins_as_capture(int fd)
{
	uint8_t start[sizeof(struct vb_pcap_header)];
	struct vb_capture_reader reader;

	return pread(fd, start, sizeof(start), 0) < (ssize_t)sizeof(start) ||
	       vb_capture_open(&reader, start, sizeof(start));
}

/* The capture is read twice, so what comes through a pipe is first kept. */
static int make_seekable(int fd)
{
	static char buffer[65536];
	struct stat status;
	size_t total = 0;
	ssize_t got;
	int copy;

	if (fd < 0 || fstat(fd, &status))
		return -errno;
	if (S_ISREG(status.st_mode))
		return fd;
	copy = vb_memory_file("capture", 0);
	while (copy >= 0 && begins_as_capture(copy) && (got = read(fd, buffer, sizeof(buffer)))) {
		if (got < 0)
			return -errno;
		total += (size_t)got;
		if (total > MAX_PIPED)
			return -EMSGSIZE;
		for (long done = 0, part; done < got; done += part) {
			part = vb_write(copy, buffer + done, (size_t)(got - done));
			if (part < 0)
				return (int)part;
		}
	}
	return copy;
}

int vb_command_trace(int count, char **words)
{
	bool cut_short = false;
	const uint8_t *file;
	int fd, ladders;
	off_t size;

	if (count != 1)
		return vb_complain(VB_EXIT_USAGE, "trace takes one capture: verbatim trace FILE");
	fd = make_seekable(open(words[0], O_RDONLY));
	if (fd == -EMSGSIZE)
		return vb_complain(VB_EXIT_USAGE,
				   "%s gives more than the %d GiB that trace takes from a pipe; "
				   "save it to a file first",
				   words[0], MAX_PIPED >> 30);
	size = fd < 0 ? -1 : lseek(fd, 0, SEEK_END);
	file = size > 0 ? mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, fd, 0) : NULL;
	if (size < 0 || file == MAP_FAILED)
		return vb_complain(VB_EXIT_USAGE, "cannot read %s: %s", words[0],
				   strerror(fd < 0 ? -fd : errno));
	ladders = vb_trace(stdout, file, (size_t)size, vb_own_option("all", NULL), &cut_short);
	fflush(stdout);
	if (ladders == -EPROTO)
		return vb_complain(VB_EXIT_USAGE,
				   "%s is not a capture: it must be pcap or pcapng, not compressed",
				   words[0]);
	if (ladders < 0)
		return vb_complain(VB_EXIT_FAILURE, "%s: %s", words[0], strerror(-ladders));
	if (cut_short)
		vb_complain(0, "%s is cut short or damaged; what comes before that is shown",
			    words[0]);
	if (!ladders)
		return vb_complain(VB_EXIT_FAILURE, "%s has no RoCE, InfiniBand or iWARP traffic",
				   words[0]);
	return 0;
}
