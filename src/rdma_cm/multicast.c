/* Commands that join and leave multicast groups. librdmacm attaches the QP itself. */
#include <string.h>

#include "base/alloc.h"
#include "observe/observe.h"
#include "rdma_cm/rdma_cm.h"

void vb_ucm_group_destroy(struct vb_ucm_group *group)
{
	vb_endpoint_leave(group->id->endpoint, group);
	vb_ucm_drop_events(group->id, group);
	vb_hash_remove(&vb_process.cm.groups, &group->by_handle);
	vb_list_remove(&group->node);
	group->id->group_count--;
	vb_free(group);
}

/* An MGID is spelled as an IPv6 address. */
#define BAD_JOIN "the join has unknown flags, or no multicast address"

static int group_address(union vb_address *address, const struct sockaddr *given)
{
	if (given->sa_family != AF_IB)
		return vb_address_set(address, given) ? vb_refuse(-EINVAL, BAD_JOIN) : 0;
	*address = (union vb_address){ .v6.sin6_family = AF_INET6 };
	memcpy(&address->v6.sin6_addr, (const char *)given + offsetof(struct sockaddr_ib, sib_addr),
	       VB_GID_LEN);
	return 0;
}

static int join(struct vb_ucm_command *command, const void *given, bool send_only, uint64_t uid,
		uint64_t response)
{
	struct rdma_ucm_create_id_resp reply;
	struct vb_ucm_group *group;
	union vb_address address;
	int error = group_address(&address, given);

	/* The earlier joins may all be unanswered still. */
	if (!error)
		error = vb_ucm_reserve_events(command->id, command->id->group_count + 1);
	if (error)
		return error;
	group = vb_alloc(sizeof(*group));
	if (!group)
		return -ENOMEM;
	error = vb_endpoint_join(command->id->endpoint, &address, send_only, group);
	if (error) {
		vb_free(group);
		return error;
	}
	group->id = command->id;
	group->id->group_count++;
	group->uid = uid;
	vb_list_append(&group->id->groups, &group->node);
	reply.id = vb_ucm_new_handle(&vb_process.cm.groups, &group->by_handle);
	error = vb_ucm_reply(command, response, &reply, sizeof(reply));
	if (error)
		vb_ucm_group_destroy(group);
	return error;
}

int vb_ucm_join_ip(struct vb_ucm_command *command)
{
	const struct rdma_ucm_join_ip_mcast *given = &command->join_ip;

	if (given->addr.sin6_family == AF_IB)
		return vb_refuse(-EINVAL, BAD_JOIN);
	return join(command, &given->addr, false, given->uid, given->response);
}

int vb_ucm_join(struct vb_ucm_command *command)
{
	const struct rdma_ucm_join_mcast *given = &command->join;

	if (!vb_ucm_address_fits(&given->addr, given->addr_size) ||
	    given->join_flags >= RDMA_MC_JOIN_FLAG_RESERVED)
		return vb_refuse(-EINVAL, BAD_JOIN);
	return join(command, &given->addr,
		    given->join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, given->uid,
		    given->response);
}

int vb_ucm_leave(struct vb_ucm_command *command)
{
	struct vb_hash_node *node = vb_hash_find(&vb_process.cm.groups, command->destroy.id);
	struct rdma_ucm_destroy_id_resp reply;
	struct vb_ucm_group *group;

	if (!node)
		return -ENOENT;
	group = vb_container_of(node, struct vb_ucm_group, by_handle);
	if (group->id->channel != command->channel)
		return vb_refuse(-EINVAL, "the group was joined on another channel");
	reply.events_reported = group->events_reported;
	vb_ucm_group_destroy(group);
	return vb_ucm_reply(command, command->destroy.response, &reply, sizeof(reply));
}
