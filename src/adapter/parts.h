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
/* Never waits: after -EINPROGRESS, vb_adapter_resume follows. */
int vb_peers_link(struct vb_peers *peers, uint32_t id, struct vb_link **link);
/* For entry points: makes the link now. Sets `waited` if it released the lock. */
int vb_peers_await(struct vb_peers *peers, uint32_t id, bool *waited);
/* Once the QPs that were just resumed have run, a passing failure is no longer the answer. */
void vb_peers_expire_failures(struct vb_peers *peers);
int vb_peers_shard_link(struct vb_ib_port *port, struct vb_shard *shard, uint32_t dest_qpn,
			struct vb_link **link);
bool vb_adapter_allows_direct_copies(const struct vb_adapter *adapter);

/* grants.c: what peers may copy directly. */
const struct vb_pin *vb_grant_complete(const struct vb_shard *shard, uint32_t peer_id,
				       struct vb_shm_grant *grant);
void vb_grants_count(struct vb_counters *counters, const struct vb_shm_tally *tally);
void vb_grants_withdraw_all(struct vb_adapter *adapter);
void vb_grants_withdraw_for_qp(struct vb_ib_port *port, struct vb_shard *shard, uint32_t qpn);
void vb_grants_key_revoked(struct vb_device *device, const struct vb_key *entry);

/* groups.c: multicast. */
int vb_groups_create(struct vb_adapter *adapter);
void vb_groups_destroy(struct vb_groups *groups);
struct vb_link *vb_groups_link(struct vb_groups *groups);
bool vb_groups_fence(struct vb_device *device, struct vb_fence *fence);
int vb_groups_join(struct vb_ib_port *port, const uint8_t mgid[VB_GID_LEN], uint16_t mlid);
void vb_groups_leave(struct vb_ib_port *port, const uint8_t mgid[VB_GID_LEN], uint16_t mlid);

/* addresses.c: starts following the host's addresses. */
int vb_addresses_open(struct vb_adapter *adapter);

/* wire.c: the UDP port on loopback that --wire asks for. */
int vb_wire_open(struct vb_adapter *adapter);
void vb_wire_close(struct vb_adapter *adapter);
/* For a new hub. */
int vb_wire_announce_again(struct vb_adapter *adapter);
struct vb_udp_options vb_udp_settings(void);

static inline struct vb_adapter *vb_adapter_of_port(struct vb_ib_port *port)
{
	return vb_container_of(port, struct vb_adapter, port);
}

#endif
