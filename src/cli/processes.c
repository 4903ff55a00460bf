#include "cli/processes.h"

#include <stdlib.h>
#include <string.h>

#include "base/quantity.h"
#include "base/settings.h"
#include "base/timer.h"
#include "cli/hosts/hosts.h"
#include "lab/control/client.h"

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

static int add_process(void *argument, pid_t pid, void *answer, size_t size)
{
	struct vb_processes *processes = argument;
	struct vb_process *longer =
		reallocarray(processes->at, processes->count + 1, sizeof(*longer));

	if (!longer) {
		free(answer);
		return -ENOMEM;
	}
	processes->at = longer;
	longer[processes->count] = (struct vb_process){ pid, (double)vb_now() / VB_SECOND };
	if (answer && !lay_out(&longer[processes->count], answer, size))
		free(answer);
	processes->count++;
	return 0;
}

static int by_pid(const void *a, const void *b)
{
	return ((const struct vb_process *)a)->pid - ((const struct vb_process *)b)->pid;
}

/* Their sockets show only in their own network namespace. */
static int ask_on_each_host(struct vb_processes *processes, struct vb_control_request *request,
			    pid_t only)
{
	const struct vb_cluster *cluster = vb_cluster();
	int err = 0;

	for (uint32_t host = 0; !err && host < (cluster ? cluster->host_count : 1); host++) {
		if (cluster)
			err = vb_host_enter_one(cluster, host, VB_NAMESPACE_NET);
		if (!err)
			err = vb_control_ask_all(request, only, add_process, processes);
	}
	return err;
}

int vb_processes_ask(struct vb_processes *processes, struct vb_control_request *request)
{
	const char *only_text = vb_own_option("pid", NULL);
	uint64_t only = 0;
	int err;

	*processes = (struct vb_processes){ 0 };
	if (only_text && (!vb_parse_number(only_text, &only) || !only || only > INT32_MAX))
		return vb_complain(VB_EXIT_USAGE, "--pid cannot be '%s': it takes a process ID",
				   only_text);
	err = ask_on_each_host(processes, request, (pid_t)only);
	if (processes->count)
		qsort(processes->at, processes->count, sizeof(*processes->at), by_pid);
	if (!err)
		return 0;
	vb_processes_free(processes);
	return vb_complain(VB_EXIT_FAILURE,
			   "cannot ask the processes of " VB_CONTROL_SOCKETS ": %s",
			   strerror(-err));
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
