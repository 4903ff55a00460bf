/* An adapter's MAD port and connection manager, with the hub as their host. */
#ifndef VB_ADAPTER_CM_HOST_H
#define VB_ADAPTER_CM_HOST_H

#include "adapter/adapter.h"

/* Sets the device's connector, and starts nothing. Call it once, after the link layer is set. */
int vb_cm_attach(struct vb_adapter *adapter);

/* Whether something in the fabric listens on the port: 1, 0 or a negative errno. */
int vb_cm_port_listening(struct vb_member *member, uint16_t port);

#endif
