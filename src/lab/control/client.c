#include "lab/control/client.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/sys.h"

#define PATIENCE_MS 2000
/* A program may read a hundred counters, while another is stopped. */
#define DEPOSIT_PATIENCE_MS 200
#define LARGEST_ANSWER (64 << 20)

enum outcome {
	ABSENT, /* the process has gone, or the name was an impostor's */
	SILENT,
	ANSWERED
};

static enum outcome converse(int socket, int file, const char *name,
			     struct vb_control_request request)
{
	struct vb_control_message message = { &request, sizeof(request), file };
	int patience = request.type == VB_CONTROL_DEPOSIT ? DEPOSIT_PATIENCE_MS : PATIENCE_MS;
	struct pollfd answered = { socket, POLLIN };
	int err;

	message.peer_len = vb_control_address(&message.peer, name);
	err = (int)vb_sys(SYS_connect, socket, &message.peer, message.peer_len);
	if (!err)
		err = vb_control_send(socket, &message);
	if (err)
		return err == -EAGAIN ? SILENT : ABSENT;
	while ((err = poll(&answered, 1, patience)) < 0 && errno == EINTR)
		continue;
	if (err < 1)
		return vb_sys(SYS_connect, socket, &message.peer, message.peer_len) ? ABSENT
										    : SILENT;
	if (vb_control_receive(socket, &message))
		return ABSENT;
	vb_close(&message.fd);
	return getuid() && message.sender.uid != getuid() ? ABSENT : ANSWERED;
}

static void *read_answer(int file, size_t *size)
{
	off_t end = lseek(file, 0, SEEK_END);
	bool plausible = end >= (off_t)sizeof(struct vb_process_status) && end <= LARGEST_ANSWER;
	void *answer = plausible ? malloc((size_t)end) : NULL;

	*size = (size_t)end;
	if (answer && pread(file, answer, *size, 0) == end)
		return answer;
	free(answer);
	return NULL;
}

static int ask(const char *name, pid_t pid, const struct vb_control_request *request,
	       vb_control_listener *listen, void *argument)
{
	int socket = vb_control_socket(), file = memfd_create("verbatim-answer", MFD_CLOEXEC);
	int err = file < 0 ? -errno : VB_MIN(socket, 0);
	enum outcome outcome = err ? ABSENT : converse(socket, file, name, *request);
	size_t size = 0;
	void *answer = outcome == ANSWERED ? read_answer(file, &size) : NULL;

	vb_close(&socket);
	vb_close(&file);
	if (outcome != ABSENT && listen)
		return listen(argument, pid, answer, size);
	free(answer);
	return err;
}

/* What follows the prefix is "USER/PROCESS/...". Returns 0 for another user's. */
static pid_t process_in(const char *rest)
{
	char *end;
	unsigned long user = strtoul(rest, &end, 10);

	return *end == '/' && (!getuid() || user == getuid()) ? (pid_t)strtol(end + 1, NULL, 10)
							      : 0;
}

/* Whole and first: our own sockets would shift the list under us. */
static char *read_sockets(void)
{
	FILE *file = fopen(VB_CONTROL_SOCKETS, "re");
	char *text = NULL;
	size_t size = 0;

	if (file && getdelim(&text, &size, '\0', file) < 0) {
		free(text);
		text = NULL;
	}
	if (file)
		fclose(file);
	return text;
}

int vb_control_ask_all(const struct vb_control_request *request, pid_t only,
		       vb_control_listener *listen, void *argument)
{
	char prefix[32], *sockets = read_sockets(), *rest = sockets;
	int err = sockets ? 0 : -errno;

	vb_control_prefix(prefix);
	while (rest && !err) {
		const char *name = strstr(strsep(&rest, "\n"), prefix);
		pid_t pid = name ? process_in(name + strlen(prefix)) : 0;

		if (pid > 0 && (!only || pid == only))
			err = ask(name, pid, request, listen, argument);
	}
	free(sockets);
	return err;
}
