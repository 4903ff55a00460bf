/*
 * The inside of <verbatim/endpoint.h>. Events only record what happened. Deferred work then looks
 * at the core's state, makes the QP changes that it calls for, and finishes the requests that it
 * allows; so no order of events can leave a request behind.
 */
#ifndef VB_NATIVE_NATIVE_H
#define VB_NATIVE_NATIVE_H

#include <verbatim/endpoint.h>

#include "base/loop.h"
#include "base/turn.h"
#include "endpoint/endpoint.h"
#include "request/request.h"

struct verbatim_endpoint {
	struct vb_endpoint *core;
	struct vb_turn call; /* of those that may wait for the hub, or undo one that does */
	struct vb_work advance;

	struct vb_list takers;	 /* a listener's pending verbatim_get_request */
	struct vb_list watchers; /* pending verbatim_notify_disconnect */
	struct vb_list groups;
	struct vb_request *taking;  /* the request that this endpoint is lent to */
	struct vb_request *opening; /* connect or accept */
	struct vb_request *closing;

	/* All of this is forgotten on a return to idle. */
	struct {
		struct vb_conn_params offer;
		uint8_t offer_data[VB_MAX_PRIVATE_DATA];
		bool stop_at_reply;
		int failure; /* one of our own making, which the core knows nothing of */
		bool disconnect_called;
		uint32_t closing_qpn;
		struct ibv_ah_attr peer_address;
		struct verbatim_data ready_data, reject_data, disconnect_data;
	} link;
};

/* native.c */
/* Makes `core` the endpoint's, in place of the one it had. */
void vb_native_adopt(struct verbatim_endpoint *endpoint, struct vb_endpoint *core);
/* Rejects or disconnects the peer, and ends what is pending on the connection. */
void vb_native_return_to_idle(struct verbatim_endpoint *endpoint);
enum verbatim_state vb_native_state(const struct verbatim_endpoint *endpoint);
/* Why the connection failed or closed, as a public status. */
int vb_native_status(const struct verbatim_endpoint *endpoint);
/* Finishes the request in `slot`, and empties the slot. */
void vb_native_finish(struct vb_request **slot, int status);

/* The steps of the deferred work, from listen.c, open.c and close.c. */
void vb_native_serve_takers(struct verbatim_endpoint *listener);
void vb_native_advance_opening(struct verbatim_endpoint *endpoint);
void vb_native_advance_closing(struct verbatim_endpoint *endpoint);

/* qp.c. Those that change a QP fail with VERBATIM_UNKNOWN_QP if it is not there. */
struct vb_qp *vb_native_find_qp(const struct verbatim_endpoint *endpoint, uint32_t qpn);
/* Whether the QP that it offered still exists. */
bool vb_native_has_qp(const struct verbatim_endpoint *endpoint);
int vb_native_prepare_qp(struct verbatim_endpoint *endpoint, uint32_t qpn);
/* To Ready to Send, towards the peer. */
int vb_native_start_qp(struct verbatim_endpoint *endpoint);
int vb_native_flush_qp(struct verbatim_endpoint *endpoint, uint32_t qpn);

/* multicast.c */
void vb_native_joined(const struct vb_conn_event *event);
void vb_native_cancel_joins(struct verbatim_endpoint *endpoint);
void vb_native_leave_all(struct verbatim_endpoint *endpoint);

#endif
