/* What a peer may copy directly: the responder's checks, made once for a QP and a key. */
#include "adapter/parts.h"
#include "adapter/shm_peer.h"

static bool accepts_requests(const struct vb_qp *qp)
{
	return qp->ibv.qp_type == IBV_QPT_RC &&
	       (qp->state == IBV_QPS_RTR || qp->state == IBV_QPS_RTS || qp->state == IBV_QPS_SQD);
}

static bool allows(const struct vb_qp *qp, const struct vb_key *entry, uint32_t rkey,
		   uint32_t right)
{
	const struct vb_access whole = { .key = rkey,
					 .pd = qp->pd,
					 .qpn = qp->ibv.qp_num,
					 .rights = right,
					 .iova = entry->iova,
					 .length = entry->length };

	return (qp->attr.qp_access_flags & right) && vb_key_check(entry, &whole) == VB_GRANTED;
}

/*
 * Only on a link of the QP's own shard, which can then withdraw it by itself. And only on the first
 * port, since a link has one tally of copies.
 */
const struct vb_pin *vb_grant_complete(const struct vb_shard *shard, uint32_t peer_id,
				       struct vb_shm_grant *grant)
{
	const struct vb_qp *qp = vb_shard_find_qp(shard, grant->dest_qpn);
	struct vb_key *entry = vb_key_entry(&shard->device->keys, grant->rkey);

	if (!qp || !accepts_requests(qp) || !vb_device_is_head(qp->port_device) ||
	    qp->attr.dest_qp_num != grant->source_qpn ||
	    vb_range_of(grant->source_qpn) != peer_id || !vb_key_is_readable(entry, qp->loop_bit))
		return NULL;
	grant->may_write = allows(qp, entry, grant->rkey, IBV_ACCESS_REMOTE_WRITE);
	grant->may_read = allows(qp, entry, grant->rkey, IBV_ACCESS_REMOTE_READ) &&
			  qp->attr.max_dest_rd_atomic;
	grant->iova = entry->iova;
	grant->length = entry->length;
	grant->address = entry->address;
	return grant->may_write || grant->may_read ? entry->pin : NULL;
}

void vb_grants_count(struct vb_counters *counters, const struct vb_shm_tally *tally)
{
	counters->received_packets += tally->writes + tally->reads;
	counters->received_bytes += tally->written_bytes;
	counters->sent_packets += tally->reads;
	counters->sent_bytes += tally->read_bytes;
}

static bool is_for_qp(const struct vb_shm_grant *grant, uint32_t qpn)
{
	return grant->dest_qpn == qpn;
}

static bool is_for_key(const struct vb_shm_grant *grant, uint32_t rkey)
{
	return grant->rkey == rkey;
}

void vb_grants_withdraw_all(struct vb_adapter *adapter)
{
	vb_claim_all();
	vb_for_each_loop(loop)
		vb_shm_links_revoke(adapter, loop->index, NULL, 0);
}

void vb_grants_withdraw_for_qp(struct vb_ib_port *port, struct vb_shard *shard, uint32_t qpn)
{
	vb_shm_links_revoke(vb_adapter_of_port(port), shard->loop->index, is_for_qp, qpn);
}

/* Closing the key has claimed every shard that has granted it. */
void vb_grants_key_revoked(struct vb_device *device, const struct vb_key *entry)
{
	vb_for_each_loop(loop)
		if (vb_is_held(loop))
			vb_shm_links_revoke(vb_adapter_of(device), loop->index, is_for_key,
					    entry->key);
}
