#include "adapter/shm_peer.h"

#include "adapter/parts.h"
#include "base/alloc.h"
#include "base/descriptor.h"
#include "base/settings.h"

_Static_assert(VB_MAX_LOOPS <= UINT8_MAX + 1, "a shard's index takes one byte");

struct shard_link {
	struct vb_shm_peer *peer;
	struct vb_shard *shard;
	struct vb_hash_node by_shards;
	struct vb_shm *shm; /* NULL while the hub is being asked, and for good after a failure */
	struct vb_shm_owner owner;
	struct vb_link_sink sink;
	struct vb_list granting;
	struct vb_hub_call call;
	struct vb_introduction wish;
};

static uint64_t key_of(uint32_t own_shard, uint32_t peer_shard)
{
	return own_shard << 8 | peer_shard;
}

static struct shard_link *link_at(struct vb_hash_node *node)
{
	return node ? vb_container_of(node, struct shard_link, by_shards) : NULL;
}

static struct shard_link *link_after(const struct vb_shm_peer *peer, const struct shard_link *link)
{
	return link_at(vb_hash_next(&peer->links, link ? &link->by_shards : NULL));
}

static struct shard_link *link_of(struct vb_shm_owner *owner)
{
	return vb_container_of(owner, struct shard_link, owner);
}

static struct vb_shard_links *shard_links(const struct shard_link *link)
{
	return &link->peer->adapter->shard_links[link->shard->loop->index];
}

static void close_link(struct shard_link *link)
{
	vb_hub_call_cancel(&link->call);
	if (!link->shm)
		return;
	vb_shm_close(link->shm);
	link->shm = NULL;
	vb_list_remove(&link->granting);
	shard_links(link)->count--;
}

/* A peer that only broke its ring may still be copying. */
static void lose_link(struct shard_link *link)
{
	vb_claim(link->shard->loop);
	vb_shm_revoke(link->shm, NULL, 0);
	vb_ib_link_lost(&link->peer->adapter->port, vb_shm_link(link->shm));
}

static void link_gone(struct vb_shm_owner *owner)
{
	struct shard_link *link = link_of(owner);

	if (link->shm == link->peer->first) {
		link->peer->gone(link->peer);
		return;
	}
	lose_link(link);
	close_link(link);
}

static void link_note(struct vb_shm_owner *owner, const void *note, size_t len)
{
	struct vb_shm_peer *peer = link_of(owner)->peer;

	if (peer->adapter->note)
		peer->adapter->note(peer->adapter, peer->id, note, len);
}

static const struct vb_pin *link_grant(struct vb_shm_owner *owner, struct vb_shm_grant *grant)
{
	struct shard_link *link = link_of(owner);

	if (!vb_list_linked(&link->granting))
		vb_list_append(&shard_links(link)->granting, &link->granting);
	return vb_grant_complete(link->shard, link->peer->id, grant);
}

static void link_copied(struct vb_shm_owner *owner, const struct vb_shm_tally *tally)
{
	vb_grants_count(link_of(owner)->shard->counters, tally);
}

static void link_redirected(struct vb_shm_owner *owner, const struct vb_redirect *redirect)
{
	struct vb_shm_peer *peer = link_of(owner)->peer;

	if (vb_range_of(redirect->dest_qpn) != peer->id || redirect->shard >= VB_MAX_LOOPS)
		return;
	if (!peer->shard_of)
		peer->shard_of = vb_alloc(VB_RANGE_SIZE);
	if (!peer->shard_of)
		return;
	peer->shard_of[redirect->dest_qpn % VB_RANGE_SIZE] = (uint8_t)redirect->shard;
	vb_ib_redirected(&peer->adapter->port, redirect);
}

/* Finds or makes the record; NULL without memory, or without such a shard of ours. */
static struct shard_link *record_for(struct vb_shm_peer *peer, uint32_t own_shard,
				     uint32_t peer_shard)
{
	struct vb_shard *shard = vb_shard_at(&peer->adapter->port.device, own_shard);
	uint64_t key = key_of(own_shard, peer_shard);
	struct shard_link *link = link_at(vb_hash_find(&peer->links, key));

	if (link || !shard)
		return link;
	link = vb_alloc(sizeof(*link));
	if (!link)
		return NULL;
	link->peer = peer;
	link->shard = shard;
	vb_ib_sink_init(&link->sink, shard);
	link->owner = (struct vb_shm_owner){
		.sink = &link->sink,
		.loop = shard->loop,
		.link_count = &shard_links(link)->count,
		.gone = link_gone,
		.note = link_note,
		.grant = link_grant,
		.redirected = link_redirected,
		.copied = link_copied,
		.direct_copies = vb_adapter_allows_direct_copies(peer->adapter),
		.waits_for_stopped = vb_setting_on(VB_SET_WAIT_FOR_STOPPED),
	};
	vb_hash_insert(&peer->links, &link->by_shards, key);
	return link;
}

static void note_opened(struct shard_link *link)
{
	struct vb_shm_peer *peer = link->peer;

	peer->first = peer->first ? peer->first : link->shm;
	vb_shm_link(link->shm)->first = vb_shm_link(peer->first);
	shard_links(link)->count++;
}

int vb_shm_peer_accept(struct vb_shm_peer *peer, const struct vb_introduction *introduction,
		       struct vb_message *message)
{
	struct shard_link *link =
		record_for(peer, introduction->own_shard, introduction->peer_shard);
	int err;

	if (!link || link->shm)
		return link ? 0 : -ENOMEM;
	err = vb_shm_open(&link->shm, message->fds[VB_PEER_MEMORY], message->fds[VB_PEER_SOCKET],
			  introduction->side, &link->owner);
	if (err)
		return err;
	vb_message_take_fd(message, VB_PEER_SOCKET);
	note_opened(link);
	return 0;
}

static int open_within(struct shard_link *link, struct shard_link *far)
{
	struct vb_shm *ends[2] = { NULL };
	int err = -ENOMEM;

	if (link && far == link)
		err = vb_shm_open_loop(&ends[0], &link->owner);
	else if (link && far)
		err = vb_shm_open_pair(ends,
				       (struct vb_shm_owner *[]){ &link->owner, &far->owner });
	if (err)
		return err;
	link->shm = ends[0];
	note_opened(link);
	if (far != link) {
		far->shm = ends[1];
		note_opened(far);
	}
	return 0;
}

int vb_shm_peer_open_self(struct vb_shm_peer *peer)
{
	struct shard_link *link = record_for(peer, 0, 0);

	return open_within(link, link);
}

static void hub_answered(struct vb_hub_call *call, struct vb_message *reply)
{
	vb_adapter_resume(vb_container_of(call, struct shard_link, call)->peer->adapter);
}

static void ask_hub(struct shard_link *link, uint32_t peer_shard)
{
	link->wish = (struct vb_introduction){ .id = link->peer->id,
					       .own_shard = (uint8_t)link->shard->loop->index,
					       .peer_shard = (uint8_t)peer_shard };
	link->call = (struct vb_hub_call){ .request = { .service = VB_SERVICE_CORE,
							.type = VB_CORE_INTRODUCE,
							.body = &link->wish,
							.len = sizeof(link->wish) },
					   .done = hub_answered };
	(void)vb_member_ask(&link->peer->adapter->member, &link->call);
}

static bool is_self(const struct vb_shm_peer *peer)
{
	return peer->id == peer->adapter->id;
}

/* Each link is tried for once: its QPs can do without it. */
static int find(struct vb_shm_peer *peer, uint32_t own_shard, uint32_t peer_shard, bool may_make,
		struct vb_link **found)
{
	struct shard_link *link =
		link_at(vb_hash_find(&peer->links, key_of(own_shard, peer_shard)));

	if (!link && may_make && !vb_fds_are_scarce()) {
		link = record_for(peer, own_shard, peer_shard);
		if (link && is_self(peer))
			open_within(link, record_for(peer, peer_shard, own_shard));
		else if (link)
			ask_hub(link, peer_shard);
	}
	if (!link || !link->shm)
		return link && vb_hub_call_is_pending(&link->call) ? -EINPROGRESS : -ENOLINK;
	*found = vb_shm_link(link->shm);
	return 0;
}

static uint32_t shard_of(const struct vb_shm_peer *peer, uint32_t qpn)
{
	const struct vb_qp *own =
		is_self(peer) ? vb_qp_find(&peer->adapter->port.device, qpn) : NULL;

	if (own)
		return vb_qp_loop(own)->index;
	return peer->shard_of ? peer->shard_of[qpn % VB_RANGE_SIZE] : 0;
}

int vb_shm_peer_find(struct vb_shm_peer *peer, struct vb_shard *shard, uint32_t dest_qpn,
		     struct vb_link **link)
{
	uint32_t own_shard = shard->loop->index;
	int err = find(peer, own_shard, shard_of(peer, dest_qpn), true, link);
	int to_home = err ? find(peer, own_shard, 0, err != -EINPROGRESS, link) : 0;

	return to_home && err == -EINPROGRESS ? err : to_home;
}

void vb_shm_peer_drain(struct vb_shm_peer *peer)
{
	/* Delivering may add links, so the table is walked anew after that. */
	for (uint32_t count = 0; count != peer->links.count;) {
		count = peer->links.count;
		for (struct shard_link *link = NULL;
		     count == peer->links.count && (link = link_after(peer, link));)
			if (link->shm)
				vb_shm_drain(link->shm);
	}
}

void vb_shm_peer_count_copies(struct vb_shm_peer *peer)
{
	for (struct shard_link *link = NULL; (link = link_after(peer, link));) {
		vb_claim(link->shard->loop);
		if (link->shm)
			vb_shm_report_copies(link->shm);
	}
}

void vb_shm_peer_allow_direct_copies(struct vb_shm_peer *peer, bool allowed)
{
	for (struct shard_link *link = NULL; (link = link_after(peer, link));) {
		vb_claim(link->shard->loop);
		link->owner.direct_copies = allowed;
	}
}

void vb_shm_peer_lose(struct vb_shm_peer *peer)
{
	vb_shm_peer_drain(peer);
	for (struct shard_link *link = NULL; (link = link_after(peer, link));)
		if (link->shm)
			lose_link(link);
}

void vb_shm_peer_close(struct vb_shm_peer *peer)
{
	for (struct shard_link *link = NULL; (link = link_after(peer, link));)
		close_link(link);
	vb_hash_free_all(&peer->links, offsetof(struct shard_link, by_shards));
	vb_free(peer->shard_of);
}

void vb_shm_links_revoke(struct vb_adapter *adapter, uint32_t shard,
			 bool (*applies)(const struct vb_shm_grant *, uint32_t), uint32_t argument)
{
	vb_list_for_each(link, &adapter->shard_links[shard].granting, struct shard_link, granting)
		vb_shm_revoke(link->shm, applies, argument);
}
