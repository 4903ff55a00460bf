/* A RoCE port's GIDs, which are the host's addresses. */
#ifndef VB_ADAPTER_GID_TABLE_H
#define VB_ADAPTER_GID_TABLE_H

#include "verbs/device.h"

/*
 * Brings the table in line with the host, moving no entry that stays. The addresses of the
 * interface with index `netdev` come first, and a rail has no others. Returns whether it changed,
 * or a negative errno.
 */
int vb_gid_table_update(struct vb_port *port, uint32_t netdev, bool is_rail);

#endif
