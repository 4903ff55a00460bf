#include "lab/packets.h"

#include "base/alloc.h"
#include "base/fork.h"
#include "base/loop.h"
#include "base/timer.h"
#include "lab/capture.h"

#define MAX_HELD_BYTES (64 << 20) /* beyond it they are lost, as in a switch that is full */
#define REORDER_PATIENCE (10 * VB_MILLISECOND)
#define RETRY_PAUSE VB_MILLISECOND
#define VERSION_DAMAGE 0x08

struct held {
	struct vb_lab_packet packet;
	struct vb_list node;
	struct vb_list in_waiting; /* if it is to follow the next packet of its QP */
	uint64_t due;		   /* 0 once it only waits for room */
	uint8_t data[];
};

static void release_due(struct vb_work *work);
static void time_is_up(struct vb_timer *expired);

uint32_t vb_lab_delayed_packets;

static struct vb_list queue = VB_LIST_INIT(queue); /* by due time */
static struct vb_list waiting = VB_LIST_INIT(waiting);
static struct vb_timer timer = { .expired = time_is_up };
static struct vb_work release = { .run = release_due };
static size_t held_bytes;

static void record(const struct vb_lab_packet *packet, bool sent)
{
	vb_capture_packet(&packet->path, packet->party.device->infiniband, packet->data,
			  packet->len, packet->private_len, sent);
}

static void forget(struct held *held)
{
	held_bytes -= held->packet.len;
	vb_lab_delayed_packets--;
	vb_list_remove(&held->node);
	vb_list_remove(&held->in_waiting);
	vb_free(held);
}

/* False if the link is full. */
static bool send_held(struct held *held)
{
	if (held->packet.party.device->port_down)
		return true;
	if (held->due)
		record(&held->packet, true);
	held->due = 0;
	return held->packet.resend(&held->packet);
}

static void release_due(struct vb_work *work)
{
	uint64_t now = vb_now();

	vb_list_for_each_safe(held, &queue, struct held, node) {
		if (held->due > now) {
			vb_timer_at(&timer, held->due);
			return;
		}
		if (!send_held(held)) {
			vb_timer_after(&timer, RETRY_PAUSE);
			return;
		}
		forget(held);
	}
}

static void time_is_up(struct vb_timer *expired)
{
	vb_work_defer(&release);
}

static void forget_all(struct vb_fork_hook *hook)
{
	vb_list_for_each_safe(held, &queue, struct held, node)
		forget(held);
	vb_lab_delayed_packets = 0; /* iWARP's connections count here too */
}

void vb_lab_send_delayed_packets(const struct vb_device_lab *device)
{
	bool has_room = true;

	vb_list_for_each_safe(held, &queue, struct held, node) {
		if (held->packet.party.device != device)
			continue;
		has_room = has_room && send_held(held);
		forget(held);
	}
}

static void enqueue(struct held *held, uint64_t delay)
{
	struct vb_list *before = &queue;

	held->due = vb_now() + delay;
	while (before->previous != &queue &&
	       vb_container_of(before->previous, struct held, node)->due > held->due)
		before = before->previous;
	vb_list_append(before, &held->node);
	vb_work_defer(&release);
}

static void hold(const struct vb_lab_packet *packet, uint64_t delay, bool until_next)
{
	static struct vb_fork_hook fork_hook = { forget_all };
	struct held *held =
		held_bytes < MAX_HELD_BYTES ? vb_alloc(sizeof(*held) + packet->len) : NULL;

	if (!held) {
		packet->party.device->dropped++;
		return;
	}
	held->packet = *packet;
	held->packet.data = memcpy(held->data, packet->data, packet->len);
	held_bytes += packet->len;
	vb_lab_delayed_packets++;
	if (until_next)
		vb_list_append(&waiting, &held->in_waiting);
	vb_fork_hook_add(&fork_hook);
	enqueue(held, delay);
}

/* Deferred work runs once the caller has sent the packet that overtakes them. */
static void overtake(const struct vb_lab_packet *packet)
{
	vb_list_for_each_safe(held, &waiting, struct held, in_waiting) {
		if (held->packet.party.device != packet->party.device ||
		    held->packet.party.qpn != packet->party.qpn || !held->due)
			continue;
		vb_list_remove(&held->in_waiting);
		vb_list_remove(&held->node);
		enqueue(held, 0);
	}
}

const struct vb_rule *vb_lab_packet_rule(uint64_t actions, enum vb_packet_kind kind,
					 const struct vb_party *party)
{
	struct vb_census *census = kind < VB_CM_PACKET_COUNT ? vb_lab_census() : NULL;

	if (census)
		census->messages[kind]++;
	return vb_fault_for(actions, kind, party);
}

/* Returns whether the packet still leaves now. */
static bool apply(const struct vb_rule *rule, struct vb_lab_packet *packet)
{
	switch (rule->action) {
	case VB_ACTION_DELAY:
		hold(packet, rule->by, false);
		return false;
	case VB_ACTION_REORDER:
		hold(packet, rule->by ? rule->by : REORDER_PATIENCE, true);
		return false;
	case VB_ACTION_DUPLICATE:
		hold(packet, 0, false);
		return true;
	case VB_ACTION_CORRUPT:
		/* Shared memory has no CRC, so the damage goes where every receiver sees it. */
		packet->data[packet->version_at] ^= VERSION_DAMAGE;
		return true;
	default:
		packet->party.device->dropped++;
		return false;
	}
}

bool vb_lab_packet_leaves(struct vb_lab_packet *packet)
{
	const struct vb_rule *rule;

	packet->party.device->dropped += packet->party.device->port_down;
	if (packet->party.device->port_down)
		return false;
	packet->party.peer_lid = packet->path.dlid;
	memcpy(packet->party.peer_gid, packet->path.dgid, VB_GID_LEN);
	rule = vb_lab_packet_rule(VB_PACKET_ACTIONS, packet->kind, &packet->party);
	if (rule && !apply(rule, packet))
		return false;
	overtake(packet);
	record(packet, true);
	return true;
}

bool vb_lab_packet_arrives(const struct vb_lab_packet *packet)
{
	if (!packet->party.device->port_down)
		record(packet, false);
	return !packet->party.device->port_down;
}
