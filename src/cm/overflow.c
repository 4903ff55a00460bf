/*
 * The overflow queue, for requests that found a backlog full. One of each sender waits here, and is
 * offered again ahead of every later request, so that a flood cannot take each slot as it comes
 * free.
 */
#include "cm/conn.h"

#include "base/alloc.h"

#define MAX_WAITERS 64
/* A sender that has not asked again for this long may have given up. */
#define STAY (2 * VB_SECOND)

struct waiter {
	struct vb_list link;
	struct vb_cm_message request;
	struct vb_mad_addr from;
	uint64_t expires;
};

static void dismiss(struct vb_cm *cm, struct waiter *waiter)
{
	vb_list_remove(&waiter->link);
	vb_free(waiter);
	cm->waiter_count--;
}

/* Another host counts as one sender, since it may number its requests as it likes. */
static bool same_sender(struct vb_cm *cm, const struct waiter *waiter,
			const struct vb_cm_message *request, const struct vb_mad_addr *from)
{
	return vb_mad_same_peer(&waiter->from, from) &&
	       (vb_mad_tid_owner(waiter->request.tid) == vb_mad_tid_owner(request->tid) ||
		!cm->host->is_in_fabric(cm, from));
}

void vb_cm_overflow_add(struct vb_cm *cm, const struct vb_cm_message *request,
			const struct vb_mad_addr *from)
{
	struct waiter *newcomer;

	vb_list_for_each(waiter, &cm->overflow, struct waiter, link) {
		if (waiter->request.service_id != request->service_id ||
		    !same_sender(cm, waiter, request, from))
			continue;
		if (waiter->request.local_id == request->local_id)
			waiter->expires = vb_now() + STAY;
		return;
	}
	newcomer = cm->waiter_count < MAX_WAITERS ? vb_alloc(sizeof(*newcomer)) : NULL;
	if (!newcomer)
		return;
	*newcomer =
		(struct waiter){ .request = *request, .from = *from, .expires = vb_now() + STAY };
	vb_list_append(&cm->overflow, &newcomer->link);
	cm->waiter_count++;
}

void vb_cm_overflow_serve(struct vb_cm *cm, uint64_t service_id)
{
	bool has_room = true;

	vb_list_for_each_safe(waiter, &cm->overflow, struct waiter, link) {
		bool leaves = vb_now() >= waiter->expires;

		if (!leaves && has_room && waiter->request.service_id == service_id)
			leaves = has_room = vb_cm_take_request(cm, &waiter->request, &waiter->from);
		if (leaves)
			dismiss(cm, waiter);
	}
}

void vb_cm_overflow_withdraw(struct vb_cm *cm, uint32_t id, const struct vb_mad_addr *from)
{
	vb_list_for_each_safe(waiter, &cm->overflow, struct waiter, link)
		if (waiter->request.local_id == id && vb_mad_same_peer(&waiter->from, from))
			dismiss(cm, waiter);
}

/* Only marks them, since a handler that this queue has called may destroy its listener. */
void vb_cm_overflow_close(struct vb_cm *cm, uint64_t service_id)
{
	vb_list_for_each(waiter, &cm->overflow, struct waiter, link)
		if (waiter->request.service_id == service_id)
			waiter->expires = 0;
}

void vb_cm_overflow_clear(struct vb_cm *cm)
{
	vb_list_for_each_safe(waiter, &cm->overflow, struct waiter, link)
		dismiss(cm, waiter);
}
