/* Puts members on the subnet's adapters, tells them of changes, and counts what they send. */
#include "hub/subnet_service.h"

#include "base/alloc.h"
#include "base/bytes.h"
#include "base/storage.h"
#include "base/sys.h"
#include "hub/cm_service.h"
#include "hub/subnet_instance.h"
#include "hub/subnet_slot.h"

#include <fcntl.h>
#include <sys/mman.h>

#define RETELL_AFTER (100 * VB_MILLISECOND)
/*
 * A subnet manager's sweep is thousands of changes. With more questions than these, going through
 * them gets only a part of the hub's time, and members hear of a change a little later.
 */
#define FEW_QUESTIONS 1024
#define REST_FACTOR 8

struct amount {
	uint64_t packets;
	uint64_t bytes;
};

/* A LID that a member has asked about, with how much of its traffic has been counted. */
struct flow {
	struct vb_hash_node by_dlid;
	struct amount sent;
	struct amount fetched;
};

/* A destination that a member has asked about, and the answer that it holds. */
struct question {
	struct vb_hash_node by_destination;
	struct vb_hash_node by_peer;
	struct host *host;
	struct vb_subnet_reach destination;
	int answer;
};

struct host {
	struct vb_list link;
	struct vb_hub_member *member;
	const struct vb_topology_node *node;
	struct vb_subnet_port *port;
	struct vb_subnet_port_status told;
	struct vb_subnet_shared *shared;
	struct vb_hash flows;
	struct vb_hash questions;
	bool is_manager;
};

static void retell(struct vb_timer *timer);

static struct {
	struct vb_list hosts;
	struct vb_hash questions_by_peer;
	uint64_t rest_until;
	struct vb_timer retell_timer;
} service = { .hosts = VB_LIST_INIT(service.hosts), .retell_timer.expired = retell };

static struct host *host_of(const struct vb_hub_member *member)
{
	return member->state[VB_SERVICE_SUBNET];
}

static struct amount growth(struct amount *counted, _Atomic uint64_t *packets,
			    _Atomic uint64_t *bytes)
{
	struct amount before = *counted;

	counted->packets = atomic_load_explicit(packets, memory_order_relaxed);
	counted->bytes = atomic_load_explicit(bytes, memory_order_relaxed);
	return (struct amount){ counted->packets - before.packets, counted->bytes - before.bytes };
}

static void count_flow(struct host *host, struct flow *flow)
{
	uint16_t dlid = (uint16_t)flow->by_dlid.key;
	struct vb_lid_traffic *now = &host->shared->traffic[dlid];
	struct amount sent = growth(&flow->sent, &now->sent_packets, &now->sent_bytes);
	struct amount fetched = growth(&flow->fetched, &now->fetched_packets, &now->fetched_bytes);

	if (sent.packets || sent.bytes)
		vb_subnet_count(host->port, dlid, sent.packets, sent.bytes);
	if (fetched.packets || fetched.bytes)
		vb_subnet_count_fetched(host->port, dlid, fetched.packets, fetched.bytes);
}

static void count_flows(struct host *host)
{
	for (struct vb_hash_node *node = NULL; (node = vb_hash_next(&host->flows, node));)
		count_flow(host, vb_container_of(node, struct flow, by_dlid));
}

static void collect(void *owner)
{
	vb_list_for_each(host, &service.hosts, struct host, link)
		count_flows(host);
}

static int judge(const struct host *host, const struct vb_subnet_reach *destination)
{
	if (destination->dlid >= VB_LID_MULTICAST)
		return 0; /* each receiver is judged as the hub fans a packet out */

	const struct vb_subnet_port *port =
		vb_subnet_destination(host->port, destination->dlid, destination->pkey);
	const struct vb_hub_member *peer = vb_hub_find(destination->member);

	if (!port)
		return vb_subnet_partitions_forbid(host->port, destination->dlid, destination->pkey)
			       ? -EACCES
			       : -EHOSTUNREACH;
	/* A peer that is gone, or not yet back at a new hub, is the link's business. */
	if (!peer || (!host_of(peer) && vb_hub_is_recovering()))
		return 0;
	/* An adapter's QPs are all with the member on its first port. */
	return host_of(peer) && host_of(peer)->node == vb_subnet_node_of(port) ? 0 : -EHOSTUNREACH;
}

/* Returns false if the member has no room for it, and must be told later. */
static bool tell(struct host *host, struct vb_message message)
{
	message.service = VB_SERVICE_SUBNET;
	vb_hub_slot_leave(&host->shared->slot);
	if (vb_hub_send(host->member, &message) != -ENOBUFS)
		return true;
	vb_timer_after(&service.retell_timer, RETELL_AFTER);
	return false;
}

static void reconsider(struct question *question)
{
	int answer = judge(question->host, &question->destination);

	if (answer != question->answer &&
	    tell(question->host, (struct vb_message){ .type = VB_SUBNET_REROUTED,
						      .status = answer,
						      .body = &question->destination,
						      .len = sizeof(question->destination) }))
		question->answer = answer;
}

static void tell_of_routes(void)
{
	uint64_t start = vb_now();

	for (struct vb_hash_node *node = NULL;
	     (node = vb_hash_next(&service.questions_by_peer, node));)
		reconsider(vb_container_of(node, struct question, by_peer));

	uint64_t cost = vb_now() - start;

	service.rest_until =
		service.questions_by_peer.count > FEW_QUESTIONS ? start + cost * REST_FACTOR : 0;
}

/* Routes first, so that they are in force when the program hears of its port. */
static void tell_of_changes(void *owner)
{
	if (vb_now() >= service.rest_until)
		tell_of_routes();
	else
		vb_timer_at(&service.retell_timer, service.rest_until);
	vb_list_for_each(host, &service.hosts, struct host, link) {
		struct vb_subnet_port_status status;

		vb_subnet_port_status(host->port, &status);
		if (memcmp(&status, &host->told, sizeof(status)) != 0 &&
		    tell(host, (struct vb_message){ .type = VB_SUBNET_CHANGED,
						    .body = &status,
						    .len = sizeof(status) }))
			host->told = status;
	}
}

static int forget_questions(struct host *host)
{
	if (!host)
		return -EINVAL;
	for (struct vb_hash_node *node = NULL; (node = vb_hash_next(&host->questions, node));)
		vb_hash_remove(&service.questions_by_peer,
			       &vb_container_of(node, struct question, by_destination)->by_peer);
	vb_hash_free_all(&host->questions, offsetof(struct question, by_destination));
	return 0;
}

static void retell(struct vb_timer *timer)
{
	tell_of_changes(NULL);
}

static void deliver(void *owner, uint64_t port_guid, uint32_t qpn, const struct vb_mad_addr *from,
		    const uint8_t mad[VB_MAD_LEN])
{
	struct vb_mad_header header;

	vb_mad_header_decode(&header, mad);

	const struct vb_hub_member *asker = vb_hub_find(vb_mad_tid_owner(header.tid));
	struct host *host = asker ? host_of(asker) : NULL;

	if (qpn == VB_QPN_SMI && vb_mad_is_response(&header) && host &&
	    host->told.guid == port_guid &&
	    vb_hub_slot_answer(&host->shared->slot, host->port, from, mad))
		return;
	vb_hub_mad_deliver(port_guid, qpn, from, mad);
}

static int refuse(struct vb_hub_member *member, const struct vb_topology_error *error)
{
	vb_hub_reply(member, &(struct vb_message){ .status = error->status,
						   .body = error,
						   .len = sizeof(*error) });
	return error->status;
}

/* Replies with the cause if it returns NULL. */
static const struct vb_topology_port *acquire(struct vb_hub_member *member,
					      const struct vb_message *message)
{
	static const struct vb_subnet_ops ops = { deliver, tell_of_changes, collect };
	const struct vb_subnet_request *request = vb_message_body(message, sizeof(*request));
	struct vb_topology_error error = { 0 };

	if (!request || request->node[VB_SUBNET_NAME_SIZE - 1] ||
	    request->has_file > message->fd_count)
		return NULL;

	const struct vb_topology_port *topo = vb_hub_subnet_acquire(
		request, request->has_file ? message->fds[0] : -1, &ops, &error);

	if (!topo)
		refuse(member, &error);
	return topo;
}

static int hold(struct vb_hub_member *member, struct vb_message *message)
{
	const struct vb_subnet_request *request = message->body;

	if (!acquire(member, message))
		return -EINVAL;
	bool is_default = vb_hub_subnet.file_fd < 0;

	vb_hub_subnet_hold(vb_message_take_fd(message, request->has_file));
	return is_default;
}

/* Returns the memfd, sealed so that the member cannot make our accesses fault. */
static int share_memory(struct host *host)
{
	int fd = vb_memory_file("verbatim-subnet", sizeof(*host->shared));
	void *memory = MAP_FAILED;

	if (fd < 0)
		return fd;
	if (!fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK))
		memory = mmap(NULL, sizeof(*host->shared), PROT_READ | PROT_WRITE, MAP_SHARED, fd,
			      0);
	if (memory == MAP_FAILED) {
		vb_close(&fd);
		return -ENOMEM;
	}
	host->shared = memory;
	return fd;
}

static bool is_managed(void)
{
	if (vb_subnet_is_self_managed(vb_hub_subnet.subnet))
		return true;
	vb_list_for_each(host, &service.hosts, struct host, link)
		if (host->is_manager)
			return true;
	return false;
}

/* A run that names a node or a topology knows whose cables these are. */
static enum vb_subnet_obstacle obstacle_for(const struct host *host,
					    const struct vb_subnet_request *request)
{
	if (request->rejoining)
		return VB_OBSTACLE_NONE;
	if (!request->unmanaged && !is_managed())
		return vb_hub_subnet.had_manager ? VB_OBSTACLE_MANAGER_LEFT
						 : VB_OBSTACLE_BUILT_UNMANAGED;
	if (host->told.state == VB_LINK_DOWN && !*request->node && !request->has_file)
		return VB_OBSTACLE_LINK_DOWN;
	return VB_OBSTACLE_NONE;
}

static void send_port_info(struct host *host, const struct vb_subnet_request *request,
			   int shared_fd)
{
	const struct vb_topology_node *node = host->node;
	bool is_whole = vb_topology_is_on_host(node, request->node);
	struct vb_subnet_port_info body = {
		.status = host->told,
		.node_guid = node->guid,
		.system_guid = node->system_guid,
		.unmanaged = !vb_subnet_is_self_managed(vb_hub_subnet.subnet),
		.has_file = vb_hub_subnet.file_fd >= 0,
		.port_count = is_whole ? node->port_count : 1,
		.adapter_count = is_whole && vb_hub_subnet.file_fd >= 0
					 ? vb_topology_count_siblings(&vb_hub_subnet.topology, node)
					 : 1,
		.obstacle = obstacle_for(host, request),
	};

	memcpy(body.description, node->description, sizeof(body.description));
	vb_hub_reply(host->member,
		     &(struct vb_message){ .body = &body,
					   .len = sizeof(body),
					   .fd_count = 1 + body.has_file,
					   .fds = { shared_fd, vb_hub_subnet.file_fd } });
}

static void detach(struct vb_hub_member *member)
{
	struct host *host = host_of(member);

	if (!host)
		return;
	count_flows(host);
	if (host->is_manager)
		vb_subnet_set_manager(host->port, false);
	forget_questions(host);
	vb_hash_free_all(&host->flows, offsetof(struct flow, by_dlid));
	vb_hub_slot_leave(&host->shared->slot);
	munmap(host->shared, sizeof(*host->shared));
	vb_list_remove(&host->link);
	vb_free(host);
	member->state[VB_SERVICE_SUBNET] = NULL;
	vb_hub_subnet_release();
}

static int attach(struct vb_hub_member *member, const struct vb_message *message)
{
	const struct vb_topology_port *topo = acquire(member, message);

	if (!topo)
		return -EINVAL;
	struct host *host = vb_alloc(sizeof(*host));
	int shared_fd = host ? share_memory(host) : -ENOMEM;

	if (shared_fd < 0) {
		vb_free(host);
		vb_hub_subnet_release();
		return shared_fd;
	}
	detach(member);
	member->state[VB_SERVICE_SUBNET] = host;
	host->member = member;
	host->node = topo->node;
	host->port = vb_subnet_port(vb_hub_subnet.subnet, topo);
	vb_subnet_port_status(host->port, &host->told);
	vb_list_append(&service.hosts, &host->link);
	/* Its ID may have been that of a member on another port. */
	for (struct vb_hash_node *node = vb_hash_find(&service.questions_by_peer, member->id); node;
	     node = vb_hash_find_next(node))
		reconsider(vb_container_of(node, struct question, by_peer));
	send_port_info(host, message->body, shared_fd);
	vb_close(&shared_fd);
	return 0;
}

static int move_cable(const struct vb_subnet_cable *cable, struct vb_topology_error *error)
{
	if (!vb_hub_subnet.subnet)
		return vb_topology_fail(
			error, 0,
			"no InfiniBand subnet runs on this fabric; one lasts while a "
			"program runs with --device ib and the same --fabric, and a topology on a "
			"named fabric for %d s more",
			VB_SUBNET_KEEP_SECONDS);
	const struct vb_topology_node *node =
		vb_topology_find_node(&vb_hub_subnet.topology, cable->node, error);

	if (!node)
		return -EINVAL;
	if (cable->port < 1 || cable->port > node->port_count)
		return vb_topology_fail(error, 0, "\"%s\" has no port %u: its ports are 1 to %u",
					node->description, cable->port, node->port_count);
	if (vb_subnet_set_cable(vb_subnet_port(vb_hub_subnet.subnet, &node->ports[cable->port]),
				cable->plugged))
		return vb_topology_fail(error, 0, "port %u of \"%s\" has no cable in the topology",
					cable->port, node->description);
	return 0;
}

static int cable(struct vb_hub_member *member, const struct vb_message *message)
{
	const struct vb_subnet_cable *body = vb_message_body(message, sizeof(*body));
	struct vb_topology_error error = { 0 };

	if (!body || body->node[VB_SUBNET_NAME_SIZE - 1])
		return -EINVAL;
	vb_hub_subnet_reap();
	if (move_cable(body, &error))
		return refuse(member, &error);
	vb_hub_subnet_recabled();
	service.rest_until = 0;
	tell_of_changes(NULL); /* before the command returns */
	return 0;
}

static struct question *add_question(struct host *host, const struct vb_subnet_reach *destination)
{
	struct question *question = host->questions.count < VB_SUBNET_MAX_DESTINATIONS
					    ? vb_alloc(sizeof(*question))
					    : NULL;

	if (!question)
		return NULL;
	question->host = host;
	question->destination = *destination;
	vb_hash_insert(&host->questions, &question->by_destination,
		       vb_subnet_reach_key(destination));
	vb_hash_insert(&service.questions_by_peer, &question->by_peer, destination->member);
	return question;
}

static int reach(struct host *host, const struct vb_subnet_reach *body)
{
	if (!host || !body)
		return -EINVAL;
	if (!vb_hash_find(&host->flows, body->dlid)) {
		struct flow *flow = vb_alloc(sizeof(*flow));

		if (!flow)
			return -ENOMEM;
		vb_hash_insert(&host->flows, &flow->by_dlid, body->dlid);
	}

	struct vb_hash_node *known = vb_hash_find(&host->questions, vb_subnet_reach_key(body));
	struct question *question = known ? vb_container_of(known, struct question, by_destination)
					  : add_question(host, body);

	if (!question)
		return -ENOMEM;
	question->answer = judge(host, body);
	return question->answer;
}

static struct host *manager_beside(const struct host *host)
{
	vb_list_for_each(other, &service.hosts, struct host, link)
		if (other->is_manager && other->port == host->port)
			return other;
	return NULL;
}

static int set_manager(struct host *host, const uint8_t *running)
{
	if (!host || !running)
		return -EINVAL;
	if (host->is_manager == !!*running)
		return 0;
	const struct host *rival = manager_beside(host);

	if (rival)
		vb_hub_catch_up_with(rival->member);

	int err = vb_subnet_set_manager(host->port, *running);

	if (err)
		return err;
	host->is_manager = *running;
	vb_hub_subnet.had_manager = true;
	return 0;
}

static int receive(struct vb_hub_member *member, struct vb_message *message)
{
	switch (message->type) {
	case VB_SUBNET_HOLD:
		return hold(member, message);
	case VB_SUBNET_ATTACH:
		return attach(member, message);
	case VB_SUBNET_CABLE:
		return cable(member, message);
	case VB_SUBNET_REACH:
		return reach(host_of(member),
			     vb_message_body(message, sizeof(struct vb_subnet_reach)));
	case VB_SUBNET_FORGET:
		return forget_questions(host_of(member));
	case VB_SUBNET_MANAGER:
		return set_manager(host_of(member), vb_message_body(message, 1));
	default:
		return -EINVAL;
	}
}

static bool multicast_reaches(struct vb_hub_member *from, struct vb_hub_member *to, uint16_t mlid,
			      uint16_t pkey)
{
	if (!host_of(from) || !host_of(to))
		return !host_of(from) && !host_of(to); /* RoCE is not our business */
	return vb_subnet_multicast_reaches(host_of(from)->port, mlid, pkey, host_of(to)->port);
}

static bool busy(void)
{
	return vb_hub_subnet.subnet != NULL;
}

const struct vb_hub_service vb_hub_subnet_service = {
	.receive = receive,
	.left = detach,
	.multicast_reaches = multicast_reaches,
	.busy = busy,
	.stop = vb_hub_subnet_stop,
};

uint64_t vb_hub_subnet_port_guid(const struct vb_hub_member *member)
{
	return host_of(member) ? host_of(member)->told.guid : 0;
}

bool vb_hub_subnet_port_gid(const struct vb_hub_member *member, uint8_t gid[16])
{
	const struct host *host = host_of(member);

	if (!host)
		return false;
	vb_put_be64(gid, host->told.gid_prefix);
	vb_put_be64(gid + 8, host->told.guid);
	return true;
}

void vb_hub_subnet_send_from(uint64_t port_guid, uint32_t qpn, const struct vb_mad_addr *to,
			     const uint8_t mad[VB_MAD_LEN])
{
	struct vb_subnet *subnet = vb_hub_subnet.subnet;
	struct vb_subnet_port *port = subnet ? vb_subnet_find_guid(subnet, port_guid) : NULL;

	if (port)
		vb_subnet_send(port, qpn, to, mad);
}
