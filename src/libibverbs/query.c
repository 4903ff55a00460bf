/* The attributes of the device and its port, and the GID and P_Key tables. */
#include <string.h>

#include "base/timer.h"
#include "libibverbs/calls.h"
#include "verbs/transport.h"

#undef ibv_query_port

#define CLOCK_KHZ 1000000 /* timestamps are in nanoseconds */
#define ODP_DATAGRAM (IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV)
#define ODP_UNRELIABLE (ODP_DATAGRAM | IBV_ODP_SUPPORT_WRITE)
#define ODP_RELIABLE (ODP_UNRELIABLE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC)

/* Private to rdma-core, but ibv_devinfo and pyverbs call it. */
enum sysfs_gid_type {
	SYSFS_IB_OR_ROCE_V1,
	SYSFS_ROCE_V2
};
int ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned int index,
		       enum sysfs_gid_type *type);

static int refuse_extensions(void)
{
	return vb_refuse(
		-EINVAL,
		"the query has unknown bits in its comp_mask or flags, or too small a structure");
}

static int refuse_port(uint32_t port)
{
	return vb_refuse(-EINVAL, "the device has no port %u; they are numbered from 1", port);
}

static struct vb_device *device_of(struct ibv_context *context)
{
	return vb_context_of(context)->device;
}

/* The caller's struct may be that of an older or a newer header. */
static void copy_sized(void *to, size_t size, const void *from, size_t known_size)
{
	memset(to, 0, size);
	memcpy(to, from, VB_MIN(size, known_size));
}

static int copy_device_attr(const struct vb_device *device, struct ibv_device_attr *attr)
{
	*attr = device->attr;
	return 0;
}

VB_EXPORT int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	return vb_errno_value(VB_CALL(ibv_query_device, context,
				      copy_device_attr(device_of(context), device_attr)));
}

static uint32_t if_offered(const struct vb_device *device, enum ibv_qp_type type, uint32_t caps)
{
	return device->transport->qp_types & 1U << type ? caps : 0;
}

static int query_device_ex(struct ibv_context *context,
			   const struct ibv_query_device_ex_input *input,
			   struct ibv_device_attr_ex *attr, size_t size)
{
	const struct vb_device *device = device_of(context);
	struct ibv_device_attr_ex all = {
		.odp_caps = { IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
			      { ODP_RELIABLE, if_offered(device, IBV_QPT_UC, ODP_UNRELIABLE),
				if_offered(device, IBV_QPT_UD, ODP_DATAGRAM) } },
		.xrc_odp_caps = if_offered(device, IBV_QPT_XRC_RECV, ODP_RELIABLE),
		.completion_timestamp_mask = UINT64_MAX,
		.hca_core_clock = CLOCK_KHZ,
		.max_dm_size = device->max_device_memory,
		.phys_port_cnt_ex = device->attr.phys_port_cnt,
	};
	int err;

	if ((input && input->comp_mask) || size < sizeof(all.orig_attr))
		return vb_errno_value(refuse_extensions());
	if (!device->has_on_demand_paging) {
		all.odp_caps = (struct ibv_odp_caps){ 0 };
		all.xrc_odp_caps = 0;
	}
	err = ibv_query_device(context, &all.orig_attr);
	all.device_cap_flags_ex = all.orig_attr.device_cap_flags;
	if (!err)
		copy_sized(attr, size, &all, sizeof(all));
	return err;
}

static int query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
	if (values->comp_mask & ~(uint32_t)IBV_VALUES_MASK_RAW_CLOCK)
		return vb_errno_value(refuse_extensions());
	/* Adapters give the raw cycle count in tv_nsec. */
	if (values->comp_mask)
		values->raw_clock = (struct timespec){ .tv_nsec = (long)vb_now() };
	return 0;
}

static int copy_port_attr(const struct vb_device *device, uint32_t port, void *attr, size_t size)
{
	const size_t speed_ex_at =
		offsetof(struct ibv_port_attr, port_cap_flags2) + sizeof(uint32_t);

	device = vb_device_port(device, port);
	if (!device)
		return refuse_port(port);

	const uint32_t *speed_ex = &device->port.active_speed_ex;

	copy_sized(attr, size, &device->port.attr, sizeof(device->port.attr));
	if (size >= speed_ex_at + sizeof(*speed_ex))
		memcpy((char *)attr + speed_ex_at, speed_ex, sizeof(*speed_ex));
	return 0;
}

static int query_port(struct ibv_context *context, uint8_t port_num, struct ibv_port_attr *attr,
		      size_t size)
{
	return vb_errno_value(VB_CALL(ibv_query_port, context,
				      copy_port_attr(device_of(context), port_num, attr, size)));
}

VB_EXPORT int ibv_query_port(struct ibv_context *context, uint8_t port_num,
			     struct _compat_ibv_port_attr *port_attr)
{
	return query_port(context, port_num, (void *)port_attr,
			  offsetof(struct ibv_port_attr, port_cap_flags2));
}

/* An unused entry comes back zeroed, with -ENODATA. */
static int copy_gid(const struct vb_device *device, uint32_t port, uint32_t index,
		    struct ibv_gid_entry *entry)
{
	const struct vb_gid *gid;

	device = vb_device_port(device, port);
	if (!device || index >= (uint32_t)device->port.attr.gid_tbl_len)
		return device ? vb_refuse(-EINVAL, "index %u is past the port's gid_tbl_len", index)
			      : refuse_port(port);
	gid = &device->port.gids[index];
	*entry = (struct ibv_gid_entry){ gid->gid, index, port, gid->type, gid->interface_index };
	/* An iWARP port has one entry, which is its hardware address, and may well be zero. */
	return vb_gid_in_use(gid) || vb_device_is_iwarp(device) ? 0 : -ENODATA;
}

VB_EXPORT int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index,
			    union ibv_gid *gid)
{
	struct ibv_gid_entry entry = { 0 };
	int err = VB_LOCKED(VB_IF_PRESENT(
		context, copy_gid(device_of(context), port_num, (uint32_t)index, &entry)));

	if (err && err != -ENODATA)
		return vb_minus_one(err);
	*gid = entry.gid;
	return 0;
}

VB_EXPORT int ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned int index,
				 enum sysfs_gid_type *type)
{
	struct ibv_gid_entry entry = { 0 };
	int err = VB_LOCKED(
		VB_IF_PRESENT(context, copy_gid(device_of(context), port_num, index, &entry)));

	if (err && err != -ENODATA)
		return vb_minus_one(err);
	*type = entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? SYSFS_ROCE_V2 : SYSFS_IB_OR_ROCE_V1;
	return 0;
}

VB_EXPORT int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
				struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
	struct ibv_gid_entry found;
	int err = flags || entry_size < sizeof(found)
			  ? refuse_extensions()
			  : VB_LOCKED(VB_IF_PRESENT(context, copy_gid(device_of(context), port_num,
								      gid_index, &found)));

	if (!err)
		copy_sized(entry, entry_size, &found, sizeof(found));
	return vb_errno_value(err);
}

static int copy_gid_table(const struct vb_device *device, uint8_t *entries, size_t capacity,
			  size_t entry_size)
{
	struct ibv_gid_entry found;
	size_t count = 0;

	vb_device_for_each_port(port, device) {
		for (int index = 0; index < port->port.attr.gid_tbl_len; index++) {
			if (copy_gid(device, port->port_num, (uint32_t)index, &found))
				continue;
			if (count == capacity)
				return vb_refuse(-EINVAL,
						 "the device has more GIDs than max_entries");
			copy_sized(entries + count++ * entry_size, entry_size, &found,
				   sizeof(found));
		}
	}
	return (int)count;
}

VB_EXPORT ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
				       size_t max_entries, uint32_t flags, size_t entry_size)
{
	if (flags || entry_size < sizeof(*entries))
		return refuse_extensions();
	return VB_LOCKED(
		VB_IF_PRESENT(context, copy_gid_table(device_of(context), (uint8_t *)entries,
						      max_entries, entry_size)));
}

static int copy_pkey(const struct vb_device *device, uint8_t port, int index, __be16 *pkey)
{
	device = vb_device_port(device, port);
	if (!device || index < 0 || index >= device->port.attr.pkey_tbl_len)
		return device ? vb_refuse(-EINVAL, "index %d is past the port's pkey_tbl_len",
					  index)
			      : refuse_port(port);
	*pkey = htobe16(device->port.pkeys[index]);
	return 0;
}

VB_EXPORT int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
	return vb_minus_one(VB_LOCKED(
		VB_IF_PRESENT(context, copy_pkey(device_of(context), port_num, index, pkey))));
}

VB_EXPORT int ibv_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey)
{
	const struct vb_device *port = vb_device_port(device_of(context), port_num);
	int index = port ? VB_LOCKED(VB_IF_PRESENT(context,
						   vb_port_find_pkey(&port->port, be16toh(pkey))))
			 : refuse_port(port_num);

	return index < 0 ? vb_minus_one(index) : index;
}

void vb_install_query_calls(struct verbs_context *verbs)
{
	verbs->query_device_ex = query_device_ex;
	verbs->query_port = query_port;
	verbs->query_rt_values = query_rt_values;
}
