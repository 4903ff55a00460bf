/* The hub's life: it is handed its seat, lets processes in, and exits when nobody needs it. */
#include <fcntl.h>
#include <signal.h>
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

static bool accept_client(struct vb_watch *watch, uint32_t events);
static bool answer_door(struct vb_watch *watch, uint32_t events);
static void resume_accepting(struct vb_timer *timer);
static void leave_if_idle(struct vb_timer *timer);

static struct vb_watch listener = { .ready = accept_client };
static struct vb_watch door = { .ready = answer_door };
static struct vb_timer accept_timer = { .expired = resume_accepting };
static struct vb_timer idle_timer = { .expired = leave_if_idle };
static struct vb_place place;
static int seat, door_outside, client_count;

bool vb_hub_is_claimed(uint32_t id)
{
	return vb_hub_find(id) || vb_place_is_claimed(&place, seat, id);
}

bool vb_hub_in_folder(void)
{
	return place.is_folder;
}

int vb_hub_door(void)
{
	return door_outside;
}

bool vb_hub_is_busy(void)
{
	for (int i = 0; i < VB_SERVICE_COUNT; i++)
		if (vb_hub_services[i] && vb_hub_services[i]->busy && vb_hub_services[i]->busy())
			return true;
	return false;
}

void vb_hub_count_client(int change)
{
	client_count += change;
	if (client_count)
		vb_timer_cancel(&idle_timer);
	else
		vb_timer_after(&idle_timer, LINGER);
}

/* A process that connects from here on is reset, and starts the next hub. */
static void leave_if_idle(struct vb_timer *timer)
{
	if (vb_hub_is_busy()) {
		vb_timer_after(timer, LINGER);
		return;
	}
	vb_place_vacate(&place);
	vb_watch_close(&listener);
	vb_watch_close(&door);
	for (int i = 0; i < VB_SERVICE_COUNT; i++)
		if (vb_hub_services[i] && vb_hub_services[i]->stop)
			vb_hub_services[i]->stop();
	vb_loop_quit();
}

static void admit_if(int fd, bool anybody)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
	    (anybody || peer.uid == place.uid))
		vb_hub_admit(fd, peer.pid, peer.uid);
	else
		close(fd);
}

static bool accept_client(struct vb_watch *watch, uint32_t events)
{
	int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd >= 0) {
		admit_if(fd, place.is_folder);
	} else if (errno != EAGAIN) {
		vb_watch_set(watch, 0); /* out of descriptors or memory: do not spin */
		vb_timer_after(&accept_timer, ACCEPT_PAUSE);
	}
	return fd >= 0;
}

static void resume_accepting(struct vb_timer *timer)
{
	if (listener.added)
		vb_watch_set(&listener, EPOLLIN);
}

/* Only members and their forked children hold the door, so whoever knocks may come in. */
static bool answer_door(struct vb_watch *watch, uint32_t events)
{
	static struct vb_message_buffer buffer;
	struct vb_message message;

	if (vb_message_read(watch->fd, &message, &buffer))
		return false;
	if (message.fd_count == 1)
		admit_if(vb_message_take_fd(&message, 0), true);
	vb_message_close_fds(&message);
	return true;
}

static int start_serving(void)
{
	int ends[2];
	int fd = vb_place_listen(&place, seat);

	if (fd < 0)
		return fd;
	if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends))
		return -errno;
	door_outside = ends[1];
	vb_hub_count_client(0);
	int err = vb_watch_add(&door, ends[0], EPOLLIN, VB_WATCH_CONTROL);
	return err ? err : vb_watch_add(&listener, fd, EPOLLIN, VB_WATCH_CONTROL);
}

/* Keeps only the seat, as descriptor 3: a pipe held open here would hang whoever reads it. */
static int shed_descriptors(int inherited_seat)
{
	seat = dup2(inherited_seat, STDERR_FILENO + 1);
	if (seat < 0)
		return -errno;
	closefrom(seat + 1);
	for (int fd = 0; fd < seat; fd++) {
		close(fd);
		if (open("/dev/null", O_RDWR) < 0 && open("/", O_RDONLY) < 0)
			return -errno;
	}
	return 0;
}

/* The hub serves the whole fabric, and for longer than the program that these were meant for. */
static void lift_limits(void)
{
	static const int resources[] = { RLIMIT_NOFILE, RLIMIT_FSIZE, RLIMIT_CPU, RLIMIT_AS,
					 RLIMIT_DATA };
	struct rlimit limit;

	for (size_t i = 0; i < VB_COUNT(resources); i++) {
		if (getrlimit(resources[i], &limit))
			continue;
		limit.rlim_cur = limit.rlim_max;
		setrlimit(resources[i], &limit);
	}
}

static int leave_program_behind(int inherited_seat)
{
	sigset_t none;

	for (int number = 1; number < NSIG; number++)
		(void)signal(number, number == SIGPIPE || number == SIGXFSZ ? SIG_IGN : SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	lift_limits();
	return chdir("/") ? -errno : shed_descriptors(inherited_seat);
}

int main(int argc, char **argv)
{
	if (argc != 2 || argv[1][0] < '0' || argv[1][0] > '9') {
		(void)fputs("verbatim-hub: verbatim starts this program by itself\n", stderr);
		return 2;
	}
	if (leave_program_behind((int)strtol(argv[1], NULL, 10)) || vb_place_init(&place))
		return 1;
	vb_lock();
	int err = start_serving();
	vb_unlock();
	return err || vb_loop_run();
}
