/* The hub's services in this process, with sockets for members. Call these with the lock held. */
#ifndef VB_TESTS_HUB_RIG_H
#define VB_TESTS_HUB_RIG_H

#include "mad/mad.h"

#define HUB_RIG_LOOPBACK                                                                           \
	{                                                                                          \
		[10] = 0xff, 0xff, 127, 0, 0, 1                                                    \
	}

extern const struct vb_mad_addr hub_rig_own_port;
extern int hub_rig_clients;

/* Each returns the member's end of the connection. */
int hub_rig_connect(void);
int hub_rig_join(uint32_t id, bool uses_network);

/* Lets the hub act on all that it has been sent. */
void hub_rig_settle(void);

#endif
