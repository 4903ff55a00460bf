/*
 * Descriptor watches. Data watches have an epoll set of their own, nested in the one that the
 * thread sleeps on, so that one call decides whether all of them wake it.
 */
#include <string.h>

#include "base/alloc.h"
#include "base/descriptor.h"
#include "base/loop_private.h"
#include "base/sys.h"

/* How many polls read the busiest descriptor directly for each that asks about the others. */
#define DIRECT_POLLS 16
/* How many polls ask epoll after a second descriptor turned out to be busy. */
#define SPREAD_POLLS 64
/* Muting costs two calls, so it is tried once in this many polls. */
#define POLLS_TO_MUTE 1024

static int sets[] = { [VB_WATCH_CONTROL] = -1, [VB_WATCH_DATA] = -1 };

/* Events carry the descriptor, not the watch, which may be freed before they are served. */
static struct vb_watch **by_fd;
static size_t by_fd_size;

static struct vb_watch *busiest;
static bool busiest_muted, program_polls;
static uint32_t watches, data_watches, direct_polls, spread_polls;

static int control(int set, int operation, int fd, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.u64 = (uint64_t)fd };

	return (int)vb_sys(SYS_epoll_ctl, set, operation, fd, &event);
}

/* Telling epoll of input that we read directly anyway costs its sender some 0.3 us. */
static void mute_busiest(bool mute)
{
	if (busiest_muted == mute)
		return;
	busiest_muted = mute;
	control(sets[VB_WATCH_DATA], EPOLL_CTL_MOD, busiest->fd, mute ? 0 : busiest->events);
}

static void forget_busiest(void)
{
	busiest = NULL;
	busiest_muted = false;
}

static int open_set(int *set)
{
	*set = (int)vb_sys(SYS_epoll_create1, EPOLL_CLOEXEC);
	return *set < 0 ? *set : vb_fd_hold(set);
}

static int open_sets(void)
{
	if (sets[VB_WATCH_DATA] >= 0)
		return 0;
	int *outer = &sets[VB_WATCH_CONTROL], *inner = &sets[VB_WATCH_DATA];
	int err = open_set(outer);

	if (!err)
		err = open_set(inner);
	if (!err)
		err = control(*outer, EPOLL_CTL_ADD, *inner, EPOLLIN);
	if (err) {
		vb_close(outer);
		vb_close(inner);
	}
	return err;
}

static int make_room_for(int fd)
{
	size_t size = vb_power_of_two((uint32_t)fd + 64);
	int err = vb_fd_reserve(fd);
	struct vb_watch **grown;

	if (err || (size_t)fd < by_fd_size)
		return err;
	grown = vb_resize(by_fd, size * sizeof(void *));
	if (!grown)
		return -ENOMEM;
	memset(grown + by_fd_size, 0, (size - by_fd_size) * sizeof(void *));
	by_fd = grown;
	by_fd_size = size;
	return 0;
}

int vb_watch_add(struct vb_watch *watch, int fd, uint32_t events, enum vb_watch_kind kind)
{
	int err = fd < 0 ? -EBADF : open_sets();

	if (!err)
		err = vb_loop_start();
	if (!err)
		err = make_room_for(fd);
	if (!err)
		err = control(sets[kind], EPOLL_CTL_ADD, fd, events);
	if (err)
		return err;
	*watch = (struct vb_watch){ watch->ready, fd, events, kind, .added = true };
	vb_fd_hold(&watch->fd);
	by_fd[fd] = watch;
	watches++;
	data_watches += kind == VB_WATCH_DATA;
	return 0;
}

uint32_t vb_watches_count(void)
{
	return watches;
}

static int renumber_in(int set, int from, int to, uint32_t events)
{
	int err = control(set, EPOLL_CTL_ADD, to, events);

	if (!err)
		control(set, EPOLL_CTL_DEL, from, 0);
	return err;
}

int vb_watches_renumber(int from, int to)
{
	struct vb_watch *watch = (size_t)from < by_fd_size ? by_fd[from] : NULL;
	int err;

	if (from == sets[VB_WATCH_DATA])
		return renumber_in(sets[VB_WATCH_CONTROL], from, to, program_polls ? 0 : EPOLLIN);
	if (!watch)
		return 0;
	mute_busiest(false);
	err = make_room_for(to);
	if (!err)
		err = renumber_in(sets[watch->kind], from, to, watch->events);
	if (err)
		return err;
	by_fd[from] = NULL;
	by_fd[to] = watch;
	return 0;
}

void vb_watch_set(struct vb_watch *watch, uint32_t events)
{
	if (!watch->added || watch->events == events)
		return;
	watch->events = events;
	busiest_muted &= watch != busiest;
	control(sets[watch->kind], EPOLL_CTL_MOD, watch->fd, events);
}

static void leave_set(struct vb_watch *watch)
{
	control(sets[watch->kind], EPOLL_CTL_DEL, watch->fd, 0);
	data_watches -= watch->kind == VB_WATCH_DATA;
	if (busiest == watch)
		forget_busiest();
}

int vb_watch_set_kind(struct vb_watch *watch, enum vb_watch_kind kind)
{
	int err;

	if (!watch->added || watch->kind == kind)
		return 0;
	err = control(sets[kind], EPOLL_CTL_ADD, watch->fd, watch->events);
	if (err)
		return err;
	leave_set(watch);
	watch->kind = kind;
	data_watches += kind == VB_WATCH_DATA;
	return 0;
}

static void close_descriptor(struct vb_watch *watch)
{
	by_fd[watch->fd] = NULL;
	watch->added = false;
	watches--;
	vb_close(&watch->fd);
}

void vb_watch_close(struct vb_watch *watch)
{
	if (!watch->added)
		return;
	leave_set(watch);
	close_descriptor(watch);
}

/* The sets are still the parent's, so nothing may be removed from them. */
void vb_watches_forget(void)
{
	for (size_t fd = 0; fd < by_fd_size; fd++)
		if (by_fd[fd])
			close_descriptor(by_fd[fd]);
	vb_close(&sets[VB_WATCH_CONTROL]);
	vb_close(&sets[VB_WATCH_DATA]);
	forget_busiest();
	program_polls = false;
	data_watches = 0;
}

int vb_watches_sleep_fd(void)
{
	return sets[VB_WATCH_CONTROL];
}

void vb_watches_wake_thread(bool wake)
{
	program_polls = !wake;
	mute_busiest(false);
	control(sets[VB_WATCH_CONTROL], EPOLL_CTL_MOD, sets[VB_WATCH_DATA], wake ? EPOLLIN : 0);
}

static struct vb_watch *watch_of(const struct epoll_event *event)
{
	return event->data.u64 < by_fd_size ? by_fd[event->data.u64] : NULL;
}

static bool serve(struct vb_watch *watch, uint32_t events)
{
	bool moved = watch->ready(watch, events);

	vb_work_run(false);
	return moved;
}

bool vb_watches_serve_data(void)
{
	struct epoll_event events[VB_EVENT_BATCH];
	bool moved = false;
	long count;

	if (!data_watches)
		return false;
	count = vb_sys(SYS_epoll_pwait, sets[VB_WATCH_DATA], events, VB_EVENT_BATCH, 0);
	for (long i = 0; i < count; i++) {
		struct vb_watch *watch = watch_of(&events[i]);

		if (!watch || watch->kind != VB_WATCH_DATA)
			continue;
		if (busiest && busiest != watch) {
			spread_polls = SPREAD_POLLS;
			mute_busiest(false);
		}
		busiest = watch;
		moved |= serve(watch, events[i].events);
	}
	return moved;
}

bool vb_watches_poll_data(void)
{
	if (spread_polls) {
		spread_polls--;
	} else if (busiest && (busiest->events & (EPOLLIN | EPOLLOUT)) == EPOLLIN &&
		   ++direct_polls % DIRECT_POLLS) {
		if (program_polls && direct_polls % POLLS_TO_MUTE == 1)
			mute_busiest(true);
		return serve(busiest, EPOLLIN);
	}
	return vb_watches_serve_data();
}

bool vb_watches_serve_all(void)
{
	struct epoll_event events[VB_EVENT_BATCH];
	long count;

	if (sets[VB_WATCH_CONTROL] < 0)
		return false;
	count = vb_sys(SYS_epoll_pwait, sets[VB_WATCH_CONTROL], events, VB_EVENT_BATCH, 0);
	vb_watches_dispatch(events, (int)count);
	return count > 0;
}

bool vb_watches_dispatch(const struct epoll_event *events, int count)
{
	bool moved = false;

	for (int i = 0; i < count; i++) {
		struct vb_watch *watch = watch_of(&events[i]);

		if (watch)
			serve(watch, events[i].events);
		else if (events[i].data.u64 == (uint64_t)sets[VB_WATCH_DATA])
			moved |= vb_watches_serve_data();
	}
	return moved;
}
