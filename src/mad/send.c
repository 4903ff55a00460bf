/* Sends and the transactions they open: matching by TID, timeouts, retries and cancellation. */
#include "mad/internal.h"

#include "base/alloc.h"
#include "base/bytes.h"

#include <errno.h>

/* TIDs are unique only to whoever opened the transaction, so a response also needs its peer. */
static struct vb_mad_send *find_send(struct vb_mad_agent *agent, const struct vb_mad_header *header,
				     bool response, const struct vb_mad_addr *peer)
{
	struct vb_hash_node *node = vb_hash_find(&agent->port->sends, header->tid);

	for (; node; node = vb_hash_find_next(node)) {
		struct vb_mad_send *send = vb_container_of(node, struct vb_mad_send, by_tid);

		if (send->agent == agent && send->header.mgmt_class == header->mgmt_class &&
		    vb_mad_is_response(&send->header) == response &&
		    (!response || vb_mad_same_peer(&send->to, peer)))
			return send;
	}
	return NULL;
}

struct vb_mad_send *vb_mad_answered_send(struct vb_mad_agent *agent,
					 const struct vb_mad_received *answer)
{
	return find_send(agent, &answer->header, !vb_mad_is_response(&answer->header),
			 answer->from);
}

void vb_mad_finish(struct vb_mad_send *send, int status, const struct vb_mad_received *response)
{
	vb_timer_cancel(&send->timer);
	vb_work_cancel(&send->completion);
	vb_hash_remove(&send->agent->port->sends, &send->by_tid);
	vb_list_remove(&send->link);
	send->done(send, status, response);
}

void vb_mad_cancel(struct vb_mad_send *send)
{
	if (vb_list_linked(&send->link))
		vb_mad_finish(send, -ECANCELED, NULL);
}

static void complete(struct vb_work *work)
{
	vb_mad_finish(vb_container_of(work, struct vb_mad_send, completion), 0, NULL);
}

void vb_mad_await_response(struct vb_mad_send *send)
{
	if (send->timeout_ms) {
		vb_timer_after(&send->timer, send->timeout_ms * VB_MILLISECOND);
		return;
	}
	vb_timer_cancel(&send->timer);
	vb_work_defer(&send->completion);
}

static void try_once(struct vb_mad_send *send)
{
	if (send->segments.count) {
		vb_rmpp_start(send);
		return;
	}
	vb_mad_transmit(send->agent, &send->to, send->data, send->len);
	vb_mad_await_response(send);
}

/* The caller's timeout covers the waits for the first sign of life and for the response. */
static bool in_mid_transfer(const struct vb_mad_send *send)
{
	return send->segments.acknowledged < send->segments.count &&
	       (send->segments.acknowledged || !send->timeout_ms);
}

static void expired(struct vb_timer *timer)
{
	struct vb_mad_send *send = vb_container_of(timer, struct vb_mad_send, timer);

	if (in_mid_transfer(send)) {
		vb_rmpp_stalled(send);
	} else if (send->retries_left) {
		send->retries_left--;
		try_once(send);
	} else {
		vb_mad_finish(send, -ETIMEDOUT, NULL);
	}
}

static bool needs_segmenting(const struct vb_mad_agent *agent, const uint8_t *data, size_t len)
{
	return agent->rmpp && !agent->own_rmpp && vb_mad_is_segment(data, len);
}

static int check_message(const struct vb_mad_agent *agent, const uint8_t *data, size_t len)
{
	struct vb_mad_header header;

	if (!vb_list_linked(&agent->link) || !vb_mad_agent_is_current(agent))
		return -ENODEV;
	if (len < VB_MAD_HEADER_LEN)
		return -EINVAL;
	if (!needs_segmenting(agent, data, len))
		return len > VB_MAD_LEN ? -EMSGSIZE : 0;
	vb_mad_header_decode(&header, data);
	if (len < vb_mad_data_offset(header.mgmt_class))
		return -EINVAL;
	return len > VB_RMPP_MAX_LEN ? -EMSGSIZE : 0;
}

static int start(struct vb_mad_agent *agent, struct vb_mad_send *send)
{
	bool segmented = needs_segmenting(agent, send->data, send->len);
	bool tracked = segmented || send->timeout_ms;

	vb_mad_header_decode(&send->header, send->data);
	if (tracked && !agent->own_rmpp &&
	    find_send(agent, &send->header, vb_mad_is_response(&send->header), &send->to))
		return -EEXIST;
	send->agent = agent;
	send->by_tid = (struct vb_hash_node){ 0 };
	send->timer = (struct vb_timer){ .expired = expired };
	send->completion = (struct vb_work){ .run = complete };
	send->retries_left = send->retries;
	memset(&send->segments, 0, sizeof(send->segments));
	if (segmented)
		send->segments.count = vb_rmpp_segment_count(send->header.mgmt_class, send->len);
	if (tracked)
		vb_hash_insert(&agent->port->sends, &send->by_tid, send->header.tid);
	vb_list_append(&agent->sends, &send->link);
	try_once(send);
	return 0;
}

/* The acknowledgements of an RMPP response look like requests, but belong to the peer's TID. */
static bool opens_transaction(const uint8_t *data, size_t len)
{
	struct vb_rmpp_header rmpp = { 0 };
	struct vb_mad_header header;

	vb_mad_header_decode(&header, data);
	if (vb_mad_is_segment(data, len))
		vb_rmpp_header_decode(&rmpp, data);
	return !vb_mad_is_response(&header) && rmpp.type != VB_RMPP_ACK;
}

int vb_mad_send(struct vb_mad_agent *agent, struct vb_mad_send *send)
{
	int err = check_message(agent, send->data, send->len);

	if (err)
		return err;
	if (opens_transaction(send->data, send->len))
		vb_put_be32(send->data + VB_MAD_TID_OFFSET, agent->id);
	return start(agent, send);
}

static void free_copy(struct vb_mad_send *send, int status, const struct vb_mad_received *response)
{
	(void)status;
	(void)response;
	vb_free(send);
}

int vb_mad_post(struct vb_mad_agent *agent, const struct vb_mad_addr *to, const uint8_t *data,
		size_t len)
{
	int err = check_message(agent, data, len);
	struct vb_mad_send *send;

	if (err)
		return err;
	if (!needs_segmenting(agent, data, len)) {
		vb_mad_transmit(agent, to, data, len);
		return 0;
	}
	send = vb_alloc(sizeof(*send) + len);
	if (!send)
		return -ENOMEM;
	send->to = *to;
	send->data = memcpy(send + 1, data, len);
	send->len = len;
	send->done = free_copy;
	err = start(agent, send);
	if (err)
		vb_free(send);
	return err;
}
