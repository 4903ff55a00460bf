/* What the rules do to the packets that this process sends, on any link. */
#include "base/alloc.h"
#include "base/cluster.h"
#include "base/loop.h"
#include "base/timer.h"
#include "lab/faults/faults.h"

#define MAX_HELD_BYTES (64 << 20) /* beyond it they are lost, as in a switch that is full */
#define REORDER_PATIENCE (10 * VB_MILLISECOND)
#define RETRY_PAUSE VB_MILLISECOND
#define VERSION_DAMAGE 0x08

struct held {
	struct vb_observed_packet packet;
	struct vb_list node;
	struct vb_list in_waiting; /* if it is to follow the next packet of its QP */
	uint64_t due;		   /* 0 once it only waits for room */
	uint8_t data[];
};

static void forget(struct held *held)
{
	vb_faults.held.bytes -= held->packet.len;
	vb_lab.delayed--;
	vb_list_remove(&held->node);
	vb_list_remove(&held->in_waiting);
	vb_free(held);
}

static bool has_no_way(const struct vb_observed_packet *packet)
{
	const struct vb_ib_path *path = &packet->path;

	return packet->device->lab.port_down ||
	       (vb_lab_process.cut_off &&
		vb_lab_process.cut_off & (vb_device_is_infiniband(packet->device)
						  ? vb_cluster_host_at_lid(path->dlid)
						  : vb_cluster_host_at(path->dgid)));
}

/* False if the link is full. */
static bool send_held(struct held *held)
{
	if (has_no_way(&held->packet))
		return true;
	if (held->due && !vb_observe_released(&vb_fault_observer, &held->packet))
		return true;
	held->due = 0;
	return held->packet.resend(&held->packet);
}

static void release_due(struct vb_work *work)
{
	uint64_t now = vb_now();

	vb_list_for_each_safe(held, &vb_faults.held.by_time, struct held, node) {
		if (held->due > now) {
			vb_timer_at(&vb_faults.held.timer, held->due);
			return;
		}
		if (!send_held(held)) {
			vb_timer_after(&vb_faults.held.timer, RETRY_PAUSE);
			return;
		}
		forget(held);
	}
	if (!vb_faults.count)
		vb_lab_refresh(); /* only these packets had kept the lab on */
}

static void time_is_up(struct vb_timer *expired)
{
	vb_work_defer(&vb_faults.held.release);
}

void vb_held_packets_forget(void)
{
	vb_list_for_each_safe(held, &vb_faults.held.by_time, struct held, node)
		forget(held);
	vb_lab.delayed = 0; /* iWARP's connections count here too */
}

void vb_held_packets_flush(const struct vb_device *device)
{
	bool has_room = true;

	vb_list_for_each_safe(held, &vb_faults.held.by_time, struct held, node) {
		if (held->packet.device != device)
			continue;
		has_room = has_room && send_held(held);
		forget(held);
	}
}

static void enqueue(struct held *held, uint64_t delay)
{
	struct vb_list *before = &vb_faults.held.by_time;

	held->due = vb_now() + delay;
	while (before->previous != &vb_faults.held.by_time &&
	       vb_container_of(before->previous, struct held, node)->due > held->due)
		before = before->previous;
	vb_list_append(before, &held->node);
	vb_work_defer(&vb_faults.held.release);
}

void vb_packet_hold(const struct vb_observed_packet *packet, uint64_t delay, bool until_next)
{
	struct held *held = vb_faults.held.bytes < MAX_HELD_BYTES
				    ? vb_alloc(sizeof(*held) + packet->len)
				    : NULL;

	if (!held) {
		packet->device->lab.dropped++;
		return;
	}
	held->packet = *packet;
	held->packet.data = memcpy(held->data, packet->data, packet->len);
	vb_faults.held.bytes += packet->len;
	vb_lab.delayed++;
	if (until_next)
		vb_list_append(&vb_faults.held.until_next, &held->in_waiting);
	vb_faults.held.timer.expired = time_is_up;
	vb_faults.held.release.run = release_due;
	enqueue(held, delay);
}

/* Deferred work runs once the caller has sent the packet that overtakes them. */
static void overtake(const struct vb_observed_packet *packet)
{
	vb_list_for_each_safe(held, &vb_faults.held.until_next, struct held, in_waiting) {
		if (held->packet.device != packet->device || held->packet.qpn != packet->qpn ||
		    !held->due)
			continue;
		vb_list_remove(&held->in_waiting);
		vb_list_remove(&held->node);
		enqueue(held, 0);
	}
}

static const struct vb_rule *rule_for(uint64_t actions, enum vb_packet_kind kind,
				      const struct vb_match *match)
{
	struct vb_profile *profile = kind < VB_CM_PACKET_COUNT ? vb_lab_profile() : NULL;

	if (profile)
		profile->messages[kind]++;
	return vb_fault_for(actions, kind, match);
}

/* Returns whether the packet still leaves now. */
static bool apply(const struct vb_rule *rule, struct vb_observed_packet *packet)
{
	switch (rule->action) {
	case VB_ACTION_DELAY:
		vb_packet_hold(packet, rule->by, false);
		return false;
	case VB_ACTION_REORDER:
		vb_packet_hold(packet, rule->by ? rule->by : REORDER_PATIENCE, true);
		return false;
	case VB_ACTION_DUPLICATE:
		vb_packet_hold(packet, 0, false);
		return true;
	case VB_ACTION_CORRUPT:
		/* Shared memory has no CRC, so the damage goes where every receiver sees it. */
		packet->data[packet->version_at] ^= VERSION_DAMAGE;
		return true;
	default:
		packet->device->lab.dropped++;
		return false;
	}
}

bool vb_faults_packet_leaves(struct vb_observed_packet *packet)
{
	struct vb_match match = { packet->device, packet->qpn, packet->nth_qp, packet->path.dlid };
	const struct vb_rule *rule;

	if (has_no_way(packet)) {
		packet->device->lab.dropped++;
		return false;
	}
	match.port = packet->device->port_num;
	memcpy(match.peer_gid, packet->path.dgid, VB_GID_LEN);
	rule = rule_for(VB_PACKET_ACTIONS, packet->kind, &match);
	if (rule && !apply(rule, packet))
		return false;
	overtake(packet);
	return true;
}

bool vb_faults_packet_arrives(struct vb_observed_packet *packet)
{
	return !packet->device->lab.port_down;
}

/* With no CRC, damage would not be noticed but obeyed. */
void vb_faults_message_leaves(struct vb_observed_message *message)
{
	uint64_t actions =
		VB_BIT(VB_ACTION_DELAY) | (message->has_crc ? VB_BIT(VB_ACTION_CORRUPT) : 0);
	struct vb_match match = { message->device };
	const struct vb_rule *rule;

	if (message->qp)
		vb_qp_identify(message->qp, &match);
	match.port = message->device->port_num;
	if (message->peer)
		vb_address_to_gid(message->peer, match.peer_gid);
	rule = rule_for(actions, message->kind, &match);
	if (rule && rule->action == VB_ACTION_DELAY)
		message->delay = rule->by;
	else if (rule)
		message->corrupt = true;
}
