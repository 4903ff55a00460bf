/* The shared-memory links to one member of the fabric: one for each pair of shards that talk. */
#ifndef VB_ADAPTER_SHM_PEER_H
#define VB_ADAPTER_SHM_PEER_H

#include "adapter/adapter.h"
#include "fabric/core.h"
#include "link/shm.h"

/* Set the first three members, and zero the rest. */
struct vb_shm_peer {
	struct vb_adapter *adapter;
	uint32_t id;
	/* It has died, or broken the first link. Close it. */
	void (*gone)(struct vb_shm_peer *peer);

	struct vb_shm *first; /* between the two home shards */
	struct vb_hash links; /* by the two shards' indices, also those asked for or failed */
	uint8_t *shard_of;    /* each QP of its range, once it has redirected any */
};

/* Makes the link that an introduction brings, and takes its socket. */
int vb_shm_peer_accept(struct vb_shm_peer *peer, const struct vb_introduction *introduction,
		       struct vb_message *message);
/* Makes the first link, for a peer that is this adapter itself. */
int vb_shm_peer_open_self(struct vb_shm_peer *peer);
/* Tells the transport, after delivering all that it sent. */
void vb_shm_peer_lose(struct vb_shm_peer *peer);
void vb_shm_peer_close(struct vb_shm_peer *peer);

/* As find_shard_link() of ib/ib.h. */
int vb_shm_peer_find(struct vb_shm_peer *peer, struct vb_shard *shard, uint32_t dest_qpn,
		     struct vb_link **link);
void vb_shm_peer_drain(struct vb_shm_peer *peer);
void vb_shm_peer_count_copies(struct vb_shm_peer *peer);
void vb_shm_peer_allow_direct_copies(struct vb_shm_peer *peer, bool allowed);

/* As vb_shm_revoke(), on each link of the shard with that index. Needs only that shard's lock. */
void vb_shm_links_revoke(struct vb_adapter *adapter, uint32_t shard,
			 bool (*applies)(const struct vb_shm_grant *, uint32_t), uint32_t argument);

#endif
