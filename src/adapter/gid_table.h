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

/*
 * The same for a table with the layout of --like. Each address there gives way to the next of this
 * host's with its scope, and stays if there is none.
 */
int vb_gid_table_imitate(struct vb_port *port, const char *layout, uint32_t netdev);
/* Whether some device's layout has it. It then stands for this host. */
bool vb_gid_is_imitated(const uint8_t gid[VB_GID_LEN]);

#endif
