/* Finds the running processes of this user and fabric, and asks each of them something. */
#ifndef VB_LAB_CONTROL_CLIENT_H
#define VB_LAB_CONTROL_CLIENT_H

#include "lab/control/protocol.h"

#define VB_CONTROL_SOCKETS "/proc/net/unix"

/*
 * Takes over `answer`, which is from malloc; or NULL if there was none, as from a process that is
 * stopped. Returns 0, or a negative errno that ends the asking.
 */
typedef int vb_control_listener(void *argument, pid_t pid, void *answer, size_t size);

/* Asks only the process `only`, unless that is 0. `listen` may be NULL. It waits, so call it
 * without a lock. */
int vb_control_ask_all(const struct vb_control_request *request, pid_t only,
		       vb_control_listener *listen, void *argument);

#endif
