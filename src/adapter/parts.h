/* The parts of an adapter, for its own files. */
#ifndef VB_ADAPTER_PARTS_H
#define VB_ADAPTER_PARTS_H

#include "adapter/adapter.h"
#include "fabric/core.h"
#include "link/shm.h"
#include "link/udp.h"

/* peers.c: the links to the fabric's processes. */
int vb_peers_create(struct vb_adapter *adapter);
void vb_peers_destroy(struct vb_peers *peers);
void vb_peers_forget(struct vb_peers *peers);
int vb_peers_link(struct vb_peers *peers, uint32_t id, struct vb_link **link);
/* As vb_shm_revoke(), on every link. */
void vb_peers_revoke(struct vb_peers *peers, bool (*applies)(const struct vb_shm_grant *, uint32_t),
		     uint32_t argument);

/* grants.c: what peers may copy directly. */
const struct vb_pin *vb_grant_complete(const struct vb_device *device, uint32_t peer_id,
				       struct vb_shm_grant *grant);
void vb_grants_count(struct vb_device *device, const struct vb_shm_tally *tally);
void vb_grants_qp_changed(struct vb_ib_port *port, struct vb_qp *qp);
void vb_grants_key_revoked(struct vb_device *device, const struct vb_key *entry);

/* groups.c: multicast. */
int vb_groups_create(struct vb_adapter *adapter);
void vb_groups_destroy(struct vb_groups *groups);
struct vb_link *vb_groups_link(struct vb_groups *groups);
int vb_groups_join(struct vb_ib_port *port, const uint8_t mgid[VB_GID_LEN], uint16_t mlid);
void vb_groups_leave(struct vb_ib_port *port, const uint8_t mgid[VB_GID_LEN], uint16_t mlid);

/* addresses.c: starts following the host's addresses. */
int vb_addresses_open(struct vb_adapter *adapter);

/* wire.c: the UDP port on loopback that --wire asks for. */
int vb_wire_open(struct vb_adapter *adapter);
void vb_wire_close(struct vb_adapter *adapter);
/* Tells the hub what peers need; a new hub must be told again. */
int vb_wire_announce(struct vb_adapter *adapter);
struct vb_udp_options vb_udp_settings(void);

static inline struct vb_adapter *vb_adapter_of_port(struct vb_ib_port *port)
{
	return vb_container_of(port, struct vb_adapter, port);
}

#endif
