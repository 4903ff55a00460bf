#include "lab/control/server.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "adapter/adapter.h"
#include "base/device_config.h"
#include "base/log.h"
#include "base/random.h"
#include "base/sys.h"
#include "cm/cm.h"
#include "lab/control/ledger.h"
#include "lab/control/protocol.h"
#include "lab/control/resources.h"
#include "lab/faults/faults.h"
#include "verbs/srq.h"

struct answer {
	struct vb_process_status status;
	struct vb_resource_list resources;
	int fd;
	size_t buffered;
	off_t offset;
	uint8_t buffer[4096];
};

static bool take_request(struct vb_watch *watch, uint32_t events);

static struct vb_watch requests = { .ready = take_request };

static void flush(struct answer *answer)
{
	vb_sys(SYS_pwrite64, answer->fd, answer->buffer, answer->buffered, answer->offset);
	answer->offset += (off_t)answer->buffered;
	answer->buffered = 0;
}

static void put(struct answer *answer, const void *record, size_t size, uint32_t *count)
{
	if (answer->buffered + size > sizeof(answer->buffer))
		flush(answer);
	memcpy(answer->buffer + answer->buffered, record, size);
	answer->buffered += size;
	++*count;
}

static void put_rules(struct answer *answer)
{
	for (uint32_t i = 0; i < vb_faults.count; i++) {
		struct vb_rule_status rule = { .fired = vb_faults.rules[i]->fired };

		memcpy(rule.text, vb_faults.rules[i]->rule.text, sizeof(rule.text));
		put(answer, &rule, sizeof(rule), &answer->status.rule_count);
	}
}

static void name_peer(struct vb_qp_status *status, struct vb_qp *qp)
{
	struct vb_qp_peer peer = { 0 };
	union vb_address address;

	qp->device->transport->qp_peer(qp, &peer);
	if (peer.link)
		snprintf(status->link, sizeof(status->link), "%s", peer.link);
	if (!peer.connected)
		return;
	status->peer_qpn = qp->attr.dest_qp_num;
	vb_address_from_gid(&address, peer.gid);
	vb_address_set_port(&address, peer.port);
	if (vb_device_is_infiniband(qp->device))
		snprintf(status->peer, sizeof(status->peer), "LID %u", peer.lid);
	else
		vb_address_text(&address, status->peer);
}

static void put_qps(struct answer *answer, struct vb_device *device, uint32_t *count)
{
	for (struct vb_qp *qp = NULL; (qp = vb_qp_next(device, qp));) {
		const struct vb_queue *rq = qp->srq ? &qp->srq->queue : &qp->rq;
		struct vb_qp_status status = { qp->ibv.qp_num, qp->ibv.qp_type, qp->state,
					       .sends = qp->sq.posted - qp->sq.done,
					       .receives = rq->posted - rq->done };

		name_peer(&status, qp);
		put(answer, &status, sizeof(status), count);
	}
}

static void put_regions(struct answer *answer, const struct vb_keys *keys, uint32_t *count)
{
	for (uint32_t slot = 0; slot < keys->slots_used; slot++) {
		const struct vb_key *entry = &keys->table[slot];
		const struct vb_region_status region = { entry->address, entry->length, entry->key,
							 entry->access };

		if (entry->kind == VB_KEY_REGION)
			put(answer, &region, sizeof(region), count);
	}
}

static void describe_device(struct vb_device_status *status, struct vb_device *device)
{
	if (!vb_device_is_iwarp(device)) {
		if (device->users)
			vb_adapter_catch_up(vb_adapter_of(device));
		status->drops =
			vb_container_of(device->connector, struct vb_cm, connector)->port->dropped;
	}

	const struct vb_counters counters = vb_device_counters(device);

	snprintf(status->name, sizeof(status->name),
		 vb_device_is_head(device) ? "%.32s" : "%.32s/%u", device->ibv.name,
		 device->port_num);
	status->port_state = device->port.attr.state;
	status->sent_packets = counters.sent_packets;
	status->sent_bytes = counters.sent_bytes;
	status->received_packets = counters.received_packets;
	status->received_bytes = counters.received_bytes;
	status->retries = counters.retransmissions;
	status->rnr_naks = counters.rnr_naks;
	status->drops += counters.dropped_packets + device->lab.dropped;
}

/* Its record is written again once its QPs and regions are counted. */
static void put_device(struct answer *answer, struct vb_device *device)
{
	off_t at = answer->offset + (off_t)answer->buffered;
	struct vb_device_status status = { 0 };

	describe_device(&status, device);
	put(answer, &status, sizeof(status), &answer->status.device_count);
	put_qps(answer, device, &status.qp_count);
	put_regions(answer, &device->keys, &status.region_count);
	flush(answer);
	vb_sys(SYS_pwrite64, answer->fd, &status, sizeof(status), at);
}

static void put_resource(struct vb_resource_list *list, const struct vb_resource *resource)
{
	put(vb_container_of(list, struct answer, resources), resource, sizeof(*resource),
	    &(uint32_t){ 0 });
}

static void add_rule(struct vb_control_request *request, struct vb_process_status *status)
{
	struct vb_text complaint = { 0 };
	struct vb_rule rule;
	int added = 0;

	request->rule[VB_RULE_LEN - 1] = '\0';
	if (vb_rule_parse(&rule, request->rule, vb_setting_has_only(VB_DEVICE_IWARP), &complaint))
		added = vb_faults_add(&rule, request->seed);
	if (added == -ENOSPC)
		vb_text_add(&complaint, "it has %d rules already", VB_MAX_RULES);
	else if (added < 0)
		vb_text_add(&complaint, "%s", strerror(-added));
	snprintf(status->refusal, sizeof(status->refusal), "%.511s", complaint.chars);
	status->rules_changed = added > 0;
}

static void deposit(void)
{
	vb_lab_for_each_device(device)
		if (device->users && !vb_device_is_iwarp(device))
			vb_adapter_catch_up(vb_adapter_of(device));
	vb_ledger_deposit();
}

static void answer_request(struct vb_control_request *request, int fd)
{
	struct answer answer = { .resources.add = put_resource,
				 .fd = fd,
				 .offset = sizeof(answer.status) };

	vb_lab_follow_cluster();
	if (request->type == VB_CONTROL_ADD)
		add_rule(request, &answer.status);
	if (request->type == VB_CONTROL_DEPOSIT)
		deposit();
	if (request->type == VB_CONTROL_CLEAR)
		answer.status.rules_changed = vb_faults_clear();
	snprintf(answer.status.program, sizeof(answer.status.program), "%s",
		 program_invocation_short_name);
	if (request->type == VB_CONTROL_RESOURCES)
		vb_resources_list(&answer.resources);
	else
		put_rules(&answer);
	if (request->type == VB_CONTROL_STATUS)
		vb_lab_for_each_device(device)
			put_device(&answer, device);
	flush(&answer);
	vb_sys(SYS_pwrite64, fd, &answer.status, sizeof(answer.status), 0);
}

static bool take_request(struct vb_watch *watch, uint32_t events)
{
	struct vb_control_request request;
	struct vb_control_message message = { &request, sizeof(request) };

	if (vb_control_receive(watch->fd, &message))
		return false;
	/* Only a file in memory has seals, and writing to one cannot block. */
	bool heard = (message.sender.uid == getuid() || !message.sender.uid) &&
		     vb_sys(SYS_fcntl, message.fd, F_GET_SEALS) >= 0;

	if (heard)
		answer_request(&request, message.fd);
	vb_close(&message.fd);
	if (heard)
		vb_control_send(watch->fd, &message);
	return true;
}

static int open_socket(struct vb_watch *watch)
{
	struct sockaddr_un address;
	char prefix[32], name[80];
	int fd = vb_control_socket(), err = fd;

	/* Containers that share a network may give two processes one ID. */
	vb_control_prefix(prefix);
	snprintf(name, sizeof(name), "%s%u/%d/%08x", prefix, getuid(), getpid(), vb_random32());
	if (fd >= 0)
		err = (int)vb_sys(SYS_bind, fd, &address, vb_control_address(&address, name));
	if (!err)
		err = vb_watch_add(watch, fd, EPOLLIN, VB_WATCH_CONTROL);
	if (err)
		vb_close(&fd);
	return err;
}

void vb_control_server_start(void)
{
	int err;

	if (requests.added || vb_clock_is_virtual())
		return;
	err = open_socket(&requests);
	if (err)
		vb_debug("`verbatim status` will not see this process: %s", strerror(-err));
}

void vb_control_server_stop(void)
{
	vb_watch_close(&requests);
}
