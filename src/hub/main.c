/* The hub's life: it is handed the hub lock, lets processes in, and exits when nobody needs it. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/lock.h"
#include "base/timer.h"
#include "hub/internal.h"

#define LINGER (100 * VB_MILLISECOND)
#define ACCEPT_PAUSE (50 * VB_MILLISECOND)
/* For introducing the members that it has, and for telling a newcomer that it is full. */
#define SPARE_DESCRIPTORS 8

static bool accept_client(struct vb_watch *watch, uint32_t events);
static bool accept_from_join_socket(struct vb_watch *watch, uint32_t events);
static void resume_accepting(struct vb_timer *timer);
static void leave_if_idle(struct vb_timer *timer);

static struct {
	struct vb_rendezvous rendezvous;
	int lock;
	struct vb_watch listener, join_socket;
	int join_socket_for_members;
	int client_count;
	struct vb_timer accept_timer, idle_timer;
} hub = { .listener.ready = accept_client,
	  .join_socket.ready = accept_from_join_socket,
	  .accept_timer.expired = resume_accepting,
	  .idle_timer.expired = leave_if_idle };

bool vb_hub_is_claimed(uint32_t id)
{
	return vb_hub_find(id) || vb_rendezvous_is_claimed(&hub.rendezvous, hub.lock, id);
}

bool vb_hub_in_folder(void)
{
	return hub.rendezvous.is_folder;
}

bool vb_hub_accepts_proof(int fd)
{
	return !hub.rendezvous.is_folder || vb_rendezvous_is_opened_by(hub.lock, fd);
}

int vb_hub_join_socket(void)
{
	return hub.join_socket_for_members;
}

bool vb_hub_is_busy(void)
{
	for (int i = 0; i < VB_SERVICE_COUNT; i++)
		if (vb_hub_services[i]->busy && vb_hub_services[i]->busy())
			return true;
	return false;
}

void vb_hub_count_client(int change)
{
	hub.client_count += change;
	if (hub.client_count)
		vb_timer_cancel(&hub.idle_timer);
	else
		vb_timer_after(&hub.idle_timer, LINGER);
}

/* A process that connects from here on is reset, and starts the next hub. */
static void leave_if_idle(struct vb_timer *timer)
{
	if (vb_hub_is_busy()) {
		vb_timer_after(timer, LINGER);
		return;
	}
	vb_rendezvous_vacate(&hub.rendezvous);
	vb_watch_close(&hub.listener);
	vb_watch_close(&hub.join_socket);
	for (int i = 0; i < VB_SERVICE_COUNT; i++)
		if (vb_hub_services[i]->stop)
			vb_hub_services[i]->stop();
	vb_loop_quit();
}

/* Descriptors are given out lowest first, so the number of a new one tells how many are left. */
static void admit_if_room(int fd)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) || (rlim_t)fd + SPARE_DESCRIPTORS < files.rlim_cur) {
		vb_hub_admit(fd);
		return;
	}
	vb_message_write(fd, &(struct vb_message){ .is_reply = true, .status = -EUSERS });
	close(fd);
}

static bool is_own_user(int fd)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
	       peer.uid == hub.rendezvous.uid;
}

static bool accept_client(struct vb_watch *watch, uint32_t events)
{
	int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd >= 0 && (hub.rendezvous.is_folder || is_own_user(fd))) {
		admit_if_room(fd);
	} else if (fd >= 0) {
		close(fd);
	} else if (errno != EAGAIN) {
		vb_watch_set(watch, 0); /* out of descriptors or memory: do not spin */
		vb_timer_after(&hub.accept_timer, ACCEPT_PAUSE);
	}
	return fd >= 0;
}

static void resume_accepting(struct vb_timer *timer)
{
	if (hub.listener.added)
		vb_watch_set(&hub.listener, EPOLLIN);
}

/* Only members and their forked children have the join socket, so whoever uses it is admitted. */
static bool accept_from_join_socket(struct vb_watch *watch, uint32_t events)
{
	struct vb_message_buffer buffer;
	struct vb_message message;

	if (vb_message_read(watch->fd, &message, &buffer))
		return false;
	if (message.fd_count == 1)
		admit_if_room(vb_message_take_fd(&message, 0));
	vb_message_close_fds(&message);
	return true;
}

static int start_serving(void)
{
	int ends[2];
	int fd = vb_rendezvous_listen(&hub.rendezvous, hub.lock);

	if (fd < 0)
		return fd;
	if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends))
		return -errno;
	hub.join_socket_for_members = ends[1];
	vb_hub_count_client(0);
	int err = vb_watch_add(&hub.join_socket, ends[0], EPOLLIN, VB_WATCH_CONTROL);
	return err ? err : vb_watch_add(&hub.listener, fd, EPOLLIN, VB_WATCH_CONTROL);
}

int main(int argc, char **argv)
{
	if (argc != 2 || argv[1][0] < '0' || argv[1][0] > '9') {
		(void)fputs("verbatim-hub: verbatim starts this program by itself\n", stderr);
		return 2;
	}
	hub.lock = vb_hub_detach((int)strtol(argv[1], NULL, 10));
	if (hub.lock < 0 || vb_rendezvous_init(&hub.rendezvous))
		return 1;
	vb_lock();
	int err = start_serving();
	vb_unlock();
	return err || vb_loop_run();
}
