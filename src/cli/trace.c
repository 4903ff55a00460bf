/* verbatim trace: reads a capture for lab/ladder.h to draw. */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/cli.h"
#include "lab/ladder.h"

/* The capture is read twice, so what comes through a pipe is first kept. */
static int make_seekable(int fd)
{
	static char buffer[65536];
	struct stat status;
	ssize_t got;
	int copy;

	if (fd < 0 || (!fstat(fd, &status) && S_ISREG(status.st_mode)))
		return fd;
	copy = memfd_create("capture", 0);
	while ((got = read(fd, buffer, sizeof(buffer))) > 0)
		if (write(copy, buffer, (size_t)got) != got)
			return -1;
	return got < 0 ? -1 : copy;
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
	size = fd < 0 ? -1 : lseek(fd, 0, SEEK_END);
	file = size > 0 ? mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, fd, 0) : NULL;
	if (size < 0 || file == MAP_FAILED)
		return vb_complain(VB_EXIT_USAGE, "cannot read %s: %s", words[0], strerror(errno));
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
