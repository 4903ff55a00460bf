/*
 * The hub's part in management datagrams: it plays the one kernel that processes would share. It
 * knows who serves which class and port, routes datagrams to them, answers for those who do not
 * exist, and tears down the connections of those who died.
 */
#ifndef VB_HUB_CM_SERVICE_H
#define VB_HUB_CM_SERVICE_H

#include "mad/mad.h"

/* A datagram has reached QP `qpn` of an InfiniBand port, or with GUID 0, of the RoCE port. */
void vb_hub_mad_deliver(uint64_t port_guid, uint32_t qpn, const struct vb_mad_addr *from,
			const uint8_t mad[VB_MAD_LEN]);

#endif
