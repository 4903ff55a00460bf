/* verbatim status: the running processes, for people and for scripts. */
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/processes.h"

#define ROWS_SHOWN 20
#define CLEAR_SCREEN "\033[H\033[J"
#define NAME_IN(names, index) ((index) < VB_COUNT(names) && (names)[index] ? (names)[index] : "?")

static const char *const types[] = { [IBV_QPT_RC] = "RC",
				     [IBV_QPT_UC] = "UC",
				     [IBV_QPT_UD] = "UD",
				     [IBV_QPT_XRC_SEND] = "XRC_SEND",
				     [IBV_QPT_XRC_RECV] = "XRC_RECV" };
static const char *const states[] = { "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR" };
static const char *const port_states[] = { NULL, "down", "init", "armed", "active" };
static const char *const rights[] = { "local_write", "remote_write", "remote_read", "remote_atomic",
				      "mw_bind",     "zero_based",   "on_demand" };

#define COUNTER(name)                                                                              \
	{                                                                                          \
#name, offsetof(struct vb_device_status, name)                                     \
	}
static const struct {
	const char *name;
	size_t offset;
} counters[] = {
	COUNTER(sent_bytes),	 COUNTER(sent_packets),
	COUNTER(received_bytes), COUNTER(received_packets),
	COUNTER(retries),	 COUNTER(rnr_naks),
	COUNTER(drops),
};

/* One device of a process, and the same a moment ago, if it was seen then. */
struct entry {
	const struct vb_process *process;
	struct vb_device_status *device, *before;
	double seconds; /* between the two */
};

static uint64_t counter(const struct vb_device_status *device, size_t index)
{
	uint64_t value;

	memcpy(&value, (const char *)device + counters[index].offset, sizeof(value));
	return value;
}

static double rate(const struct entry *entry, size_t index)
{
	return (double)(counter(entry->device, index) - counter(entry->before, index)) /
	       entry->seconds;
}

static void print_rights(uint32_t access, const char *quote)
{
	const char *separator = "";

	for (size_t bit = 0; bit < VB_COUNT(rights); bit++) {
		if (!(access & 1U << bit))
			continue;
		printf("%s%s%s%s", separator, quote, rights[bit], quote);
		separator = ", ";
	}
}

static void print_counters(const struct entry *entry)
{
	printf("  %-18s %16s%s\n", "COUNTER", "TOTAL", entry->before ? "       PER SECOND" : "");
	for (size_t i = 0; i < VB_COUNT(counters); i++) {
		printf("  %-18s %16" PRIu64, counters[i].name, counter(entry->device, i));
		if (entry->before)
			printf(" %16.0f", rate(entry, i));
		putchar('\n');
	}
}

static void print_rest(uint32_t count)
{
	if (count > ROWS_SHOWN)
		printf("  and %u more, which --json lists\n", count - ROWS_SHOWN);
}

static void print_qps(struct vb_device_status *device)
{
	uint32_t count = device->qp_count;

	if (count)
		printf("  %-10s %-8s %-5s %-4s %6s %8s  %s\n", "QP", "TYPE", "STATE", "LINK",
		       "SENDS", "RECEIVES", "PEER");
	for (const struct vb_qp_status *qp = vb_status_qps(device);
	     qp < vb_status_qps(device) + VB_MIN(count, ROWS_SHOWN); qp++) {
		printf("  %-#10x %-8s %-5s %-4s %6u %8u  %s", qp->qpn, NAME_IN(types, qp->type),
		       NAME_IN(states, qp->state), *qp->link ? qp->link : "-", qp->sends,
		       qp->receives, *qp->peer ? qp->peer : "-");
		printf(qp->peer_qpn ? " QP %#x\n" : "\n", qp->peer_qpn);
	}
	print_rest(count);
}

static void print_regions(struct vb_device_status *device)
{
	uint32_t count = device->region_count;

	if (count)
		printf("  %-10s %-16s %12s  %s\n", "REGION", "ADDRESS", "BYTES", "ACCESS");
	for (uint32_t i = 0; i < VB_MIN(count, ROWS_SHOWN); i++) {
		const struct vb_region_status *region = &vb_status_regions(device)[i];

		printf("  %-#10x %-#16" PRIx64 " %12" PRIu64 "  ", region->key, region->address,
		       region->length);
		print_rights(region->access, "");
		puts(region->access ? "" : "-");
	}
	print_rest(count);
}

static void print_entry(const struct entry *entry)
{
	printf("%s[%d] on %s, port %s\n", entry->process->status->program, entry->process->pid,
	       entry->device->name, NAME_IN(port_states, entry->device->port_state));
	print_qps(entry->device);
	print_regions(entry->device);
	print_counters(entry);
}

static void print_rules(const struct vb_process *process)
{
	for (uint32_t i = 0; i < process->status->rule_count; i++)
		printf("  fault, fired %" PRIu64 " time%s: %s\n", process->rules[i].fired,
		       vb_plural(process->rules[i].fired), process->rules[i].text);
}

/* The text is printable ASCII already. An empty one is null. */
static void json_text(const char *name, const char *text)
{
	printf(*text ? "\"%s\": \"" : "\"%s\": null", name);
	for (const char *next = text; *next; next++)
		printf(strchr("\"\\", *next) ? "\\%c" : "%c", *next);
	fputs(*text ? "\", " : ", ", stdout);
}

static void json_lists(const struct vb_process *process, struct vb_device_status *device)
{
	printf("\"qps\": [");
	for (uint32_t i = 0; i < device->qp_count; i++) {
		const struct vb_qp_status *qp = &vb_status_qps(device)[i];

		printf("%s{\"qpn\": %u, ", i ? ", " : "", qp->qpn);
		json_text("type", NAME_IN(types, qp->type));
		json_text("state", NAME_IN(states, qp->state));
		json_text("link", qp->link);
		json_text("peer", qp->peer);
		printf(qp->peer_qpn ? "\"peer_qpn\": %u, " : "\"peer_qpn\": null, ", qp->peer_qpn);
		printf("\"sends\": %u, \"receives\": %u}", qp->sends, qp->receives);
	}
	printf("], \"regions\": [");
	for (uint32_t i = 0; i < device->region_count; i++) {
		const struct vb_region_status *region = &vb_status_regions(device)[i];

		printf("%s{\"key\": %u, \"address\": %" PRIu64 ", \"bytes\": %" PRIu64
		       ", \"access\": [",
		       i ? ", " : "", region->key, region->address, region->length);
		print_rights(region->access, "\"");
		printf("]}");
	}
	printf("], \"faults\": [");
	for (uint32_t i = 0; i < process->status->rule_count; i++) {
		printf("%s{", i ? ", " : "");
		json_text("rule", process->rules[i].text);
		printf("\"fired\": %" PRIu64 "}", process->rules[i].fired);
	}
	printf("], ");
}

static void json_entry(const struct entry *entry)
{
	printf("{\"pid\": %d, \"answered\": true, ", entry->process->pid);
	json_text("program", entry->process->status->program);
	json_text("device", entry->device->name);
	json_text("port", NAME_IN(port_states, entry->device->port_state));
	json_lists(entry->process, entry->device);
	for (size_t i = 0; i < VB_COUNT(counters); i++)
		printf("%s\"%s\": %" PRIu64, i ? ", " : "\"counters\": {", counters[i].name,
		       counter(entry->device, i));
	for (size_t i = 0; entry->before && i < VB_COUNT(counters); i++)
		printf("%s\"%s\": %.0f", i ? ", " : "}, \"per_second\": {", counters[i].name,
		       rate(entry, i));
	printf("}}");
}

static const struct vb_process *find(const struct vb_processes *processes, pid_t pid)
{
	for (size_t i = 0; i < processes->count; i++)
		if (processes->at[i].pid == pid && processes->at[i].status)
			return &processes->at[i];
	return NULL;
}

static int by_number(const void *a, const void *b)
{
	return (int)((const struct vb_qp_status *)a)->qpn -
	       (int)((const struct vb_qp_status *)b)->qpn;
}

/* A process keeps its devices, and their order, for life. */
static void print_process(const struct vb_process *process, const struct vb_process *before,
			  bool json)
{
	struct entry entry = { process, process->devices };

	if (before && before->status->device_count == process->status->device_count) {
		entry.before = before->devices;
		entry.seconds = process->time - before->time;
	}
	for (uint32_t i = 0; i < process->status->device_count; i++) {
		qsort(vb_status_qps(entry.device), entry.device->qp_count,
		      sizeof(struct vb_qp_status), by_number);
		fputs(i && json ? ", " : "", stdout);
		(json ? json_entry : print_entry)(&entry);
		entry.device = vb_status_next_device(entry.device);
		entry.before = entry.before ? vb_status_next_device(entry.before) : NULL;
	}
	if (!json)
		print_rules(process);
}

static void print_all(const struct vb_processes *now, const struct vb_processes *before, bool json)
{
	struct vb_text nobody = { 0 };

	vb_describe_nobody(&nobody);
	if (json)
		printf("{\"processes\": [");
	else if (!now->count)
		puts(nobody.chars);
	for (size_t i = 0; i < now->count; i++) {
		fputs(!i ? "" : json ? ", " : "\n", stdout);
		if (now->at[i].status)
			print_process(&now->at[i], find(before, now->at[i].pid), json);
		else if (json)
			printf("{\"pid\": %d, \"answered\": false}", now->at[i].pid);
		else
			printf("process %d does not answer: is it stopped?\n", now->at[i].pid);
	}
	if (json)
		puts("]}");
}

int vb_command_status(int count, char **words)
{
	bool watch = vb_own_option("watch", NULL), json = vb_own_option("json", NULL);
	struct vb_control_request request = { .type = VB_CONTROL_STATUS };
	struct vb_processes now, before = { 0 };
	int status;

	if (count)
		return vb_complain(VB_EXIT_USAGE, "status takes only options, not '%s'", words[0]);
	for (bool first = true; !(status = vb_processes_ask(&now, &request)); first = false) {
		if (watch && !json)
			fputs(isatty(STDOUT_FILENO) ? CLEAR_SCREEN : first ? "" : "\n", stdout);
		print_all(&now, &before, json);
		vb_processes_free(&before);
		before = now;
		if (!watch || fflush(stdout))
			break;
		sleep(1);
	}
	vb_processes_free(&before);
	return status;
}
