/* What a peer may copy directly: the responder's checks, made once for a QP and a key. */
#include "adapter/parts.h"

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

const struct vb_pin *vb_grant_complete(const struct vb_device *device, uint32_t peer_id,
				       struct vb_shm_grant *grant)
{
	const struct vb_qp *qp = vb_qp_find(device, grant->dest_qpn);
	const struct vb_key *entry = vb_key_entry(&device->keys, grant->rkey);

	if (!qp || !accepts_requests(qp) || qp->attr.dest_qp_num != grant->source_qpn ||
	    vb_range_of(grant->source_qpn) != peer_id)
		return NULL;
	grant->may_write = allows(qp, entry, grant->rkey, IBV_ACCESS_REMOTE_WRITE);
	grant->may_read = allows(qp, entry, grant->rkey, IBV_ACCESS_REMOTE_READ) &&
			  qp->attr.max_dest_rd_atomic;
	grant->iova = entry->iova;
	grant->length = entry->length;
	grant->address = entry->address;
	return grant->may_write || grant->may_read ? entry->pin : NULL;
}

void vb_grants_count(struct vb_device *device, const struct vb_shm_tally *tally)
{
	device->counters.received_packets += tally->writes + tally->reads;
	device->counters.received_bytes += tally->written_bytes;
	device->counters.sent_packets += tally->reads;
	device->counters.sent_bytes += tally->read_bytes;
}

static bool is_for_qp(const struct vb_shm_grant *grant, uint32_t qpn)
{
	return grant->dest_qpn == qpn;
}

static bool is_for_key(const struct vb_shm_grant *grant, uint32_t rkey)
{
	return grant->rkey == rkey;
}

void vb_grants_qp_changed(struct vb_ib_port *port, struct vb_qp *qp)
{
	vb_peers_revoke(vb_adapter_of_port(port)->peers, is_for_qp, qp->ibv.qp_num);
}

void vb_grants_key_revoked(struct vb_device *device, const struct vb_key *entry)
{
	vb_peers_revoke(vb_adapter_of(device)->peers, is_for_key, entry->key);
}
