/* An adapter's end of the shortcut for SMPs (subnet/shared.h). */
#ifndef VB_ADAPTER_SUBNET_SLOT_H
#define VB_ADAPTER_SUBNET_SLOT_H

#include "base/loop.h"
#include "subnet/shared.h"

struct vb_smp_shortcut {
	struct vb_smp_slot *slot; /* NULL while the adapter has none */
	struct vb_work work;
	struct vb_mad_port *port; /* set while `response` waits for the work */
	struct vb_slot_datagram response;
};

/*
 * Returns false if the SMP must go through the socket. Otherwise its response reaches `port` from
 * deferred work, or later through the socket.
 */
bool vb_slot_send(struct vb_smp_shortcut *shortcut, struct vb_mad_port *port,
		  const struct vb_mad_addr *to, const uint8_t mad[VB_MAD_LEN]);

#endif
