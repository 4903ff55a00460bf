/* Finding the port that has a destination address: `locate` and its search, of cm/cm.h. */
#ifndef VB_ADAPTER_CM_SEARCH_H
#define VB_ADAPTER_CM_SEARCH_H

#include "cm/cm.h"

int vb_cm_locate(struct vb_cm *cm, const struct vb_cm_target *target, union ibv_gid *gid);
int vb_cm_search_start(struct vb_cm *cm, const struct vb_cm_target *target,
		       const union ibv_gid *gid, struct vb_cm_conn *conn,
		       struct vb_cm_search **started);
void vb_cm_search_cancel(struct vb_cm_search *search);

#endif
