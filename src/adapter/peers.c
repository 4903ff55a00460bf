/* The links to the fabric's processes, made when first needed and dropped when a process dies. */
#include <string.h>

#include "adapter/parts.h"
#include "adapter/shm_peer.h"
#include "base/alloc.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/settings.h"
#include "base/timer.h"

#define RETRY_PAUSE (20 * VB_MILLISECOND)

struct peer {
	struct vb_peers *peers;
	struct vb_list node;
	uint32_t id;
	/* Either shared memory, */
	struct vb_shm_peer shm;
	/* or a UDP port. */
	struct vb_udp_peer *wire;
	struct vb_udp_peer_owner wire_owner;
};

struct vb_peers {
	struct vb_adapter *adapter;
	struct vb_fabric_service service;
	struct vb_timer retry;
	bool packets_only;
	struct vb_work expiry;
	struct vb_list all; /* also those that have been replaced, until they hang up */
	struct peer *by_id[VB_RANGE_LAST + 1];
	/*
	 * Why there is no link to a member, or 0 if the hub is to be asked. -EINPROGRESS lasts
	 * until it answers, -EHOSTUNREACH until it tells of a newcomer, -EAGAIN until the retry,
	 * and any other error until the QPs that waited have seen it.
	 */
	int16_t outcome[VB_RANGE_LAST + 1];
	int16_t refusal[VB_RANGE_LAST + 1]; /* why we could not accept its last introduction */
};

struct request {
	struct vb_hub_call call;
	struct vb_peers *peers;
	struct vb_introduction wish;
};

static void peer_free(struct peer *peer)
{
	if (peer->peers->by_id[peer->id] == peer)
		peer->peers->by_id[peer->id] = NULL;
	vb_list_remove(&peer->node);
	vb_shm_peer_close(&peer->shm);
	if (peer->wire)
		vb_udp_peer_close(peer->wire);
	vb_free(peer);
}

static struct vb_link *link_of(const struct peer *peer)
{
	return peer->wire ? vb_udp_peer_link(peer->wire) : vb_shm_link(peer->shm.first);
}

static void peer_lost(struct peer *peer)
{
	struct vb_peers *peers = peer->peers;

	if (peers->by_id[peer->id] == peer)
		peers->by_id[peer->id] = NULL;
	if (peer->wire)
		vb_ib_link_lost(&peers->adapter->port, link_of(peer));
	else
		vb_shm_peer_lose(&peer->shm);
	peer_free(peer);
}

static const struct vb_introduction *introduction_in(const struct vb_message *message)
{
	const struct vb_introduction *introduction =
		vb_message_body(message, sizeof(*introduction));

	return message->service == VB_SERVICE_CORE && message->type == VB_CORE_PEER &&
			       introduction && introduction->id <= VB_RANGE_LAST
		       ? introduction
		       : NULL;
}

static bool is_for_shards(const struct vb_introduction *introduction)
{
	return introduction->own_shard || introduction->peer_shard;
}

/* If it cannot be had, the peer sees it hang up, and both do without. */
static void add_shard_link(void *to_peer, struct vb_message *message)
{
	const struct vb_introduction *introduction = introduction_in(message);
	struct peer *peer = to_peer;

	if (introduction && is_for_shards(introduction) && peer && peer->id == introduction->id &&
	    !peer->wire && message->fd_count == 2)
		vb_shm_peer_accept(&peer->shm, introduction, message);
}

/* Its last packets may be on a link of which we have yet to read the hub's word. */
static void shm_gone(struct vb_shm_peer *shm)
{
	struct peer *peer = vb_container_of(shm, struct peer, shm);

	vb_member_preview(&shm->adapter->member, add_shard_link, peer);
	vb_shm_peer_drain(shm); /* while a QP that is between links can still find the peer */
	peer_lost(peer);
}

static void wire_gone(struct vb_udp_peer_owner *owner)
{
	peer_lost(vb_container_of(owner, struct peer, wire_owner));
}

bool vb_adapter_allows_direct_copies(const struct vb_adapter *adapter)
{
	return !adapter->peers->packets_only && vb_setting_on(VB_SET_DIRECT_COPY);
}

static struct peer *peer_new(struct vb_peers *peers, uint32_t id)
{
	struct peer *peer = vb_alloc(sizeof(*peer));

	if (!peer)
		return NULL;
	peer->peers = peers;
	peer->id = id;
	peer->shm = (struct vb_shm_peer){ peers->adapter, id, shm_gone };
	peer->wire_owner = (struct vb_udp_peer_owner){
		.gone = wire_gone, .waits_for_stopped = vb_setting_on(VB_SET_WAIT_FOR_STOPPED)
	};
	vb_list_append(&peers->all, &peer->node);
	return peer;
}

/* Passes on `err`, the outcome of connecting the peer. */
static int peer_settle(struct peer *peer, int err)
{
	if (err)
		peer_free(peer);
	else
		peer->peers->by_id[peer->id] = peer;
	return err;
}

static int accept_introduction(struct vb_peers *peers, const struct vb_introduction *introduction,
			       struct vb_message *message)
{
	int err;

	if (message->fd_count != 2)
		return -EMFILE;
	if (introduction->wire_port && !peers->adapter->wire)
		return -ENETUNREACH;
	struct peer *peer = peer_new(peers, introduction->id);
	if (!peer)
		return -ENOMEM;
	if (introduction->wire_port) {
		err = vb_udp_peer_open(&peer->wire, peers->adapter->wire, introduction->wire_port,
				       message->fds[VB_PEER_MEMORY], message->fds[VB_PEER_SOCKET],
				       &peer->wire_owner);
		if (!err)
			vb_message_take_fd(message, VB_PEER_SOCKET);
	} else {
		err = vb_shm_peer_accept(&peer->shm, introduction, message);
		if (!err && peers->adapter->wire)
			vb_warn("a peer runs without --wire, so traffic with it uses shared "
				"memory");
	}
	return peer_settle(peer, err);
}

static bool is_alive(const struct peer *peer)
{
	return peer &&
	       !(peer->wire ? vb_udp_peer_hung_up(peer->wire) : vb_shm_hung_up(peer->shm.first));
}

/* Passes on `err`, and tells the user. */
static int report(int err)
{
	if (err)
		vb_warn("cannot link to another process: %s",
			err == -EFBIG ? "the limit on file size (ulimit -f) must be 1 MiB or more"
				      : strerror(-err));
	return err;
}

static void forget_outcomes(struct vb_peers *peers, int outcome)
{
	for (uint32_t id = 0; id <= VB_RANGE_LAST; id++)
		if (peers->outcome[id] == outcome)
			peers->outcome[id] = 0;
}

static void receive(struct vb_fabric_service *service, struct vb_message *message)
{
	struct vb_peers *peers = vb_container_of(service, struct vb_peers, service);
	const struct vb_introduction *introduction = introduction_in(message);

	if (message->type == VB_CORE_NEWCOMER)
		forget_outcomes(peers, -EHOSTUNREACH);
	if (!introduction)
		return;
	if (is_for_shards(introduction))
		add_shard_link(peers->by_id[introduction->id], message);
	else if (!is_alive(peers->by_id[introduction->id]))
		peers->refusal[introduction->id] =
			(int16_t)report(accept_introduction(peers, introduction, message));
	vb_adapter_resume(peers->adapter);
}

static int meet_self(struct vb_peers *peers)
{
	struct peer *peer = peer_new(peers, peers->adapter->id);
	struct vb_udp *wire = peers->adapter->wire;

	if (!peer)
		return -ENOMEM;
	return peer_settle(peer, wire ? vb_udp_peer_open_loop(&peer->wire, wire, &peer->wire_owner)
				      : vb_shm_peer_open_self(&peer->shm));
}

static struct vb_message request_for(const struct vb_introduction *wish)
{
	return (struct vb_message){ .service = VB_SERVICE_CORE,
				    .type = VB_CORE_INTRODUCE,
				    .body = wish,
				    .len = sizeof(*wish) };
}

/* `status` is that of the hub's reply, which follows the introduction. */
static int outcome_of(const struct vb_peers *peers, uint32_t id, int status)
{
	if (vb_is_shortage(status))
		return report(status);
	if (status < 0 || peers->by_id[id])
		return VB_MIN(status, 0);
	return peers->refusal[id] ? peers->refusal[id] : -ECONNRESET;
}

static void hub_answered(struct vb_hub_call *call, struct vb_message *reply)
{
	struct request *request = vb_container_of(call, struct request, call);
	struct vb_peers *peers = request->peers;
	int outcome = outcome_of(peers, request->wish.id, reply->status);

	peers->outcome[request->wish.id] = (int16_t)outcome;
	if (outcome != -EAGAIN)
		vb_adapter_resume(peers->adapter);
	else if (!vb_timer_armed(&peers->retry))
		vb_timer_after(&peers->retry, RETRY_PAUSE);
	vb_free(request);
}

static int ask_hub(struct vb_peers *peers, uint32_t id)
{
	struct request *request = vb_alloc(sizeof(*request));

	if (!request)
		return -ENOMEM;
	*request = (struct request){ .call = { .request = request_for(&request->wish),
					       .done = hub_answered },
				     .peers = peers,
				     .wish.id = id };
	int err = vb_member_ask(&peers->adapter->member, &request->call);

	if (err) {
		vb_free(request);
		return err;
	}
	peers->outcome[id] = -EINPROGRESS;
	return -EINPROGRESS;
}

/* What is known without asking: 0 if there is a link, -ENOENT if nothing, or else the outcome. */
static int look_up(struct vb_peers *peers, uint32_t id)
{
	if (id < VB_RANGE_FIRST || id > VB_RANGE_LAST)
		return -EHOSTUNREACH;
	if (peers->by_id[id])
		return 0;
	if (id == peers->adapter->id)
		return meet_self(peers);
	/* The program may have heard of a newcomer before we have. */
	vb_member_read_ahead(&peers->adapter->member);
	if (peers->by_id[id])
		return 0;
	if (peers->outcome[id] == -EAGAIN)
		return -EINPROGRESS;
	return peers->outcome[id] ? peers->outcome[id] : -ENOENT;
}

static int find_peer(struct vb_peers *peers, uint32_t id, struct peer **peer)
{
	int err = look_up(peers, id);

	if (!err)
		*peer = peers->by_id[id];
	return err == -ENOENT ? ask_hub(peers, id) : err;
}

int vb_peers_link(struct vb_peers *peers, uint32_t id, struct vb_link **link)
{
	struct peer *peer = NULL;
	int err = find_peer(peers, id, &peer);

	if (peer)
		*link = link_of(peer);
	return err;
}

int vb_peers_shard_link(struct vb_ib_port *port, struct vb_shard *shard, uint32_t dest_qpn,
			struct vb_link **link)
{
	struct peer *peer = vb_adapter_of_port(port)->peers->by_id[vb_range_of(dest_qpn)];

	/* A link to an earlier member with that ID is about to be lost. */
	if (!peer || link_of(peer) != (*link)->first)
		return -EINPROGRESS;
	return vb_shm_peer_find(&peer->shm, shard, dest_qpn, link);
}

int vb_peers_await(struct vb_peers *peers, uint32_t id, bool *waited)
{
	const struct vb_introduction wish = { id };
	const struct vb_message request = request_for(&wish);
	int err = look_up(peers, id);

	if (err != -ENOENT && err != -EINPROGRESS)
		return err;
	*waited = true;
	return outcome_of(peers, id, vb_member_call(&peers->adapter->member, &request, NULL));
}

static void expire_failures(struct vb_work *work)
{
	struct vb_peers *peers = vb_container_of(work, struct vb_peers, expiry);

	for (uint32_t id = 0; id <= VB_RANGE_LAST; id++) {
		int outcome = peers->outcome[id];

		if (outcome != -EINPROGRESS && outcome != -EHOSTUNREACH && outcome != -EAGAIN)
			peers->outcome[id] = 0;
	}
}

void vb_peers_expire_failures(struct vb_peers *peers)
{
	vb_work_cancel(&peers->expiry);
	vb_work_defer(&peers->expiry);
}

static void retry(struct vb_timer *timer)
{
	struct vb_peers *peers = vb_container_of(timer, struct vb_peers, retry);

	forget_outcomes(peers, -EAGAIN);
	vb_adapter_resume(peers->adapter);
}

int vb_adapter_send_note(struct vb_adapter *adapter, uint32_t to, const void *note, size_t len)
{
	struct peer *peer = NULL;
	int err = !adapter->is_open || adapter->id > VB_RANGE_LAST
			  ? -EHOSTUNREACH
			  : find_peer(adapter->peers, to, &peer);

	if (!peer)
		return err;
	return peer->wire ? -EOPNOTSUPP : vb_shm_send_note(peer->shm.first, note, len);
}

void vb_adapter_catch_up(struct vb_adapter *adapter)
{
	adapter = vb_adapter_head(adapter);
	if (adapter->ops->drain)
		adapter->ops->drain(adapter);
	if (adapter->wire)
		vb_udp_drain(adapter->wire);
	vb_list_for_each(peer, &adapter->peers->all, struct peer, node) {
		if (peer->wire)
			vb_udp_peer_read_receipts(peer->wire);
		else
			vb_shm_peer_drain(&peer->shm);
	}
}

void vb_adapter_count_copies(struct vb_adapter *adapter)
{
	vb_list_for_each(peer, &adapter->peers->all, struct peer, node)
		vb_shm_peer_count_copies(&peer->shm);
}

void vb_adapter_use_packets_only(struct vb_adapter *adapter, bool packets_only)
{
	adapter->peers->packets_only = packets_only;
	vb_list_for_each(peer, &adapter->peers->all, struct peer, node)
		vb_shm_peer_allow_direct_copies(&peer->shm,
						vb_adapter_allows_direct_copies(adapter));
	vb_grants_withdraw_all(adapter);
}

void vb_peers_forget(struct vb_peers *peers)
{
	vb_list_for_each_safe(peer, &peers->all, struct peer, node)
		peer_free(peer);
	memset(peers->outcome, 0, sizeof(peers->outcome));
	vb_timer_cancel(&peers->retry);
	vb_work_cancel(&peers->expiry);
}

static void rejoined(struct vb_fabric_service *service)
{
	struct vb_peers *peers = vb_container_of(service, struct vb_peers, service);

	forget_outcomes(peers, -EHOSTUNREACH);
	if (peers->adapter->wire)
		report(vb_wire_announce_again(peers->adapter));
}

int vb_peers_create(struct vb_adapter *adapter)
{
	struct vb_peers *peers = vb_alloc(sizeof(*peers));

	if (!peers)
		return -ENOMEM;
	peers->adapter = adapter;
	peers->retry.expired = retry;
	peers->expiry.run = expire_failures;
	peers->service = (struct vb_fabric_service){
		.id = VB_SERVICE_CORE, .receive = receive, .rejoined = rejoined, .urgent = true
	};
	vb_list_init(&peers->all);
	for (size_t i = 0; i < VB_COUNT(adapter->shard_links); i++)
		vb_list_init(&adapter->shard_links[i].granting);
	vb_member_add_service(&adapter->member, &peers->service);
	adapter->peers = peers;
	return 0;
}

void vb_peers_destroy(struct vb_peers *peers)
{
	vb_peers_forget(peers);
	vb_member_remove_service(&peers->service);
	vb_free(peers);
}
