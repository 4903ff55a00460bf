#include "rdma_cm/rdma_cm.h"

#include <string.h>

#include "base/alloc.h"
#include "base/timer.h"
#include "lab/control/resources.h"
#include "lab/faults/words.h"
#include "memory/nofault.h"
#include "observe/observe.h"

/* Commands that older kernel headers lack. */
enum {
	COMMAND_RESOLVE_IB_SERVICE = 23,
	COMMAND_WRITE_CM_EVENT,
};

#define LEAST_HANDLE_SPAN 1024
#define READER_GRACE (250 * VB_MILLISECOND)

static struct vb_ucm_channel *channel_of(struct vb_file *file)
{
	return vb_container_of(file, struct vb_ucm_channel, file);
}

uint32_t vb_ucm_new_handle(struct vb_hash *table, struct vb_hash_node *node)
{
	uint32_t *last = &vb_process.cm.last_handle;
	/* librdmacm indexes by handle, in memory that it never frees, so handles stay small. */
	uint32_t span = vb_power_of_two(VB_MAX(2 * table->count, LEAST_HANDLE_SPAN));

	do
		*last = (*last + 1) % span;
	while (vb_hash_find(table, *last));
	vb_hash_insert(table, node, *last);
	return *last;
}

int vb_ucm_reply(const struct vb_ucm_command *command, uint64_t to, const void *reply, size_t size)
{
	return vb_copy(vb_pointer(to), reply, VB_MIN(size, command->out)) ? 0 : -EFAULT;
}

struct vb_ucm_id *vb_ucm_id_create(struct vb_ucm_channel *channel, struct vb_endpoint *endpoint)
{
	struct vb_ucm_id *id = vb_alloc(sizeof(*id));

	if (!id)
		return NULL;
	id->channel = channel;
	id->endpoint = endpoint;
	vb_list_init(&id->events);
	vb_list_init(&id->groups);
	vb_list_init(&id->reserve);
	vb_list_append(&channel->ids, &id->node);
	vb_ucm_new_handle(&vb_process.cm.ids, &id->by_handle);
	vb_resources_list_cm_ids = vb_ucm_list_ids;
	endpoint->handler = vb_ucm_on_event;
	endpoint->owner = id;
	return id;
}

static void id_destroy(struct vb_ucm_id *id)
{
	vb_list_for_each_safe(group, &id->groups, struct vb_ucm_group, node)
		vb_ucm_group_destroy(group);
	vb_ucm_drop_events(id, NULL);
	vb_ucm_free_reserve(id);
	vb_endpoint_destroy(id->endpoint);
	vb_hash_remove(&vb_process.cm.ids, &id->by_handle);
	vb_list_remove(&id->node);
	vb_free(id);
}

static void end_with_device(struct vb_ucm_id *id)
{
	vb_list_for_each_safe(group, &id->groups, struct vb_ucm_group, node)
		vb_ucm_group_destroy(group);
	vb_ucm_drop_events(id, NULL);
	vb_endpoint_reset(id->endpoint);
	vb_ucm_raise(id, VB_EVENT_DEVICE_REMOVAL, 0);
}

/* Only the IDs that are bound to the device are told. A wildcard goes on with the others. */
static void lose_device(struct vb_ucm_id *id, struct vb_device *device)
{
	if (vb_turn_is_taken(&id->command)) {
		id->missed_removal = true;
	} else if (!id->endpoint->device) {
		vb_ucm_drop_requests(id, device);
		vb_endpoint_lose_device(id->endpoint, device);
	} else if (id->endpoint->device == device && id->endpoint->conn) {
		end_with_device(id);
	}
}

static void hear(struct vb_ucm_id *id, struct vb_device *device, enum vb_device_news news,
		 uint32_t interface)
{
	struct vb_endpoint *endpoint = id->endpoint;

	if (news == VB_DEVICE_REMOVED)
		lose_device(id, device);
	else if (news == VB_DEVICE_RETURNED && !endpoint->device && !vb_turn_is_taken(&id->command))
		vb_endpoint_regain_device(endpoint, device);
	else if (news == VB_DEVICE_FAILED_OVER && endpoint->device == device && endpoint->conn &&
		 vb_address_interface(&endpoint->conn->local) == interface)
		vb_ucm_raise(id, VB_EVENT_ADDR_CHANGE, 0);
}

static void tell_ids(struct vb_device *device, enum vb_device_news news, uint32_t interface)
{
	for (struct vb_hash_node *node = NULL; (node = vb_hash_next(&vb_process.cm.ids, node));)
		hear(vb_container_of(node, struct vb_ucm_id, by_handle), device, news, interface);
}

/* As on Linux, an ID takes one command at a time, so this may release the lock. */
static int id_find(struct vb_ucm_channel *channel, uint32_t handle, struct vb_ucm_id **id)
{
	for (;;) {
		struct vb_hash_node *node = vb_hash_find(&vb_process.cm.ids, handle);

		if (!node)
			return -ENOENT;
		*id = vb_container_of(node, struct vb_ucm_id, by_handle);
		if ((*id)->channel != channel)
			return -EINVAL;
		if (!vb_turn_is_taken(&(*id)->command))
			return 0;
		vb_wait_uninterruptibly(&vb_process.cm.command_over, VB_NEVER);
	}
}

static int qp_type_of(const struct rdma_ucm_create_id *create)
{
	switch (create->ps) {
	case RDMA_PS_TCP:
		return IBV_QPT_RC;
	case RDMA_PS_UDP:
	case RDMA_PS_IPOIB:
		return IBV_QPT_UD;
	case RDMA_PS_IB:
		return create->qp_type;
	default:
		return vb_refuse(-EINVAL, "%#x is no port space", create->ps);
	}
}

static int create(struct vb_ucm_command *command)
{
	int qp_type = qp_type_of(&command->create);
	struct rdma_ucm_create_id_resp reply;
	struct vb_endpoint *endpoint;
	struct vb_ucm_id *id;
	int error = VB_MIN(qp_type, 0);

	if (!error)
		error = vb_loop_await_thread();
	if (!error)
		error = vb_endpoint_create_among(command->channel->file.devices, command->create.ps,
						 qp_type, &endpoint);
	if (error)
		return error;
	id = vb_ucm_id_create(command->channel, endpoint);
	if (!id) {
		vb_endpoint_destroy(endpoint);
		return -ENOMEM;
	}
	id->uid = command->create.uid;
	reply.id = id->by_handle.key;
	error = vb_ucm_reply(command, command->create.response, &reply, sizeof(reply));
	if (error)
		id_destroy(id);
	return error;
}

/*
 * An event thread may have seen the channel readable, and would block for good if the event went
 * with its ID. On Linux it wins that race, as teardown takes milliseconds. So it gets a moment
 * here.
 */
static int let_reader_catch_up(struct vb_ucm_command *command)
{
	uint64_t deadline = vb_now() + READER_GRACE;
	int error = 0;

	while (!error && !vb_lab.chaos && vb_ucm_reader_expects(command->id)) {
		bool timed_out =
			vb_wait_uninterruptibly(&vb_process.cm.fetched, deadline) == -ETIMEDOUT;

		/* Anything may have happened without the lock. */
		error = id_find(command->channel, command->destroy.id, &command->id);
		if (!error && timed_out)
			command->channel->has_event_thread = false;
		else if (!error && vb_list_empty(&command->id->events))
			VB_OBSERVE(allowed, "rdma_destroy_id waited for another thread to fetch "
					    "the ID's events; Linux drops them, and that thread "
					    "may then block for good");
	}
	return error;
}

/* librdmacm goes on to wait until as many events as were reported have been acknowledged. */
static int destroy(struct vb_ucm_command *command)
{
	struct rdma_ucm_destroy_id_resp reply;
	int error = let_reader_catch_up(command);

	if (error)
		return error;
	reply.events_reported = command->id->events_reported;
	VB_OBSERVE(cm_id_destroyed, command->id->uid, command->id->events_reported);
	id_destroy(command->id);
	return vb_ucm_reply(command, command->destroy.response, &reply, sizeof(reply));
}

/* Written to the new channel; it names the old one. */
static int migrate(struct vb_ucm_command *command)
{
	struct vb_file *from = vb_file_find((int)command->migrate.fd);
	struct rdma_ucm_migrate_resp reply;
	struct vb_ucm_id *id;
	int error;

	if (!from || from->ops != &vb_rdma_cm_file)
		return -EINVAL;
	error = id_find(channel_of(from), command->migrate.id, &id);
	if (error)
		return error;
	vb_ucm_move_events(id, command->channel);
	vb_list_remove(&id->node);
	vb_list_append(&command->channel->ids, &id->node);
	id->channel = command->channel;
	reply.events_reported = id->events_reported;
	return vb_ucm_reply(command, command->migrate.response, &reply, sizeof(reply));
}

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the argument names a member */
#define ID_IN(arguments) offsetof(struct vb_ucm_command, arguments.id)
#define ALL_OF(type) sizeof(struct rdma_ucm_##type)
#define UP_TO(type, member) offsetof(struct rdma_ucm_##type, member)
#define COMMAND(name) [RDMA_USER_CM_CMD_##name]

/* As in Linux, GET_OPTION has a number and nothing behind it. */
static const struct command_row {
	int (*serve)(struct vb_ucm_command *command);
	size_t id_at; /* 0 if it names no ID of this channel */
	size_t least_in, least_out;
} commands[] = {
	COMMAND(CREATE_ID) = { create, 0, ALL_OF(create_id), ALL_OF(create_id_resp) },
	COMMAND(DESTROY_ID) = { destroy, ID_IN(destroy), ALL_OF(destroy_id),
				ALL_OF(destroy_id_resp) },
	COMMAND(MIGRATE_ID) = { migrate, 0, ALL_OF(migrate_id), ALL_OF(migrate_resp) },
	COMMAND(BIND_IP) = { vb_ucm_bind_ip, ID_IN(bind_ip), ALL_OF(bind_ip) },
	COMMAND(BIND) = { vb_ucm_bind, ID_IN(bind), ALL_OF(bind) },
	COMMAND(RESOLVE_IP) = { vb_ucm_resolve_ip, ID_IN(resolve_ip), ALL_OF(resolve_ip) },
	COMMAND(RESOLVE_ADDR) = { vb_ucm_resolve_addr, ID_IN(resolve_addr), ALL_OF(resolve_addr) },
	COMMAND(RESOLVE_ROUTE) = { vb_ucm_resolve_route, ID_IN(resolve_route),
				   ALL_OF(resolve_route) },
	COMMAND(SET_OPTION) = { vb_ucm_set_option, ID_IN(option), ALL_OF(set_option) },
	COMMAND(QUERY_ROUTE) = { vb_ucm_query_route, ID_IN(query), ALL_OF(query),
				 UP_TO(query_route_resp, ibdev_index) },
	COMMAND(QUERY) = { vb_ucm_query, ID_IN(query), ALL_OF(query) },
	COMMAND(INIT_QP_ATTR) = { vb_ucm_qp_attr, ID_IN(qp_attr), ALL_OF(init_qp_attr),
				  sizeof(struct ib_uverbs_qp_attr) },
	COMMAND(LISTEN) = { vb_ucm_listen, ID_IN(listen), ALL_OF(listen) },
	COMMAND(CONNECT) = { vb_ucm_connect, ID_IN(connect), UP_TO(connect, ece) },
	COMMAND(ACCEPT) = { vb_ucm_accept, ID_IN(accept), UP_TO(accept, ece) },
	COMMAND(REJECT) = { vb_ucm_reject, ID_IN(reject), ALL_OF(reject) },
	COMMAND(NOTIFY) = { vb_ucm_notify, ID_IN(notify), ALL_OF(notify) },
	COMMAND(DISCONNECT) = { vb_ucm_disconnect, ID_IN(disconnect), ALL_OF(disconnect) },
	COMMAND(GET_EVENT) = { vb_ucm_get_event, 0, ALL_OF(get_event),
			       UP_TO(event_resp, reserved) },
	COMMAND(JOIN_IP_MCAST) = { vb_ucm_join_ip, ID_IN(join_ip), ALL_OF(join_ip_mcast),
				   ALL_OF(create_id_resp) },
	COMMAND(JOIN_MCAST) = { vb_ucm_join, ID_IN(join), ALL_OF(join_mcast),
				ALL_OF(create_id_resp) },
	COMMAND(LEAVE_MCAST) = { vb_ucm_leave, 0, ALL_OF(destroy_id), ALL_OF(destroy_id_resp) },
	[COMMAND_RESOLVE_IB_SERVICE] = { NULL }, /* the administrator keeps no service records */
	[COMMAND_WRITE_CM_EVENT] = { vb_ucm_write_event, ID_IN(write_event),
				     sizeof(struct vb_ucm_write_event) },
};

static bool has_to_wait(const struct command_row *row, const struct vb_ucm_command *command)
{
	return row->serve == vb_ucm_get_event && vb_list_empty(&command->channel->events);
}

/* What `fail call=` calls a command. */
static enum vb_call_id call_of(const struct command_row *row, const struct vb_ucm_command *command)
{
	static const enum vb_call_id calls[VB_COUNT(commands)] = {
		COMMAND(CREATE_ID) = VB_CALL_rdma_create_id,
		COMMAND(MIGRATE_ID) = VB_CALL_rdma_migrate_id,
		COMMAND(BIND_IP) = VB_CALL_rdma_bind_addr,
		COMMAND(BIND) = VB_CALL_rdma_bind_addr,
		COMMAND(RESOLVE_IP) = VB_CALL_rdma_resolve_addr,
		COMMAND(RESOLVE_ADDR) = VB_CALL_rdma_resolve_addr,
		COMMAND(RESOLVE_ROUTE) = VB_CALL_rdma_resolve_route,
		COMMAND(SET_OPTION) = VB_CALL_rdma_set_option,
		COMMAND(LISTEN) = VB_CALL_rdma_listen,
		COMMAND(CONNECT) = VB_CALL_rdma_connect,
		COMMAND(ACCEPT) = VB_CALL_rdma_accept,
		COMMAND(REJECT) = VB_CALL_rdma_reject,
		COMMAND(NOTIFY) = VB_CALL_rdma_notify,
		COMMAND(DISCONNECT) = VB_CALL_rdma_disconnect,
		COMMAND(GET_EVENT) = VB_CALL_rdma_get_cm_event,
		COMMAND(JOIN_IP_MCAST) = VB_CALL_rdma_join_multicast,
		COMMAND(JOIN_MCAST) = VB_CALL_rdma_join_multicast,
	};
	enum vb_call_id call = calls[row - commands];

	/* Neither the active side's confirmation nor a wait that has yet to end is a call. */
	if ((call == VB_CALL_rdma_accept && !command->accept.conn_param.valid) ||
	    has_to_wait(row, command))
		return VB_CALL_NONE;
	return call;
}

static int injected_error(const struct command_row *row, const struct vb_ucm_command *command)
{
	enum vb_call_id call = call_of(row, command);
	const struct vb_endpoint *endpoint = command->id ? command->id->endpoint : NULL;

	if (!call || command->channel->is_probe)
		return 0;
	return VB_OBSERVE_CALL(call, endpoint ? endpoint->device : NULL, NULL, endpoint);
}

static int serve_on_id(const struct command_row *row, struct vb_ucm_command *command)
{
	const struct vb_devices devices = command->channel->file.devices;
	struct vb_ucm_id *id = command->id;

	vb_turn_take(&id->command);
	int error = row->serve(command);

	vb_turn_end(&id->command);
	vb_wake_all(&vb_process.cm.command_over);
	for (unsigned i = 0; id->missed_removal && i < devices.count; i++)
		if (devices.at[i]->is_removed)
			lose_device(id, devices.at[i]);
	id->missed_removal = false;
	return error;
}

static int as_linux_errs(const struct command_row *row, const struct vb_ucm_command *command,
			 int error)
{
	static const char *const states[VB_EP_STATE_COUNT] = {
		[VB_EP_IDLE] = "has no address",
		[VB_EP_BOUND] = "is bound, and has no destination",
		[VB_EP_LISTENING] = "is listening",
		[VB_EP_ADDRESSED] = "has resolved its address, and not its route",
		[VB_EP_RESOLVING] = "is still resolving its route",
		[VB_EP_RESOLVED] = "has resolved its route",
		[VB_EP_CONNECTING] = "is connecting",
		[VB_EP_REPLIED] = "has had the peer's reply",
		[VB_EP_REQUESTED] = "is a request that awaits its answer",
		[VB_EP_ACCEPTING] = "has accepted",
		[VB_EP_CONNECTED] = "is connected",
		[VB_EP_PEER_CLOSING] = "was disconnected by its peer",
		[VB_EP_DISCONNECTING] = "is disconnecting",
		[VB_EP_CLOSED] = "is disconnected",
		[VB_EP_FAILED] = "was rejected, or failed to connect",
	};
	const struct vb_endpoint *endpoint = command->id ? command->id->endpoint : NULL;
	enum vb_call_id call = call_of(row, command);

	if (error == -EADDRINUSE && endpoint && endpoint->met_wildcard)
		return vb_refuse(-EADDRNOTAVAIL,
				 "the port is taken, and one of the two addresses is a wildcard");
	if (error == VB_WRONG_STATE && endpoint)
		return vb_refuse(-EINVAL, "%s is not for an ID that %s",
				 call ? vb_word_name(vb_call_words, VB_BIT(call)) : "the call",
				 states[endpoint->state]);
	vb_call_failed(error);
	return error == VB_WRONG_STATE ? -EINVAL : error;
}

static int serve(const struct command_row *row, struct vb_ucm_command *command)
{
	uint32_t handle;
	int error = 0;

	if (!row->serve)
		return -ENOSYS;
	if (command->in < row->least_in)
		return -EINVAL;
	if (command->out < row->least_out)
		return -ENOSPC;
	if (row->id_at) {
		memcpy(&handle, (char *)command + row->id_at, sizeof(handle));
		error = id_find(command->channel, handle, &command->id);
	}
	if (!error && vb_lab.verbs)
		error = injected_error(row, command);
	if (!error)
		error = command->id && row->serve != destroy ? serve_on_id(row, command)
							     : row->serve(command);
	if (error == -EAGAIN && !has_to_wait(row, command))
		return VB_FILE_TRY_LATER;
	return error && row->serve != destroy ? as_linux_errs(row, command, error) : error;
}

static ssize_t channel_write(struct vb_file *file, const void *buffer, size_t size)
{
	const size_t room = sizeof(struct vb_ucm_command) - offsetof(struct vb_ucm_command, create);
	struct rdma_ucm_cmd_hdr header;
	struct vb_ucm_command command;
	int error;

	if (size < sizeof(header))
		return -EINVAL;
	if (!vb_copy(&header, buffer, sizeof(header)))
		return -EFAULT;
	if (header.cmd >= VB_COUNT(commands) || sizeof(header) + header.in > size)
		return -EINVAL;
	memset(&command, 0, sizeof(command));
	command.channel = channel_of(file);
	command.in = header.in;
	command.out = header.out;
	if (!vb_copy(&command.create, (const char *)buffer + sizeof(header),
		     VB_MIN(header.in, room)))
		return -EFAULT;
	error = serve(&commands[header.cmd], &command);
	return error ? error : (ssize_t)size;
}

static bool asks_for_event(const void *buffer, size_t size)
{
	struct rdma_ucm_cmd_hdr header;

	return size == sizeof(header) + sizeof(struct rdma_ucm_get_event) &&
	       vb_copy(&header, buffer, sizeof(header)) &&
	       header.cmd == RDMA_USER_CM_CMD_GET_EVENT && header.in == size - sizeof(header);
}

static int channel_open(struct vb_file *file, int flags)
{
	int error = 0;

	if (vb_lab.verbs && vb_process.cm.probed)
		error = VB_OBSERVE_CALL(VB_CALL_rdma_create_event_channel, NULL, NULL, NULL);
	channel_of(file)->is_probe = !vb_process.cm.probed;
	vb_process.cm.probed = true;
	if (error)
		return error;
	for (unsigned i = 0; i < file->devices.count; i++)
		file->devices.at[i]->tell = tell_ids;
	vb_nofault_install(); /* a bad pointer in a command is EFAULT */
	channel_of(file)->opener = pthread_self();
	vb_list_init(&channel_of(file)->ids);
	vb_list_init(&channel_of(file)->events);
	vb_list_init(&channel_of(file)->late_events);
	return 0;
}

static void channel_release(struct vb_file *file)
{
	vb_list_for_each_safe(id, &channel_of(file)->ids, struct vb_ucm_id, node)
		id_destroy(id);
	vb_timer_cancel(&channel_of(file)->lateness);
}

const struct vb_file_ops vb_rdma_cm_file = {
	.size = sizeof(struct vb_ucm_channel),
	.open = channel_open,
	.write = channel_write,
	.asks_for_event = asks_for_event,
	.release = channel_release,
};
