/* RMPP's sender: it fills the receiver's window, and goes back to the first lost segment. */
#include "mad/internal.h"

#include <errno.h>
#include <string.h>

#define NO_RESPONSE_TIME 0x1f
#define WIDEST_WINDOW 1024 /* whatever a receiver offers, so that no burst holds up other work */

uint32_t vb_rmpp_segment_count(uint8_t mgmt_class, size_t len)
{
	size_t offset = vb_mad_data_offset(mgmt_class);
	size_t capacity = VB_MAD_LEN - offset;

	return len == offset ? 1 : (uint32_t)((len - offset + capacity - 1) / capacity);
}

static void send_segment(struct vb_mad_send *send, uint32_t segment)
{
	size_t offset = vb_mad_data_offset(send->header.mgmt_class);
	size_t capacity = VB_MAD_LEN - offset;
	uint32_t count = send->segments.count;
	size_t padding = offset + count * capacity - send->len;
	struct vb_rmpp_header rmpp = { .version = VB_RMPP_VERSION,
				       .type = VB_RMPP_DATA,
				       .response_time = NO_RESPONSE_TIME,
				       .flags = VB_RMPP_ACTIVE,
				       .segment = segment };
	size_t data_len = segment == count ? capacity - padding : capacity;
	uint8_t mad[VB_MAD_LEN];

	if (segment == 1) {
		rmpp.flags |= VB_RMPP_FIRST;
		rmpp.payload_len = count * VB_RMPP_PAYLOAD_LEN - (uint32_t)padding;
	}
	if (segment == count) {
		rmpp.flags |= VB_RMPP_LAST;
		rmpp.payload_len = VB_RMPP_PAYLOAD_LEN - (uint32_t)padding;
	}
	memcpy(mad, send->data, offset);
	memcpy(mad + offset, send->data + offset + (segment - 1) * capacity, data_len);
	vb_rmpp_header_encode(&rmpp, mad);
	vb_mad_transmit(send->agent, &send->to, mad, offset + data_len);
}

static void fill_window(struct vb_mad_send *send)
{
	while (send->segments.sent < send->segments.count &&
	       send->segments.sent < send->segments.window_last)
		send_segment(send, ++send->segments.sent);
}

void vb_rmpp_start(struct vb_mad_send *send)
{
	send->segments.acknowledged = send->segments.sent = send->segments.stalls = 0;
	send->segments.window_last = 1;
	send->segments.rewound = true;
	fill_window(send);
	vb_timer_after(&send->timer,
		       send->timeout_ms ? send->timeout_ms * VB_MILLISECOND : VB_RMPP_ACK_TIMEOUT);
}

static void rewind_window(struct vb_mad_send *send)
{
	send->segments.sent = send->segments.acknowledged;
	send->segments.rewound = true;
}

void vb_rmpp_stalled(struct vb_mad_send *send)
{
	if (++send->segments.stalls > VB_RMPP_MAX_STALLS) {
		vb_mad_finish(send, -ETIMEDOUT, NULL);
		return;
	}
	rewind_window(send);
	fill_window(send);
	vb_timer_after(&send->timer, VB_RMPP_ACK_TIMEOUT);
}

static enum vb_rmpp_status fault_in(const struct vb_mad_send *send,
				    const struct vb_rmpp_header *ack)
{
	if (ack->status)
		return VB_RMPP_BAD_STATUS;
	if (ack->window_last < ack->segment)
		return VB_RMPP_WINDOW_TOO_SMALL;
	return ack->segment > send->segments.count ? VB_RMPP_SEGMENT_TOO_BIG : 0;
}

void vb_rmpp_take_ack(struct vb_mad_send *send, const struct vb_mad_received *mad,
		      const struct vb_rmpp_header *ack)
{
	enum vb_rmpp_status fault = fault_in(send, ack);

	if (fault) {
		vb_rmpp_abort(send->agent, mad, fault);
		vb_mad_finish(send, -ECONNABORTED, NULL);
		return;
	}
	if (ack->segment < send->segments.acknowledged ||
	    send->segments.acknowledged == send->segments.count)
		return;
	if (ack->segment > send->segments.acknowledged) {
		send->segments.acknowledged = ack->segment;
		send->segments.stalls = 0;
		send->segments.rewound = false;
		vb_timer_after(&send->timer, VB_RMPP_ACK_TIMEOUT);
	}
	if (ack->segment == send->segments.count) {
		vb_mad_await_response(send);
		return;
	}
	/* Short of what we sent, an ACK reports a gap. After a restart it may be ahead of us. */
	if (!send->segments.rewound || send->segments.sent < ack->segment)
		rewind_window(send);
	send->segments.window_last = VB_MIN(ack->window_last, ack->segment + WIDEST_WINDOW);
	fill_window(send);
}
