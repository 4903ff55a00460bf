/* A subnet for the devices that the settings name, where no --topology is given: one switch. */
#ifndef VB_ADAPTER_OWN_TOPOLOGY_H
#define VB_ADAPTER_OWN_TOPOLOGY_H

#include <stdbool.h>

/* The hub's default has eight adapters, with one port each and all alike. */
bool vb_own_topology_is_needed(void);
/* For host1 and on. Returns 0 or a negative errno. */
int vb_own_topology_write(int fd, unsigned hosts);

#endif
