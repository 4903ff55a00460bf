/* A process's end of the shortcut for SMPs (subnet/shared.h). */
#ifndef VB_ADAPTER_SUBNET_SLOT_H
#define VB_ADAPTER_SUBNET_SLOT_H

#include "subnet/shared.h"

/* NULL while the process has none. */
void vb_slot_use(struct vb_smp_slot *slot);

/*
 * Returns false if the SMP must go through the socket. Otherwise its response reaches `port` from
 * deferred work, or later through the socket.
 */
bool vb_slot_send(struct vb_mad_port *port, const struct vb_mad_addr *to,
		  const uint8_t mad[VB_MAD_LEN]);

#endif
