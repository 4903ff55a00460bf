#include "support/sim.h"

#include <stdlib.h>

#include "base/lock.h"
#include "base/loop.h"
#include "base/random.h"
#include "support/qp_end.h"

#define QPN_BITS 20 /* the rest are the number of the node */

struct traveller {
	struct vb_timer arrival;
	struct vb_list node;
	struct sim_link *link;
	bool is_message;
	struct vb_ib_path path;
	size_t len;
	uint8_t data[];
};

uint32_t sim_random(struct sim *sim, uint32_t limit)
{
	return (uint32_t)((vb_random_step(&sim->random) >> 32) * limit >> 32);
}

static bool happens(struct sim *sim, double chance)
{
	return chance > 0 && sim_random(sim, UINT32_MAX) < chance * UINT32_MAX;
}

static void deliver(struct sim_link *link, const struct vb_ib_path *path, const uint8_t *data,
		    size_t len)
{
	struct vb_link_sink *sink = &link->to->port.sink;
	struct vb_link *back = &link->to->links[link->from->number].link;

	back->sink = sink;
	if (link->link.addressed)
		sink->receive(sink, &(struct vb_packet){ data, len, .path = path });
	else
		sink->receive_from(back, data, len);
}

static void end_journey(struct traveller *traveller)
{
	struct sim_link *link = traveller->link;

	vb_timer_cancel(&traveller->arrival);
	vb_list_remove(&traveller->node);
	link->on_their_way -= !traveller->is_message;
	free(traveller);
	if (link->refused) {
		link->refused = false;
		link->from->port.sink.space(&link->from->port.sink, &link->link);
	}
}

static void arrive(struct vb_timer *timer)
{
	struct traveller *traveller = vb_container_of(timer, struct traveller, arrival);
	struct sim_link *link = traveller->link;

	if (!traveller->is_message)
		deliver(link, &traveller->path, traveller->data, traveller->len);
	else if (link->to->on_message)
		link->to->on_message(link->to, link->from, traveller->data, traveller->len);
	end_journey(traveller);
}

static void set_out(const struct sim_packet *packet, const struct vb_ib_path *path, uint64_t late)
{
	struct sim *sim = packet->from->sim;
	struct sim_link *link = &packet->from->links[packet->to->number];
	struct traveller *traveller = malloc(sizeof(*traveller) + packet->len);

	assert_non_null(traveller);
	*traveller = (struct traveller){
		.arrival.expired = arrive,
		.link = link,
		.is_message = packet->is_message,
		.path = *path,
		.len = packet->len,
	};
	memcpy(traveller->data, packet->data, packet->len);
	vb_list_append(&sim->travelling, &traveller->node);
	link->on_their_way += !packet->is_message;
	/* Timers with one deadline run in no particular order. */
	link->last_arrival = VB_MAX(link->last_arrival + 1, vb_now() + sim->faults.delay);
	vb_timer_at(&traveller->arrival, link->last_arrival + late);
}

static void transmit(struct sim_packet *packet, const struct vb_ib_path *path)
{
	struct sim *sim = packet->from->sim;
	const struct sim_faults *faults = &sim->faults;

	packet->copies = 1;
	if (sim->filter)
		sim->filter(sim, packet);
	if (!packet->copies || happens(sim, faults->loss))
		return;
	packet->copies += happens(sim, faults->duplication);
	for (unsigned int copy = 0; copy < packet->copies; copy++) {
		uint64_t late = packet->extra_delay;

		if (copy || happens(sim, faults->reordering))
			late += vb_random_step(&sim->random) % (faults->reorder_delay + 1);
		set_out(packet, path, late);
	}
}

void sim_send(struct sim_node *from, struct sim_node *to, const void *data, size_t len)
{
	uint8_t *copy = malloc(len + 1);
	struct sim_packet packet = { from, to, .is_message = true, .data = copy, .len = len };

	assert_non_null(copy);
	memcpy(copy, data, len);
	transmit(&packet, &(struct vb_ib_path){ 0 });
	free(copy);
}

void sim_inject(struct sim_node *from, struct sim_node *to, const uint8_t *data, size_t len)
{
	struct vb_ib_path path = { .global = true };

	memcpy(path.sgid, from->gid.raw, VB_GID_LEN);
	memcpy(path.dgid, to->gid.raw, VB_GID_LEN);
	vb_lock();
	deliver(&from->links[to->number], &path, data, len);
	vb_unlock();
}

static struct sim_link *sim_link_of(struct vb_link *link)
{
	return vb_container_of(link, struct sim_link, link);
}

static uint8_t *reserve(struct vb_link *base, const struct vb_route *route, size_t len)
{
	struct sim_link *link = sim_link_of(base);
	struct sim *sim = link->from->sim;

	assert_in_range(len, 1, sizeof(sim->building));
	if (sim->kind.capacity && link->on_their_way >= sim->kind.capacity && !route->parting) {
		link->refused = true;
		return NULL;
	}
	link->path = route->path;
	/* Whatever the transport fails to overwrite shows. */
	memset(sim->building, 0xee, len);
	return sim->building;
}

static void commit(struct vb_link *base, size_t len)
{
	struct sim_link *link = sim_link_of(base);
	struct sim *sim = link->from->sim;

	for (struct sim_node *to = sim->nodes; to < sim->nodes + sim->node_count; to++) {
		struct sim_packet packet = { link->from, to, .data = sim->building, .len = len };

		if (!link->to || link->to == to)
			transmit(&packet, &link->path);
	}
}

static void flush(struct vb_link *link)
{
	/* Packets leave as they are committed. */
}

static bool peer_stalled(struct vb_link *link, uint64_t *mark)
{
	return sim_link_of(link)->to->stalled;
}

static const struct vb_link_ops link_ops = {
	.reserve = reserve,
	.commit = commit,
	.flush = flush,
	.peer_stalled = peer_stalled,
};

static struct sim_node *node_of(struct vb_ib_port *port)
{
	return vb_container_of(port, struct sim_node, port);
}

static int claim_qpn(struct vb_ib_port *port, uint32_t *qpn)
{
	struct sim_node *node = node_of(port);

	*qpn = node->number << QPN_BITS | ++node->last_qpn % (1U << QPN_BITS);
	return 0;
}

struct sim_node *sim_find_node(struct sim *sim, const uint8_t gid[VB_GID_LEN])
{
	for (unsigned int i = 0; i < sim->node_count; i++) {
		if (!memcmp(sim->nodes[i].gid.raw, gid, VB_GID_LEN))
			return &sim->nodes[i];
	}
	return NULL;
}

static int find_link(struct vb_ib_port *port, const struct vb_ib_path *path, uint16_t pkey,
		     uint32_t dest_qpn, struct vb_link **link)
{
	struct sim_node *node = node_of(port);
	const struct sim_node *peer = sim_find_node(node->sim, path->dgid);

	if (dest_qpn == VB_QPN_MULTICAST) {
		*link = &node->links[0].link;
		return 0;
	}
	/* A node's own address stands for its host, on which the other nodes are processes. */
	if (peer == node && dest_qpn >> QPN_BITS && dest_qpn >> QPN_BITS <= node->sim->node_count)
		peer = &node->sim->nodes[(dest_qpn >> QPN_BITS) - 1];
	if (!peer)
		return -EHOSTUNREACH;
	*link = &node->links[peer->number].link;
	return peer->route_error;
}

static const struct vb_ib_port_ops port_ops = {
	.claim_qpn = claim_qpn,
	.find_link = find_link,
};

static void init_node(struct sim *sim, struct sim_node *node, unsigned int number)
{
	struct vb_port *port = &node->port.device.port;

	node->sim = sim;
	node->number = number;
	node->gid = (union ibv_gid){ .raw = { [10] = 0xff, 0xff, 10, 0, 0, (uint8_t)number } };
	for (unsigned int peer = 0; peer <= sim->node_count; peer++) {
		struct sim_link *link = &node->links[peer];

		vb_link_init(&link->link, &link_ops);
		link->link.payload_size = sim->kind.payload_size;
		link->link.window = sim->kind.window;
		link->link.addressed = !sim->kind.payload_size;
		link->link.receipts = sim->kind.payload_size ? &node->receipts : NULL;
		link->from = node;
		link->to = peer ? &sim->nodes[peer - 1] : NULL;
	}

	vb_lock();
	int err = vb_ib_port_init(&node->port, "sim", &port_ops);

	port->attr.max_mtu = port->attr.active_mtu = IBV_MTU_4096;
	port->attr.gid_tbl_len = 1;
	port->gids[0] = (struct vb_gid){ .gid = node->gid, .type = IBV_GID_TYPE_ROCE_V2 };
	vb_unlock();
	assert_int_equal(err, 0);
	node->context = ibv_open_device(&node->port.device.ibv);
	assert_non_null(node->context);
}

struct sim *sim_create(unsigned int node_count, const struct sim_link_kind *kind, uint64_t seed)
{
	struct sim *sim = calloc(1, sizeof(*sim));

	assert_non_null(sim);
	assert_in_range(node_count, 1, SIM_MAX_NODES);
	if (!vb_clock_is_virtual())
		vb_clock_make_virtual();
	sim->node_count = node_count;
	if (kind)
		sim->kind = *kind;
	sim->faults.delay = 10 * VB_MICROSECOND;
	vb_list_init(&sim->travelling);
	sim_reseed(sim, seed);
	for (unsigned int i = 0; i < node_count; i++)
		init_node(sim, &sim->nodes[i], i + 1);
	return sim;
}

void sim_reseed(struct sim *sim, uint64_t seed)
{
	vb_lock();
	vb_list_for_each_safe(traveller, &sim->travelling, struct traveller, node)
		end_journey(traveller);
	for (unsigned int from = 0; from < sim->node_count; from++) {
		for (unsigned int to = 0; to <= sim->node_count; to++) {
			sim->nodes[from].links[to].last_arrival = 0;
			sim->nodes[from].links[to].link.usage.withheld = 0;
		}
	}
	sim->random = seed;
	vb_random_seed(seed);
	vb_unlock();
}

void sim_destroy(struct sim *sim)
{
	sim->filter = NULL;
	for (unsigned int i = 0; i < sim->node_count; i++)
		assert_int_equal(ibv_close_device(sim->nodes[i].context), 0);
	sim_reseed(sim, 0);
	vb_lock();
	for (unsigned int i = 0; i < sim->node_count; i++)
		vb_ib_port_fini(&sim->nodes[i].port);
	vb_unlock();
	free(sim);
}

void sim_set_route_error(struct sim_node *node, int error)
{
	vb_lock();
	node->route_error = error;
	for (unsigned int i = 0; i < node->sim->node_count; i++)
		vb_ib_routes_changed(&node->sim->nodes[i].port);
	vb_unlock();
}

static bool step_until(uint64_t deadline)
{
	vb_lock();
	vb_work_run(true);

	uint64_t next = vb_timers_next();
	bool due = next != VB_NEVER && next <= deadline;

	if (due)
		vb_clock_advance(next);
	vb_unlock();
	return due;
}

bool sim_step(struct sim *sim)
{
	return step_until(VB_NEVER);
}

void sim_run_for(struct sim *sim, uint64_t duration)
{
	vb_lock();
	vb_clock_advance(vb_now() + duration);
	vb_unlock();
}

bool sim_settle(struct sim *sim, uint64_t limit)
{
	uint64_t deadline = vb_now() + limit;

	while (step_until(deadline))
		continue;
	return vb_timers_next() == VB_NEVER;
}

static bool step_for_end(void *sim)
{
	return sim_step(sim);
}

void sim_open_end(struct sim_node *node, struct qp_end *end, enum ibv_qp_type type, size_t size)
{
	end_open(end, node->context, type, size);
	end->step = step_for_end;
	end->argument = node->sim;
}

void sim_open_xrc_end(struct sim_node *node, struct qp_end *end, int domain_fd, size_t size)
{
	end_open_xrc(end, node->context, domain_fd, size);
	end->step = step_for_end;
	end->argument = node->sim;
}
