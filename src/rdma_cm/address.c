/* Commands that give an ID its addresses, path and options. */
#include <endian.h>
#include <string.h>

#include "base/random.h"
#include "base/timer.h"
#include "cm/binding.h"

#include "memory/nofault.h"
#include "observe/observe.h"
#include "rdma_cm/rdma_cm.h"
#include "wire/smp.h"

#define PORT_BITS 0xffff
#define PATH_VALUE_BITS 0x3f /* the rest of the byte is a selector */
#define USABLE_PATH (IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL)

/* The command's addresses lie at offsets that are only fit for 32-bit words. */
union any_address {
	union vb_address ip;
	struct sockaddr_ib ib;
};

static size_t size_of(const void *address)
{
	switch (((const struct sockaddr *)address)->sa_family) {
	case AF_INET:
		return sizeof(struct sockaddr_in);
	case AF_INET6:
		return sizeof(struct sockaddr_in6);
	case AF_IB:
		return sizeof(struct sockaddr_ib);
	default:
		return 0;
	}
}

bool vb_ucm_address_fits(const void *address, size_t size)
{
	return size && size == size_of(address);
}

static int refuse_family(void)
{
	return vb_refuse(-EINVAL, "an address is not AF_INET, AF_INET6 or AF_IB");
}

static bool is_ip(const struct sockaddr_in6 *address)
{
	return address->sin6_family == AF_INET || address->sin6_family == AF_INET6;
}

static union any_address load(const void *from)
{
	union any_address address;

	memset(&address, 0, sizeof(address));
	memcpy(&address, from, size_of(from));
	return address;
}

static bool is_any_gid(const union ibv_gid *gid)
{
	return !gid->global.subnet_prefix && be64toh(gid->global.interface_id) <= 1;
}

static bool has_partition(const struct vb_device *device, uint16_t pkey)
{
	return !(pkey & VB_PKEY_PARTITION) ||
	       vb_port_find_pkey(&device->port, pkey | VB_PKEY_FULL) >= 0 ||
	       vb_port_find_pkey(&device->port, pkey & VB_PKEY_PARTITION) >= 0;
}

/* The mask says which bits of the service ID are given; the port space and we supply the rest. */
static int bind_ib(struct vb_ucm_id *id, const struct sockaddr_ib *address)
{
	uint64_t service_id = be64toh(address->sib_sid & address->sib_sid_mask);
	union ibv_gid gid;
	int error;

	memcpy(&gid, &address->sib_addr, sizeof(gid));
	if (!(service_id & ~(uint64_t)PORT_BITS))
		service_id |= vb_cm_ip_service(id->endpoint->space, 0);
	if (!(service_id & PORT_BITS))
		service_id |= VB_CM_FIRST_EPHEMERAL_PORT + vb_random32() % VB_CM_EPHEMERAL_PORTS;
	if (!is_any_gid(&gid) && id->endpoint->state == VB_EP_IDLE)
		id->endpoint->options.pkey = be16toh(address->sib_pkey);
	error = vb_endpoint_bind_service(id->endpoint, is_any_gid(&gid) ? NULL : &gid, service_id);
	if (!error)
		id->own_service_id = service_id;
	return error;
}

static int bind_to(struct vb_ucm_id *id, const void *from, bool to_connect)
{
	union any_address address = load(from);

	if (address.ib.sib_family == AF_IB)
		return bind_ib(id, &address.ib);
	if (to_connect)
		return vb_endpoint_bind_source(id->endpoint, &address.ip);
	return vb_endpoint_bind(id->endpoint, &address.ip);
}

int vb_ucm_bind_ip(struct vb_ucm_command *command)
{
	return is_ip(&command->bind_ip.addr) ? bind_to(command->id, &command->bind_ip.addr, false)
					     : refuse_family();
}

int vb_ucm_bind(struct vb_ucm_command *command)
{
	if (command->bind.reserved ||
	    !vb_ucm_address_fits(&command->bind.addr, command->bind.addr_size))
		return refuse_family();
	return bind_to(command->id, &command->bind.addr, false);
}

/* It counts only for an ID that has no device yet, and a destination that has a GID. */
static int take_partition(struct vb_endpoint *endpoint, const struct sockaddr_ib *destination)
{
	const struct vb_devices devices = vb_endpoint_devices(endpoint);
	uint16_t pkey = be16toh(destination->sib_pkey);
	union ibv_gid gid;

	memcpy(&gid, &destination->sib_addr, sizeof(gid));
	if (endpoint->device || is_any_gid(&gid))
		return 0;
	for (unsigned i = 0; i < devices.count; i++) {
		if (has_partition(devices.at[i], pkey)) {
			endpoint->options.pkey = pkey;
			vb_endpoint_apply_options(endpoint);
			return 0;
		}
	}
	return vb_refuse(-ENODEV, "no port is in the partition of sib_pkey %#x", pkey);
}

static int aim(struct vb_endpoint *endpoint, const union any_address *address)
{
	union ibv_gid gid;

	if (address->ib.sib_family != AF_IB)
		return vb_endpoint_aim(endpoint, &address->ip);
	memcpy(&gid, &address->ib.sib_addr, sizeof(gid));
	return vb_endpoint_aim_at_service(endpoint, is_any_gid(&gid) ? NULL : &gid,
					  be64toh(address->ib.sib_sid));
}

/* `source` has the family AF_UNSPEC when there is none, and counts only for an unbound ID. */
static int resolve(struct vb_ucm_id *id, const void *source, const void *destination)
{
	union any_address remote = load(destination);
	union any_address any = load(&(struct sockaddr_ib){ .sib_family = remote.ib.sib_family });
	int error = vb_ucm_reserve_events(id, 1);

	if (!error && id->endpoint->state == VB_EP_IDLE)
		error = bind_to(id, size_of(source) ? source : &any, true);
	if (!error && remote.ib.sib_family == AF_IB)
		error = take_partition(id->endpoint, &remote.ib);
	if (error)
		return error;
	error = aim(id->endpoint, &remote);
	if (error == VB_WRONG_STATE || error == -EINVAL)
		return error;
	if (error && id->endpoint->lacks_route)
		return vb_refuse(error, "there is no route to the destination");
	vb_ucm_raise(id, error ? VB_EVENT_ADDR_ERROR : VB_EVENT_ADDR_RESOLVED, error);
	return 0;
}

int vb_ucm_resolve_ip(struct vb_ucm_command *command)
{
	const struct rdma_ucm_resolve_ip *given = &command->resolve_ip;

	if ((given->src_addr.sin6_family && !is_ip(&given->src_addr)) || !is_ip(&given->dst_addr))
		return refuse_family();
	return resolve(command->id, &given->src_addr, &given->dst_addr);
}

int vb_ucm_resolve_addr(struct vb_ucm_command *command)
{
	const struct rdma_ucm_resolve_addr *given = &command->resolve_addr;

	if (given->reserved || !vb_ucm_address_fits(&given->dst_addr, given->dst_size) ||
	    (given->src_size && !vb_ucm_address_fits(&given->src_addr, given->src_size)))
		return refuse_family();
	return resolve(command->id, &given->src_addr, &given->dst_addr);
}

int vb_ucm_resolve_route(struct vb_ucm_command *command)
{
	uint64_t timeout = command->resolve_route.timeout_ms * VB_MILLISECOND;
	int error = timeout ? vb_ucm_reserve_events(command->id, 1)
			    : vb_refuse(-EINVAL, "rdma_resolve_route's timeout_ms is 0");

	return error ? error : vb_endpoint_resolve(command->id->endpoint, timeout);
}

static struct vb_path path_from(const struct ibv_path_record *record)
{
	uint32_t flow_and_hops = be32toh(record->flowlabel_hoplimit);

	return (struct vb_path){
		.sgid = record->sgid,
		.dgid = record->dgid,
		.slid = be16toh(record->slid),
		.dlid = be16toh(record->dlid),
		.pkey = be16toh(record->pkey),
		.flow_label = flow_and_hops >> 8 & 0xfffff,
		.hop_limit = (uint8_t)flow_and_hops,
		.traffic_class = record->tclass,
		.sl = be16toh(record->qosclass_sl) & 0xf,
		.mtu = record->mtu & PATH_VALUE_BITS,
		.rate = record->rate & PATH_VALUE_BITS,
		.packet_lifetime = record->packetlifetime & PATH_VALUE_BITS,
	};
}

/* Takes the first path that serves for everything, in both directions. */
static int set_path(struct vb_ucm_id *id, const struct rdma_ucm_set_option *option)
{
	struct ibv_path_data data = { 0 };
	struct vb_path path;
	int error;

	if (option->optlen % sizeof(data))
		return vb_refuse(-EINVAL, "optlen is no multiple of a struct ibv_path_data");
	for (size_t at = 0; data.flags != USABLE_PATH; at += sizeof(data)) {
		if (at == option->optlen)
			return vb_refuse(
				-EINVAL,
				"no path is a primary one for management and for both directions");
		if (!vb_copy(&data, vb_pointer(option->optval + at), sizeof(data)))
			return -EFAULT;
	}
	path = path_from(&data.path);
	error = vb_ucm_reserve_events(id, 1);
	if (!error)
		error = vb_endpoint_set_path(id->endpoint, &path);
	if (!error)
		vb_ucm_raise(id, VB_EVENT_ROUTE_RESOLVED, 0);
	return error;
}

static int set_id_option(struct vb_endpoint *endpoint, uint32_t name, int value)
{
	struct vb_conn_options *options = &endpoint->options;

	switch (name) {
	case RDMA_OPTION_ID_TOS:
		options->type_of_service = value;
		return 0;
	case RDMA_OPTION_ID_REUSEADDR:
		if (endpoint->state != VB_EP_IDLE && (!value || endpoint->state == VB_EP_LISTENING))
			return VB_WRONG_STATE;
		options->reuse_address = value;
		return 0;
	case RDMA_OPTION_ID_AFONLY:
		if (endpoint->state != VB_EP_IDLE && endpoint->state != VB_EP_BOUND)
			return VB_WRONG_STATE;
		options->ipv6_only = value;
		return 0;
	default:
		if (endpoint->qp_type != IBV_QPT_RC && endpoint->qp_type != IBV_QPT_XRC_SEND)
			return vb_refuse(-EINVAL, "only a reliable ID has an ACK timeout");
		options->has_ack_timeout = true;
		options->ack_timeout = value;
		return 0;
	}
}

int vb_ucm_set_option(struct vb_ucm_command *command)
{
	static const size_t sizes[] = {
		[RDMA_OPTION_ID_TOS] = sizeof(uint8_t),
		[RDMA_OPTION_ID_REUSEADDR] = sizeof(int),
		[RDMA_OPTION_ID_AFONLY] = sizeof(int),
		[RDMA_OPTION_ID_ACK_TIMEOUT] = sizeof(uint8_t),
	};
	const struct rdma_ucm_set_option *option = &command->option;
	struct vb_endpoint *endpoint = command->id->endpoint;
	union {
		uint8_t byte;
		int word;
	} value;
	int error;

	if (option->level == RDMA_OPTION_IB && option->optname == RDMA_OPTION_IB_PATH)
		return set_path(command->id, option);
	if (option->level != RDMA_OPTION_ID || option->optname >= VB_COUNT(sizes))
		return -ENOSYS;
	if (option->optlen != sizes[option->optname])
		return vb_refuse(-EINVAL, "the option's optlen is %zu, not %u",
				 sizes[option->optname], option->optlen);
	if (!vb_copy(&value, vb_pointer(option->optval), option->optlen))
		return -EFAULT;
	error = set_id_option(endpoint, option->optname,
			      option->optlen == 1 ? value.byte : value.word);
	vb_endpoint_apply_options(endpoint);
	return error;
}
