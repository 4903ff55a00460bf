#include <netinet/ip.h>
#include <string.h>

#include "base/alloc.h"
#include "observe/observe.h"
#include "verbs/limit.h"
#include "verbs/pd.h"

#define REPLY_HOP_LIMIT 0xff

static void reclaim_ah(struct vb_object *object)
{
	vb_ah_destroy(vb_container_of(object, struct vb_ah, object));
}

const struct vb_object_type vb_ah_type = { "address handle", reclaim_ah };

/* So that transports may compare the bytes. */
static void copy_without_padding(struct ibv_ah_attr *to, const struct ibv_ah_attr *from)
{
	to->dlid = from->dlid;
	to->sl = from->sl;
	to->src_path_bits = from->src_path_bits;
	to->static_rate = from->static_rate;
	to->is_global = from->is_global;
	to->port_num = from->port_num;
	if (!from->is_global)
		return;
	to->grh.dgid = from->grh.dgid;
	to->grh.flow_label = from->grh.flow_label;
	to->grh.sgid_index = from->grh.sgid_index;
	to->grh.hop_limit = from->grh.hop_limit;
	to->grh.traffic_class = from->grh.traffic_class;
}

int vb_ah_create(struct vb_pd *pd, const struct ibv_ah_attr *attr, struct vb_ah **ah)
{
	struct vb_context *context = pd->object.context;
	struct vb_device *device = context->device;
	struct vb_ah *created;
	int err;

	if (vb_device_is_iwarp(device))
		return -EOPNOTSUPP;
	err = vb_device_check_address(device, attr);
	if (!err)
		err = vb_device_check_destination(device, attr);
	if (!err)
		err = VB_LIMIT_COUNT(device, max_ah, device->in_use.ahs);
	if (err)
		return err;
	created = vb_alloc(sizeof(*created));
	if (!created)
		return -ENOMEM;
	device->in_use.ahs++;
	pd->object.users++;
	created->ibv = (struct ibv_ah){ pd->ibv.context, &pd->ibv,
					vb_object_add(&created->object, context, &vb_ah_type) };
	copy_without_padding(&created->attr, attr);
	created->pd = pd->number;
	*ah = created;
	return 0;
}

int vb_ah_destroy(struct vb_ah *ah)
{
	vb_pd_of(ah->ibv.pd)->object.users--;
	ah->object.context->device->in_use.ahs--;
	vb_object_remove(&ah->object);
	vb_object_free(&ah->object, ah);
	return 0;
}

/*
 * RoCE over IPv4 leaves its header in the last 20 bytes, and the first 20 undefined. An IPv6
 * address can look like such a header, but hardly with a good checksum.
 */
static bool holds_ipv4(const struct ibv_grh *grh, struct iphdr *ip)
{
	uint16_t words[sizeof(*ip) / 2];
	uint32_t sum = 0;

	memcpy(ip, (const uint8_t *)(grh + 1) - sizeof(*ip), sizeof(*ip));
	memcpy(words, ip, sizeof(words));
	for (size_t i = 0; i < VB_COUNT(words); i++)
		sum += words[i];
	return ip->version == 4 && ip->ihl == 5 &&
	       (be32toh(grh->version_tclass_flow) >> 28 != 6 || sum % 0xffff == 0);
}

static void ipv4_gid(uint32_t ip, union ibv_gid *gid)
{
	union vb_address address = { .v4 = { .sin_family = AF_INET, .sin_addr.s_addr = ip } };

	vb_address_to_gid(&address, gid->raw);
}

int vb_ah_attr_for_reply(const struct vb_device *device, const struct ibv_wc *wc,
			 const struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
	const struct vb_port *port = &device->port;
	union ibv_gid ours;
	struct iphdr ip;
	int index;

	*attr = (struct ibv_ah_attr){ .dlid = wc->slid,
				      .sl = wc->sl,
				      .src_path_bits = wc->dlid_path_bits,
				      .port_num = device->port_num };
	if (!(wc->wc_flags & IBV_WC_GRH))
		return 0;
	if (port->attr.link_layer == IBV_LINK_LAYER_ETHERNET && holds_ipv4(grh, &ip)) {
		ipv4_gid(ip.saddr, &attr->grh.dgid);
		ipv4_gid(ip.daddr, &ours);
		attr->grh.traffic_class = ip.tos;
	} else {
		uint32_t first_word = be32toh(grh->version_tclass_flow);

		attr->grh.dgid = grh->sgid;
		ours = grh->dgid;
		attr->grh.flow_label = first_word & 0xfffff;
		attr->grh.traffic_class = (uint8_t)(first_word >> 20);
	}
	index = vb_port_find_gid(port, &ours);
	if (index < 0)
		return vb_refuse(index, "the header's destination is no GID of this port");
	attr->is_global = 1;
	attr->grh.sgid_index = (uint8_t)index;
	attr->grh.hop_limit = REPLY_HOP_LIMIT;
	return 0;
}
