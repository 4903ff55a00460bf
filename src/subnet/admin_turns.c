/*
 * A table can take the administrator a second and 64 MiB. So those who ask for tables take turns,
 * each may have only so much outstanding, and after each table the hub gets as long for other work.
 */
#include "base/alloc.h"
#include "subnet/admin.h"

#include <string.h>

#define SHORTEST_REST (50 * VB_MICROSECOND)

/* Tables that wait for their turn, or for the asker's acknowledgement. */
struct load {
	size_t tables;
	size_t bytes;
};

static const struct load most_of_one = { 128, 16 << 20 };
static const struct load most_of_all = { 2048, 256 << 20 };

struct turn {
	struct vb_list link;
	uint32_t asker;
	struct vb_mad_addr from;
	struct vb_mad_header header;
	uint8_t mad[VB_MAD_LEN];
};

static void add(struct load *load, size_t bytes)
{
	load->tables++;
	load->bytes += bytes;
}

static bool is_below(struct load load, struct load most)
{
	return load.tables < most.tables && load.bytes < most.bytes;
}

static bool has_room(struct vb_manager *manager, uint32_t asker)
{
	struct load own = { 0 }, all = { 0 };

	vb_list_for_each(turn, &manager->turns, struct turn, link) {
		add(&all, 0);
		if (turn->asker == asker)
			add(&own, 0);
	}
	vb_list_for_each(send, &manager->administrator.sends, struct vb_mad_send, link) {
		add(&all, send->len);
		if (vb_asker(&send->to, &send->header) == asker)
			add(&own, send->len);
	}
	return is_below(own, most_of_one) && is_below(all, most_of_all);
}

static void send_to_the_back(struct vb_manager *manager, uint32_t asker)
{
	struct vb_list moved = VB_LIST_INIT(moved);

	vb_list_for_each_safe(turn, &manager->turns, struct turn, link) {
		if (turn->asker != asker)
			continue;
		vb_list_remove(&turn->link);
		vb_list_append(&moved, &turn->link);
	}
	vb_list_splice(&manager->turns, &moved);
}

static void serve_next(struct vb_timer *rest)
{
	struct vb_manager *manager = vb_container_of(rest, struct vb_manager, rest);
	struct vb_list *first = vb_list_pop(&manager->turns);
	uint64_t start = vb_now();

	if (!first)
		return;
	struct turn *turn = vb_container_of(first, struct turn, link);
	const struct vb_mad_received request = { &turn->from, turn->header, turn->mad, VB_MAD_LEN };

	if (has_room(manager, turn->asker))
		vb_admin_answer(manager, &request);
	else
		vb_admin_refuse(manager, &request, VB_MAD_STATUS_BUSY);
	send_to_the_back(manager, turn->asker);
	vb_free(turn);
	vb_timer_after(rest, vb_now() - start + SHORTEST_REST);
}

static bool is_waiting(struct vb_manager *manager, const struct vb_mad_received *request)
{
	vb_list_for_each(turn, &manager->turns, struct turn, link)
		if (turn->header.tid == request->header.tid && turn->from.lid == request->from->lid)
			return true;
	return false;
}

void vb_turns_take(struct vb_manager *manager, const struct vb_mad_received *request)
{
	uint32_t asker = vb_asker(request->from, &request->header);

	if (is_waiting(manager, request))
		return;
	struct turn *turn = has_room(manager, asker) ? vb_alloc(sizeof(*turn)) : NULL;

	if (!turn) {
		vb_admin_refuse(manager, request, VB_MAD_STATUS_BUSY);
		return;
	}
	turn->asker = asker;
	turn->from = *request->from;
	turn->header = request->header;
	memcpy(turn->mad, request->data, VB_MIN(request->len, VB_MAD_LEN));
	vb_list_append(&manager->turns, &turn->link);
	if (!vb_timer_armed(&manager->rest))
		serve_next(&manager->rest);
}

void vb_turns_init(struct vb_manager *manager)
{
	vb_list_init(&manager->turns);
	manager->rest.expired = serve_next;
}

void vb_turns_fini(struct vb_manager *manager)
{
	vb_timer_cancel(&manager->rest);
	vb_list_for_each_safe(turn, &manager->turns, struct turn, link)
		vb_free(turn);
}
