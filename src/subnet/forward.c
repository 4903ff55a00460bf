#include "subnet/forward.h"

#include "base/bytes.h"

#define LRH_AND_ICRC 12
#define READ_REQUEST_LEN 28
#define LARGEST_PACKET (4096 + 32) /* without those */

int vb_port_match_pkey(const struct vb_subnet_port *port, uint16_t pkey)
{
	int limited = -1;

	for (size_t i = 0; (pkey & VB_PKEY_PARTITION) && i < VB_SUBNET_PKEYS; i++) {
		uint16_t own = vb_be16(port->pkeys + 2 * i);

		if ((own ^ pkey) & VB_PKEY_PARTITION)
			continue;
		if (own & VB_PKEY_FULL)
			return (int)i;
		if (pkey & VB_PKEY_FULL)
			limited = (int)i;
	}
	return limited;
}

/* A switch filters by partition alone: two limited members are kept apart by the end port. */
static bool passes(const struct vb_subnet_port *port, enum vb_port_info_field direction, int pkey)
{
	if (pkey == VB_UNPARTITIONED || !port->node->is_switch || !vb_port_get(port, direction))
		return true;
	return vb_port_match_pkey(port, (uint16_t)(pkey | VB_PKEY_FULL)) >= 0;
}

static bool can_cross(const struct vb_subnet_port *exit, int pkey)
{
	if (pkey == VB_UNPARTITIONED)
		return vb_port_is_up(exit);
	return vb_port_get(exit, VB_PI_STATE) == VB_LINK_ACTIVE &&
	       vb_port_get(exit->peer, VB_PI_STATE) >= VB_LINK_ARMED &&
	       passes(exit, VB_PI_ENFORCE_OUTBOUND, pkey) &&
	       passes(exit->peer, VB_PI_ENFORCE_INBOUND, pkey);
}

static bool has_lid(const struct vb_subnet_port *port, uint16_t lid)
{
	return vb_port_lid(port) && (unsigned)(lid ^ vb_port_lid(port)) < vb_port_lid_count(port);
}

static struct vb_subnet_port *arrive(struct vb_subnet_port *port, uint16_t dlid, int pkey)
{
	if (!has_lid(port, dlid))
		return NULL;
	if (pkey != VB_UNPARTITIONED && (vb_port_get(port, VB_PI_STATE) < VB_LINK_ARMED ||
					 vb_port_match_pkey(port, (uint16_t)pkey) < 0))
		return NULL;
	return port;
}

static struct vb_subnet_port *look_up(struct vb_subnet_node *node, uint16_t dlid)
{
	if (dlid >= node->linear_size || dlid > vb_field_get(node->switch_info, VB_SI_LINEAR_TOP))
		return NULL;
	return node->linear[dlid] <= node->port_count ? &node->ports[node->linear[dlid]] : NULL;
}

static struct vb_subnet_port *lose(struct vb_trail *trail, struct vb_subnet_port *blame,
				   enum vb_counter fault)
{
	trail->blame = blame;
	trail->fault = fault;
	return NULL;
}

struct vb_subnet_port *vb_trail_follow(struct vb_trail *trail, struct vb_subnet_port *from,
				       uint16_t dlid, int pkey)
{
	trail->hops = 0;
	trail->last = from;
	trail->blame = NULL;
	if (has_lid(from, dlid))
		return arrive(from, dlid, pkey);
	while (trail->hops < VB_COUNT(trail->exits)) {
		struct vb_subnet_port *exit = trail->last;

		if (exit->node->is_switch)
			exit = look_up(exit->node, dlid);
		else if (trail->hops)
			return arrive(exit, dlid, pkey);
		if (!exit || (trail->hops && exit == trail->last))
			return lose(trail, trail->last, VB_COUNTER_RELAY_ERRORS);
		if (exit->number == 0)
			return arrive(exit, dlid, pkey);
		if (!can_cross(exit, pkey))
			return lose(trail, exit, VB_COUNTER_DISCARDS);
		trail->exits[trail->hops++] = exit;
		trail->last = exit->peer;
	}
	return lose(trail, trail->last, VB_COUNTER_DISCARDS); /* a routing loop */
}

void vb_hop_count(struct vb_subnet_port *exit, bool multicast, uint64_t packets, uint64_t bytes)
{
	/* Each counter of receiving follows its counter of sending. */
	uint64_t *sides[] = { exit->counters, exit->peer->counters + 1 };

	for (size_t i = 0; i < VB_COUNT(sides); i++) {
		sides[i][VB_COUNTER_SENT_BYTES] += bytes;
		sides[i][VB_COUNTER_BASIC_SENT_BYTES] += bytes;
		sides[i][VB_COUNTER_SENT_PACKETS] += packets;
		sides[i][VB_COUNTER_BASIC_SENT_PACKETS] += packets;
		sides[i][multicast ? VB_COUNTER_SENT_MULTICAST : VB_COUNTER_SENT_UNICAST] +=
			packets;
	}
}

void vb_trail_count(const struct vb_trail *trail, uint64_t packets, uint64_t bytes)
{
	for (unsigned i = 0; i < trail->hops; i++)
		vb_hop_count(trail->exits[i], false, packets, bytes);
	if (trail->blame)
		trail->blame->counters[trail->fault] += packets;
}

struct vb_subnet_port *vb_subnet_destination(struct vb_subnet_port *from, uint16_t dlid,
					     uint16_t pkey)
{
	struct vb_trail trail;

	return vb_trail_follow(&trail, from, dlid, pkey);
}

bool vb_subnet_partitions_forbid(struct vb_subnet_port *from, uint16_t dlid, uint16_t pkey)
{
	struct vb_trail trail;
	const struct vb_subnet_port *to = vb_trail_follow(&trail, from, dlid, VB_UNPARTITIONED);

	for (unsigned i = 0; to && i < trail.hops; i++)
		if (!passes(trail.exits[i], VB_PI_ENFORCE_OUTBOUND, pkey) ||
		    !passes(trail.exits[i]->peer, VB_PI_ENFORCE_INBOUND, pkey))
			return true;
	return to && vb_port_match_pkey(to, pkey) < 0;
}

struct flood {
	uint64_t number;
	unsigned group; /* the MLID's distance from the first */
	int pkey;
	uint64_t packets;
	uint64_t bytes;
};

/* NOLINTNEXTLINE(misc-no-recursion): at most VB_SMP_MAX_HOPS deep. */
static void flood_out(const struct flood *flood, struct vb_subnet_port *exit, unsigned hops)
{
	if (hops > VB_SMP_MAX_HOPS || !can_cross(exit, flood->pkey))
		return;
	struct vb_subnet_port *entry = exit->peer;
	struct vb_subnet_node *node = entry->node;

	if (entry->flood == flood->number)
		return; /* the tables make a loop */
	entry->flood = flood->number;
	vb_hop_count(exit, true, flood->packets, flood->bytes);
	if (!node->multicast || flood->group >= VB_SUBNET_MULTICAST_LIDS)
		return;
	const uint16_t *masks =
		node->multicast + (size_t)flood->group * vb_multicast_positions(node);

	for (unsigned i = 1; i <= node->port_count; i++)
		if (i != entry->number && (masks[i / 16] >> i % 16 & 1))
			flood_out(flood, &node->ports[i], hops + 1);
}

static void start_flood(struct vb_subnet_port *from, uint16_t mlid, struct flood flood)
{
	struct vb_subnet *subnet = from->node->subnet;

	subnet->flood.from = NULL;
	flood.number = ++subnet->flood.number;
	flood.group = mlid - VB_LID_MULTICAST;
	flood_out(&flood, from, 0);
}

bool vb_subnet_multicast_reaches(struct vb_subnet_port *from, uint16_t mlid, uint16_t pkey,
				 const struct vb_subnet_port *to)
{
	struct vb_subnet *subnet = from->node->subnet;

	if (vb_port_match_pkey(to, pkey) < 0 || mlid < VB_LID_MULTICAST)
		return false;
	if (to == from)
		return vb_port_get(from, VB_PI_STATE) == VB_LINK_ACTIVE;
	if (subnet->flood.from != from || subnet->flood.mlid != mlid ||
	    subnet->flood.pkey != pkey) {
		start_flood(from, mlid, (struct flood){ .pkey = pkey });
		subnet->flood.from = from;
		subnet->flood.mlid = mlid;
		subnet->flood.pkey = pkey;
	}
	return to->flood == subnet->flood.number;
}

void vb_subnet_count(struct vb_subnet_port *from, uint16_t dlid, uint64_t packets, uint64_t bytes)
{
	struct vb_trail trail;

	/* Shared memory carries in one packet what a link would carry in many. */
	packets = VB_MAX(packets, bytes / LARGEST_PACKET);
	bytes += packets * LRH_AND_ICRC;
	if (dlid >= VB_LID_MULTICAST) {
		start_flood(from, dlid,
			    (struct flood){
				    .pkey = VB_UNPARTITIONED, .packets = packets, .bytes = bytes });
		return;
	}
	vb_trail_follow(&trail, from, dlid, VB_UNPARTITIONED);
	vb_trail_count(&trail, packets, bytes);
}

void vb_subnet_count_fetched(struct vb_subnet_port *to, uint16_t dlid, uint64_t packets,
			     uint64_t bytes)
{
	struct vb_trail trail;
	struct vb_subnet_port *from = vb_trail_follow(&trail, to, dlid, VB_UNPARTITIONED);

	vb_subnet_count(to, dlid, packets, packets * READ_REQUEST_LEN);
	if (from)
		vb_subnet_count(from, vb_port_lid(to), packets, bytes);
}
