/* A shared-memory link's life: its memory, its bell, and its end. */
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/descriptor.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/sys.h"
#include "link/mapping.h"
#include "link/shm_private.h"

/* A process with few peers gives each a ring that suits the caches; one with many saves memory. */
#define LINKS_WITH_WHOLE_RINGS 16

size_t vb_shm_span(const struct vb_shm *shm)
{
	const unsigned int *links = shm->owner->link_count;

	return !links || *links <= LINKS_WITH_WHOLE_RINGS ? VB_SHM_RING_SIZE : VB_SHM_RING_SIZE / 2;
}

int vb_shm_create_memory(void)
{
	return vb_mapping_create("verbatim-link", sizeof(struct vb_shm_memory));
}

/* Each ring of the bell carries the ringer's credentials, which direct copies rely on. */
int vb_shm_create_sockets(int sockets[2])
{
	int err = (int)vb_sys(SYS_socketpair, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK,
			      0, sockets);

	for (int i = 0; !err && i < 2; i++)
		vb_set_socket_option(sockets[i], SOL_SOCKET, SO_PASSCRED, 1);
	return err;
}

void vb_shm_ring_bell(const struct vb_shm *shm)
{
	vb_sys(SYS_sendto, shm->loop_bell >= 0 ? shm->loop_bell : shm->watch.fd, "", 1,
	       MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);
}

void vb_shm_break(struct vb_shm *shm)
{
	if (!shm->dead)
		vb_warn("dropping a shared-memory link that has been overwritten");
	shm->dead = true;
	shm->broken = true;
	vb_sys(SYS_shutdown, shm->watch.fd, SHUT_RDWR);
}

bool vb_socket_hung_up(int socket)
{
	struct pollfd entry = { .fd = socket };

	return vb_sys(SYS_ppoll, &entry, 1, &(struct timespec){ 0 }, NULL, 0) > 0;
}

bool vb_shm_hung_up(const struct vb_shm *shm)
{
	return vb_socket_hung_up(shm->watch.fd);
}

/* The kernel gives the PID as our namespace sees it, or 0; the peer's own word would not do. */
static void learn_identity(struct vb_shm *shm, struct msghdr *message)
{
	struct cmsghdr *part = CMSG_FIRSTHDR(message);
	struct ucred peer;

	if (!part || part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_CREDENTIALS)
		return;
	memcpy(&peer, CMSG_DATA(part), sizeof(peer));
	if (peer.pid > 0 && peer.uid == geteuid())
		shm->direct.pid = peer.pid;
	else
		shm->direct.denied = true;
}

static void escalated(struct vb_work *work)
{
	struct vb_shm *shm = vb_container_of(work, struct vb_shm, escalation);

	if (!shm->hung_up) {
		vb_shm_poll(shm);
		return;
	}
	vb_shm_drain(shm);
	shm->dead = true;
	shm->owner->gone(shm->owner);
}

static bool bell_rung(struct vb_watch *watch, uint32_t events)
{
	struct vb_shm *shm = vb_container_of(watch, struct vb_shm, watch);
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(struct ucred))];
	} control = { .bytes = { 0 } };
	char rings[256];
	struct msghdr message = { .msg_iov = &(struct iovec){ rings, sizeof(rings) },
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };
	long len = vb_sys(SYS_recvmsg, watch->fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

	if (len > 0 && !shm->direct.pid && !shm->direct.denied)
		learn_identity(shm, &message);
	vb_source_wake(&shm->source);
	if (len > 0 || len == -EAGAIN)
		return len > 0;
	shm->direct.denied = shm->hung_up = true;
	vb_work_escalate(&shm->escalation);
	return true;
}

static int map(struct vb_shm *shm, int fd)
{
	long memory = vb_mapping_open(fd, sizeof(*shm->memory));

	if (memory < 0)
		return (int)memory;
	shm->memory = (struct vb_shm_memory *)memory;
	return 0;
}

/* With a `twin`, it uses that one's mapping. */
static int open_end(struct vb_shm **opened, int memory, struct vb_shm *twin, int socket,
		    unsigned int side, struct vb_shm_owner *owner)
{
	struct vb_loop *loop = vb_loop_or_control(owner->loop);
	struct vb_shm *shm = vb_alloc(sizeof(*shm));

	if (!shm)
		return -ENOMEM;
	shm->owner = owner;
	shm->loop_bell = -1;
	shm->generation = vb_fork_generation;
	shm->watch = (struct vb_watch){ .ready = bell_rung, .loop = loop };
	shm->escalation.run = escalated;
	vb_link_init(&shm->link, &vb_shm_ops);
	shm->link.loop = loop;
	vb_claim(loop);
	if (twin) {
		shm->twin = twin;
		shm->memory = twin->memory;
		twin->twin = shm;
	}
	int err = twin ? 0 : map(shm, memory);
	if (!err)
		err = vb_watch_add(&shm->watch, socket, EPOLLIN, VB_WATCH_CONTROL);
	if (err) {
		vb_shm_close(shm);
		return err;
	}
	shm->own = &shm->memory->halves[side != 0];
	shm->peer = &shm->memory->halves[side == 0];
	shm->tx.word = vb_shm_word(shm->own, 0);
	shm->link.payload_size = VB_SHM_PAYLOAD;
	shm->link.receipts = &shm->own->receipts;
	shm->tx.copier.ring_size = VB_SHM_RING_SIZE;
	shm->link.copier = &shm->tx.copier;
	vb_shm_start_receiving(shm);
	*opened = shm;
	return 0;
}

int vb_shm_open(struct vb_shm **shm, int memory, int socket, unsigned int side,
		struct vb_shm_owner *owner)
{
	return open_end(shm, memory, NULL, socket, side, owner);
}

int vb_shm_open_pair(struct vb_shm *ends[2], struct vb_shm_owner *const owners[2])
{
	int sockets[2] = { -1, -1 };
	int err = vb_shm_create_sockets(sockets);

	ends[0] = ends[1] = NULL;
	for (unsigned int side = 0; !err && side < 2; side++) {
		err = open_end(&ends[side], -1, ends[0], sockets[side], side, owners[side]);
		if (!err) {
			sockets[side] = -1;
			ends[side]->direct.denied = true;
		}
	}
	vb_close(&sockets[0]);
	vb_close(&sockets[1]);
	if (err && ends[0])
		vb_shm_close(ends[0]);
	return err;
}

int vb_shm_open_loop(struct vb_shm **shm, struct vb_shm_owner *owner)
{
	int sockets[2] = { -1, -1 };
	int err = vb_shm_create_sockets(sockets);

	if (!err)
		err = vb_shm_open(shm, -1, sockets[0], 0, owner);
	if (err) {
		vb_close(&sockets[0]);
		vb_close(&sockets[1]);
		return err;
	}
	(*shm)->peer = (*shm)->own;
	(*shm)->loop_bell = sockets[1];
	vb_fd_hold(&(*shm)->loop_bell);
	(*shm)->direct.denied = true; /* whoever polls for the completion also serves the target */
	return 0;
}

void vb_shm_close(struct vb_shm *shm)
{
	vb_claim(shm->link.loop);
	vb_exporter_remove(&shm->direct.exporter);
	vb_work_cancel(&shm->escalation);
	vb_source_remove(&shm->source);
	vb_work_cancel(&shm->recheck);
	vb_watch_close(&shm->watch);
	vb_close(&shm->loop_bell);
	if (shm->twin)
		shm->twin->twin = NULL;
	else if (shm->memory && shm->generation == vb_fork_generation)
		vb_mapping_close(shm->memory, sizeof(*shm->memory));
	vb_free(shm);
}

struct vb_link *vb_shm_link(struct vb_shm *shm)
{
	return &shm->link;
}
