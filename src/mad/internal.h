/* What the files of this folder share. */
#ifndef VB_MAD_INTERNAL_H
#define VB_MAD_INTERNAL_H

#include "mad/mad.h"

/* A sender repeats its window this often, and gives up after this many repeats. */
#define VB_RMPP_ACK_TIMEOUT (100 * VB_MILLISECOND)
#define VB_RMPP_MAX_STALLS 50
/* What RMPP's payload length counts for a full segment: class headers and data. */
#define VB_RMPP_PAYLOAD_LEN (VB_MAD_LEN - VB_RMPP_HEADER_END)

/* port.c */
void vb_mad_transmit(struct vb_mad_agent *agent, const struct vb_mad_addr *to, const uint8_t *data,
		     size_t len);
/* Hands a whole message to the send that awaits it, or to the agent. */
void vb_mad_deliver(struct vb_mad_agent *agent, const struct vb_mad_received *mad);
bool vb_mad_is_segment(const uint8_t *mad, size_t len);

/* send.c */
/* The send that a response, or an RMPP receiver's message, answers. */
struct vb_mad_send *vb_mad_answered_send(struct vb_mad_agent *agent,
					 const struct vb_mad_received *answer);
/* Starts the wait for the response again, or finishes a send that expects none. */
void vb_mad_await_response(struct vb_mad_send *send);
void vb_mad_finish(struct vb_mad_send *send, int status, const struct vb_mad_received *response);

/* rmpp_send.c */
uint32_t vb_rmpp_segment_count(uint8_t mgmt_class, size_t len);
void vb_rmpp_start(struct vb_mad_send *send);
void vb_rmpp_take_ack(struct vb_mad_send *send, const struct vb_mad_received *mad,
		      const struct vb_rmpp_header *ack);
void vb_rmpp_stalled(struct vb_mad_send *send);

/* rmpp_receive.c */
void vb_rmpp_receive(struct vb_mad_agent *agent, const struct vb_mad_received *mad);
void vb_rmpp_abort(struct vb_mad_agent *agent, const struct vb_mad_received *cause,
		   enum vb_rmpp_status status);
void vb_rmpp_drop_assemblies(struct vb_mad_agent *agent);

/* observe.c: in place of the port's own transmit, and before taking a datagram. */
void vb_mad_lab_transmit(struct vb_mad_port *port, uint32_t qpn, const struct vb_mad_addr *to,
			 const uint8_t mad[VB_MAD_LEN]);
bool vb_mad_lab_lets_in(const struct vb_mad_port *port, uint32_t qpn,
			const struct vb_mad_addr *from, const uint8_t mad[VB_MAD_LEN]);

#endif
