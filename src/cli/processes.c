#include "cli/processes.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/quantity.h"
#include "base/settings.h"
#include "base/sys.h"
#include "base/timer.h"

#define SOCKETS "/proc/net/unix"
#define PATIENCE_MS 2000
#define LARGEST_ANSWER (64 << 20)
#define END_TEXT(field) make_printable(field, sizeof(field))

static void make_printable(char *text, size_t size)
{
	text[size - 1] = '\0';
	for (; *text; text++)
		if (*text < ' ' || *text > '~')
			*text = '?';
}

static bool take(size_t *left, uint64_t count, size_t size)
{
	if (count * size > *left)
		return false;
	*left -= count * size;
	return true;
}

static bool take_device(size_t *left, struct vb_device_status *device)
{
	if (!take(left, 1, sizeof(*device)) ||
	    !take(left, device->qp_count, sizeof(struct vb_qp_status)) ||
	    !take(left, device->region_count, sizeof(struct vb_region_status)))
		return false;
	END_TEXT(device->name);
	for (uint32_t i = 0; i < device->qp_count; i++) {
		END_TEXT(vb_status_qps(device)[i].peer);
		END_TEXT(vb_status_qps(device)[i].link);
	}
	return true;
}

static bool lay_out(struct vb_process *process, struct vb_process_status *status, size_t size)
{
	size_t left = size - sizeof(*status);
	struct vb_device_status *device;

	if (!take(&left, status->rule_count, sizeof(*process->rules)))
		return false;
	process->rules = (void *)(status + 1);
	device = process->devices = (void *)(process->rules + status->rule_count);
	for (uint32_t i = 0; i < status->device_count; i++, device = vb_status_next_device(device))
		if (!take_device(&left, device))
			return false;
	if (left)
		return false;
	process->status = status;
	END_TEXT(status->program);
	END_TEXT(status->refusal);
	for (uint32_t i = 0; i < status->rule_count; i++)
		END_TEXT(process->rules[i].text);
	return true;
}

static void read_answer(struct vb_process *process, int file)
{
	off_t size = lseek(file, 0, SEEK_END);
	bool plausible = size >= (off_t)sizeof(*process->status) && size <= LARGEST_ANSWER;
	struct vb_process_status *status = plausible ? malloc((size_t)size) : NULL;

	if (!status || pread(file, status, (size_t)size, 0) != size ||
	    !lay_out(process, status, (size_t)size))
		free(status);
}

/* Returns false if the process has gone, or the name was an impostor's. */
static bool converse(struct vb_process *process, int socket, int file, const char *name,
		     struct vb_control_request request)
{
	struct vb_control_message message = { &request, sizeof(request), file };
	struct pollfd answered = { socket, POLLIN };
	int err;

	message.peer_len = vb_control_address(&message.peer, name);
	err = (int)vb_sys(SYS_connect, socket, &message.peer, message.peer_len);
	if (!err)
		err = vb_control_send(socket, &message);
	if (err)
		return err == -EAGAIN;
	if (poll(&answered, 1, PATIENCE_MS) < 1)
		return !vb_sys(SYS_connect, socket, &message.peer, message.peer_len);
	if (vb_control_receive(socket, &message))
		return false;
	vb_close(&message.fd);
	if (getuid() && message.sender.uid != getuid())
		return false;
	process->time = (double)vb_now() / VB_SECOND;
	read_answer(process, file);
	return true;
}

static int ask(struct vb_processes *processes, const char *name, pid_t pid,
	       const struct vb_control_request *request)
{
	struct vb_process *longer =
		reallocarray(processes->at, processes->count + 1, sizeof(*longer));
	int socket = vb_control_socket(), file = memfd_create("verbatim-answer", MFD_CLOEXEC);
	int err = !longer || file < 0 ? -errno : VB_MIN(socket, 0);

	if (longer) {
		processes->at = longer;
		longer[processes->count] = (struct vb_process){ pid };
	}
	if (longer && !err)
		processes->count +=
			converse(&longer[processes->count], socket, file, name, *request);
	vb_close(&socket);
	vb_close(&file);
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
	FILE *file = fopen(SOCKETS, "re");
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

static int by_pid(const void *a, const void *b)
{
	return ((const struct vb_process *)a)->pid - ((const struct vb_process *)b)->pid;
}

int vb_processes_ask(struct vb_processes *processes, struct vb_control_request *request)
{
	const char *only_text = vb_own_option("pid", NULL);
	char prefix[32], *sockets, *rest;
	uint64_t only = 0;
	int err = 0;

	*processes = (struct vb_processes){ 0 };
	if (only_text && (!vb_parse_number(only_text, &only) || !only))
		return vb_complain(VB_EXIT_USAGE, "--pid cannot be '%s': it takes a process ID",
				   only_text);
	rest = sockets = read_sockets();
	if (!sockets)
		return vb_complain(VB_EXIT_FAILURE, "cannot read " SOCKETS ": %s", strerror(errno));
	vb_control_prefix(prefix);
	while (rest && !err) {
		const char *name = strstr(strsep(&rest, "\n"), prefix);
		pid_t pid = name ? process_in(name + strlen(prefix)) : 0;

		if (pid > 0 && (!only || (uint64_t)pid == only))
			err = ask(processes, name, pid, request);
	}
	free(sockets);
	if (processes->count)
		qsort(processes->at, processes->count, sizeof(*processes->at), by_pid);
	if (!err)
		return 0;
	vb_processes_free(processes);
	return vb_complain(VB_EXIT_FAILURE, "cannot ask the processes: %s", strerror(-err));
}

void vb_processes_free(struct vb_processes *processes)
{
	for (size_t i = 0; i < processes->count; i++)
		free(processes->at[i].status);
	free(processes->at);
	*processes = (struct vb_processes){ 0 };
}

void vb_describe_nobody(struct vb_text *text)
{
	const char *only = vb_own_option("pid", NULL);

	if (only)
		vb_text_add(text, "process %s has no QP or listener", only);
	else
		vb_text_add(text, "no program has a QP or a listener");
	vb_text_add(text, " on the fabric '%s'", vb_setting_text(VB_SET_FABRIC));
}
