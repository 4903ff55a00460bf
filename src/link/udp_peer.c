/*
 * The link to another process's loopback socket. Beside it runs a socket pair, which hangs up when
 * that process dies, and carries pings. A ping is answered once all that was in the socket before
 * it has been read and acted on. So it wakes a sender that waits for room, and it tells a lost
 * packet from a peer that has not run.
 */
#include "base/alloc.h"
#include "base/descriptor.h"
#include "base/sys.h"
#include "link/mapping.h"
#include "link/shm.h"
#include "link/udp_private.h"

enum {
	PING = '?',
	PONG = '!',
	PONG_BLOCKED = '.', /* but responses to the asker are waiting for room in its socket */
	ROOM_FOR_ACKS_FRACTION = 8,
};

/* A program that polls sees room without asking, unless other senders keep taking it. */
#define POLLING_BEFORE_PING (10 * VB_MILLISECOND)

static void tell(const struct vb_udp_peer *peer, char word)
{
	vb_sys(SYS_sendto, peer->loop_socket >= 0 ? peer->loop_socket : peer->watch.fd, &word, 1,
	       MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);
}

static void ping(struct vb_udp_peer *peer)
{
	if (peer->awaits_pong)
		return;
	peer->awaits_pong = true;
	peer->pings++;
	tell(peer, PING);
}

static void pong(struct vb_work *work)
{
	struct vb_udp_peer *peer = vb_container_of(work, struct vb_udp_peer, pong);

	tell(peer, peer->owes_responses ? PONG_BLOCKED : PONG);
}

/* Lazily, so as to follow the acknowledgements. */
void vb_udp_answer_pings(struct vb_udp *udp)
{
	vb_list_for_each_safe(peer, &udp->askers, struct vb_udp_peer, asker) {
		if (!vb_udp_flow_has_read(udp, peer->asked_at))
			return;
		vb_list_remove(&peer->asker);
		vb_work_defer_lazily(&peer->pong);
	}
}

static void take_ping(struct vb_udp_peer *peer)
{
	struct vb_udp *udp = peer->link.udp;

	if (vb_list_linked(&peer->asker))
		return;
	peer->asked_at = vb_udp_flow_end(udp);
	vb_list_append(&udp->askers, &peer->asker);
	vb_udp_answer_pings(udp);
}

static void resume(struct vb_udp_peer *peer)
{
	struct vb_link_sink *sink = peer->link.udp->sink;

	peer->owes_responses = false;
	vb_source_remove(&peer->room);
	vb_timer_cancel(&peer->ping_timer);
	sink->space(sink, &peer->link.link);
}

/* What the peer sent before its answer may still be in our own socket. */
static void settle(struct vb_udp_peer *peer)
{
	if (peer->settled != peer->answered &&
	    vb_udp_flow_has_read(peer->link.udp, peer->answered_at))
		peer->settled = peer->answered;
}

static void take_pong(struct vb_udp_peer *peer, bool complete)
{
	peer->awaits_pong = false;
	settle(peer);
	if (complete && peer->settled == peer->answered) {
		peer->answered = peer->pings;
		peer->answered_at = vb_udp_flow_end(peer->link.udp);
	}
	if (vb_list_linked(&peer->room.node))
		resume(peer);
}

static bool hear(struct vb_watch *watch, uint32_t events)
{
	struct vb_udp_peer *peer = vb_container_of(watch, struct vb_udp_peer, watch);
	char words[16];
	long len = vb_sys(SYS_recvfrom, watch->fd, words, sizeof(words), MSG_DONTWAIT, NULL, NULL);

	for (long i = 0; i < len; i++) {
		if (words[i] == PING)
			take_ping(peer);
		else
			take_pong(peer, words[i] == PONG);
	}
	if (len > 0 || len == -EAGAIN)
		return len > 0;
	vb_udp_peer_read_receipts(peer);
	peer->owner->gone(peer->owner);
	return true;
}

static bool poll_for_room(struct vb_source *source)
{
	struct vb_udp_peer *peer = vb_container_of(source, struct vb_udp_peer, room);

	if (!vb_udp_flow_has_room(peer))
		return false;
	resume(peer);
	return true;
}

static bool sleep_for_room(struct vb_source *source)
{
	ping(vb_container_of(source, struct vb_udp_peer, room));
	return true;
}

static void keep_ping(struct vb_source *source)
{
	/* It cannot be taken back. */
}

static void polled_in_vain(struct vb_timer *timer)
{
	ping(vb_container_of(timer, struct vb_udp_peer, ping_timer));
}

static struct vb_udp_peer *peer_of(struct vb_link *link)
{
	return vb_container_of(link, struct vb_udp_peer, link.link);
}

static uint8_t *reserve(struct vb_link *link, const struct vb_route *route, size_t len)
{
	struct vb_udp_peer *peer = peer_of(link);

	if (vb_udp_flow_claim(peer, route, len))
		return vb_udp_batch_reserve(&peer->link, &vb_udp_loopback_path, len);
	peer->owes_responses |= route->responding;
	if (!vb_list_linked(&peer->room.node)) {
		vb_source_add(&peer->room);
		vb_timer_after(&peer->ping_timer, POLLING_BEFORE_PING);
	}
	return NULL;
}

static void commit(struct vb_link *link, size_t len)
{
	if (vb_udp_batch_commit(peer_of(link)->link.udp, len))
		peer_of(link)->claimed = 0;
}

static void flush(struct vb_link *link)
{
	vb_udp_flow_unclaim(peer_of(link));
	vb_udp_send_batch(peer_of(link)->link.udp);
}

static bool peer_stalled(struct vb_link *link, uint64_t *mark)
{
	struct vb_udp_peer *peer = peer_of(link);

	if (!peer->owner->waits_for_stopped)
		return false;
	if (!*mark)
		*mark = peer->pings + 1;
	settle(peer);
	if (peer->answered < *mark)
		ping(peer);
	return peer->settled < *mark;
}

static const struct vb_link_ops peer_ops = {
	.reserve = reserve,
	.commit = commit,
	.flush = flush,
	.peer_stalled = peer_stalled,
};

static void set_up_link(struct vb_udp_peer *peer, uint16_t port)
{
	struct vb_link *link = &peer->link.link;

	peer->capacity = VB_MIN(atomic_load(&peer->shared->capacity), VB_UDP_LARGEST_WINDOW);
	peer->link.port = port;
	memcpy(peer->link.gid, vb_udp_loopback_path.dgid, VB_GID_LEN);
	vb_link_init(link, &peer_ops);
	link->window = VB_MAX(peer->capacity - peer->capacity / ROOM_FOR_ACKS_FRACTION, 1);
	link->loopback_port = port;
	link->receipts = &peer->link.udp->shared->receipts;
}

int vb_udp_peer_open(struct vb_udp_peer **opened, struct vb_udp *udp, uint16_t port, int memory,
		     int socket, struct vb_udp_peer_owner *owner)
{
	struct vb_udp_peer *peer = vb_alloc(sizeof(*peer));

	if (!peer)
		return -ENOMEM;
	peer->link.udp = udp;
	peer->owner = owner;
	peer->loop_socket = -1;
	peer->watch.ready = hear;
	peer->pong.run = pong;
	peer->ping_timer.expired = polled_in_vain;
	peer->room = (struct vb_source){ .poll = poll_for_room,
					 .arm = sleep_for_room,
					 .disarm = keep_ping };

	long address = vb_mapping_open(memory, sizeof(*peer->shared));
	int err = (int)VB_MIN(address, 0);

	if (!err) {
		peer->shared = (struct vb_udp_shared *)address;
		err = vb_watch_add(&peer->watch, socket, EPOLLIN, VB_WATCH_CONTROL);
	}
	if (err) {
		vb_udp_peer_close(peer);
		return err;
	}
	set_up_link(peer, port);
	*opened = peer;
	return 0;
}

int vb_udp_peer_open_loop(struct vb_udp_peer **peer, struct vb_udp *udp,
			  struct vb_udp_peer_owner *owner)
{
	int sockets[2] = { -1, -1 };
	int err = vb_shm_create_sockets(sockets);

	if (!err)
		err = vb_udp_peer_open(peer, udp, udp->port, udp->memory, sockets[0], owner);
	if (err) {
		vb_close(&sockets[0]);
		vb_close(&sockets[1]);
		return err;
	}
	(*peer)->loop_socket = sockets[1];
	vb_fd_hold(&(*peer)->loop_socket);
	return 0;
}

bool vb_udp_peer_hung_up(const struct vb_udp_peer *peer)
{
	return vb_socket_hung_up(peer->watch.fd);
}

void vb_udp_peer_close(struct vb_udp_peer *peer)
{
	vb_list_remove(&peer->asker);
	vb_work_cancel(&peer->pong);
	vb_source_remove(&peer->room);
	vb_timer_cancel(&peer->ping_timer);
	vb_watch_close(&peer->watch);
	vb_close(&peer->loop_socket);
	if (peer->shared && peer->link.udp->generation == vb_fork_generation)
		vb_mapping_close(peer->shared, sizeof(*peer->shared));
	vb_free(peer);
}

struct vb_link *vb_udp_peer_link(struct vb_udp_peer *peer)
{
	return &peer->link.link;
}

static bool drain(struct vb_link *link)
{
	vb_udp_drain(peer_of(link)->link.udp);
	return true;
}

void vb_udp_peer_read_receipts(struct vb_udp_peer *peer)
{
	vb_receipts_deliver(&peer->shared->receipts, &peer->link.link, peer->link.udp->sink, drain);
}
