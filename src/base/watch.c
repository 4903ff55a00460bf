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

static struct vb_watches *watches_of(const struct vb_watch *watch)
{
	return &vb_loop_or_control(watch->loop)->watches;
}

static int control(int set, int operation, int fd, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.u64 = (uint64_t)fd };

	return (int)vb_sys(SYS_epoll_ctl, set, operation, fd, &event);
}

/* Telling epoll of input that we read directly anyway costs its sender some 0.3 us. */
static void mute_busiest(struct vb_watches *watches, bool mute)
{
	if (watches->busiest_muted == mute)
		return;
	watches->busiest_muted = mute;
	control(watches->sets[VB_WATCH_DATA], EPOLL_CTL_MOD, watches->busiest->fd,
		mute ? 0 : watches->busiest->events);
}

static void forget_busiest(struct vb_watches *watches)
{
	watches->busiest = NULL;
	watches->busiest_muted = false;
}

static int open_set(int *set)
{
	*set = (int)vb_sys(SYS_epoll_create1, EPOLL_CLOEXEC);
	return *set < 0 ? *set : vb_fd_hold(set);
}

static int open_sets(struct vb_watches *watches)
{
	if (watches->sets[VB_WATCH_DATA] >= 0)
		return 0;
	int *outer = &watches->sets[VB_WATCH_CONTROL], *inner = &watches->sets[VB_WATCH_DATA];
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

static int make_room_for(struct vb_watches *watches, int fd)
{
	size_t size = vb_power_of_two((uint32_t)fd + 64);
	int err = vb_fd_reserve(fd);
	struct vb_watch **grown;

	if (err || (size_t)fd < watches->by_fd_size)
		return err;
	grown = vb_resize(watches->by_fd, size * sizeof(void *));
	if (!grown)
		return -ENOMEM;
	memset(grown + watches->by_fd_size, 0, (size - watches->by_fd_size) * sizeof(void *));
	watches->by_fd = grown;
	watches->by_fd_size = size;
	return 0;
}

static int join_set(struct vb_loop *loop, int fd, uint32_t events, enum vb_watch_kind kind)
{
	struct vb_watches *watches = &loop->watches;
	int err = fd < 0 ? -EBADF : open_sets(watches);

	if (!err)
		err = vb_background_start(loop);
	if (!err)
		err = make_room_for(watches, fd);
	return err ? err : control(watches->sets[kind], EPOLL_CTL_ADD, fd, events);
}

static void count_in(struct vb_watch *watch)
{
	struct vb_watches *watches = watches_of(watch);

	watches->by_fd[watch->fd] = watch;
	watches->count++;
	watches->data_count += watch->kind == VB_WATCH_DATA;
}

int vb_watch_add(struct vb_watch *watch, int fd, uint32_t events, enum vb_watch_kind kind)
{
	int err = join_set(vb_loop_or_control(watch->loop), fd, events, kind);

	if (err)
		return err;
	*watch = (struct vb_watch){ watch->ready, fd, events, kind, .added = true, watch->loop };
	vb_fd_hold(&watch->fd);
	count_in(watch);
	return 0;
}

static int renumber_in(int set, int from, int to, uint32_t events)
{
	int err = control(set, EPOLL_CTL_ADD, to, events);

	if (!err)
		control(set, EPOLL_CTL_DEL, from, 0);
	return err;
}

static int renumber(struct vb_watches *watches, int from, int to)
{
	struct vb_watch *watch = (size_t)from < watches->by_fd_size ? watches->by_fd[from] : NULL;
	int err;

	if (from == watches->sets[VB_WATCH_DATA])
		return renumber_in(watches->sets[VB_WATCH_CONTROL], from, to,
				   watches->program_polls ? 0 : EPOLLIN);
	if (!watch)
		return 0;
	mute_busiest(watches, false);
	err = make_room_for(watches, to);
	if (!err)
		err = renumber_in(watches->sets[watch->kind], from, to, watch->events);
	if (err)
		return err;
	watches->by_fd[from] = NULL;
	watches->by_fd[to] = watch;
	return 0;
}

int vb_watches_renumber(int from, int to)
{
	int err = 0;

	vb_for_each_loop(loop)
		err = err ? err : renumber(&loop->watches, from, to);
	return err;
}

void vb_watch_set(struct vb_watch *watch, uint32_t events)
{
	struct vb_watches *watches = watches_of(watch);

	if (!watch->added || watch->events == events)
		return;
	watch->events = events;
	watches->busiest_muted &= watch != watches->busiest;
	control(watches->sets[watch->kind], EPOLL_CTL_MOD, watch->fd, events);
}

static void leave_set(struct vb_watch *watch)
{
	struct vb_watches *watches = watches_of(watch);

	control(watches->sets[watch->kind], EPOLL_CTL_DEL, watch->fd, 0);
	watches->data_count -= watch->kind == VB_WATCH_DATA;
	if (watches->busiest == watch)
		forget_busiest(watches);
}

int vb_watch_set_kind(struct vb_watch *watch, enum vb_watch_kind kind)
{
	struct vb_watches *watches = watches_of(watch);
	int err;

	if (!watch->added || watch->kind == kind)
		return 0;
	err = control(watches->sets[kind], EPOLL_CTL_ADD, watch->fd, watch->events);
	if (err)
		return err;
	leave_set(watch);
	watch->kind = kind;
	watches->data_count += kind == VB_WATCH_DATA;
	return 0;
}

static void count_out(struct vb_watch *watch)
{
	watches_of(watch)->by_fd[watch->fd] = NULL;
	watches_of(watch)->count--;
}

int vb_watch_move(struct vb_watch *watch, struct vb_loop *to)
{
	bool moves = watch->added && watches_of(watch) != &to->watches;
	int err = moves ? join_set(to, watch->fd, watch->events, watch->kind) : 0;

	if (err)
		return err;
	if (moves) {
		leave_set(watch);
		count_out(watch);
	}
	watch->loop = to;
	if (moves)
		count_in(watch);
	return 0;
}

static void close_descriptor(struct vb_watch *watch)
{
	count_out(watch);
	watch->added = false;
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
void vb_watches_forget(struct vb_loop *loop)
{
	struct vb_watches *watches = &loop->watches;

	for (size_t fd = 0; fd < watches->by_fd_size; fd++)
		if (watches->by_fd[fd])
			close_descriptor(watches->by_fd[fd]);
	vb_close(&watches->sets[VB_WATCH_CONTROL]);
	vb_close(&watches->sets[VB_WATCH_DATA]);
	forget_busiest(watches);
	watches->program_polls = false;
	watches->data_count = 0;
}

void vb_watches_wake_thread(struct vb_watches *watches, bool wake)
{
	watches->program_polls = !wake;
	mute_busiest(watches, false);
	control(watches->sets[VB_WATCH_CONTROL], EPOLL_CTL_MOD, watches->sets[VB_WATCH_DATA],
		wake ? EPOLLIN : 0);
}

static struct vb_watch *watch_of(struct vb_watches *watches, const struct epoll_event *event)
{
	return event->data.u64 < watches->by_fd_size ? watches->by_fd[event->data.u64] : NULL;
}

static bool serve(struct vb_watch *watch, uint32_t events)
{
	bool moved = watch->ready(watch, events);

	vb_work_run(false);
	return moved;
}

bool vb_watches_serve_data(struct vb_watches *watches)
{
	struct epoll_event events[VB_EVENT_BATCH];
	bool moved = false;
	long count;

	if (!watches->data_count)
		return false;
	count = vb_sys(SYS_epoll_pwait, watches->sets[VB_WATCH_DATA], events, VB_EVENT_BATCH, 0);
	for (long i = 0; i < count; i++) {
		struct vb_watch *watch = watch_of(watches, &events[i]);

		if (!watch || watch->kind != VB_WATCH_DATA)
			continue;
		if (watches->busiest && watches->busiest != watch) {
			watches->spread_polls = SPREAD_POLLS;
			mute_busiest(watches, false);
		}
		watches->busiest = watch;
		moved |= serve(watch, events[i].events);
	}
	return moved;
}

bool vb_watches_poll_data(struct vb_watches *watches)
{
	if (watches->spread_polls) {
		watches->spread_polls--;
	} else if (watches->busiest &&
		   (watches->busiest->events & (EPOLLIN | EPOLLOUT)) == EPOLLIN &&
		   ++watches->direct_polls % DIRECT_POLLS) {
		if (watches->program_polls && watches->direct_polls % POLLS_TO_MUTE == 1)
			mute_busiest(watches, true);
		return serve(watches->busiest, EPOLLIN);
	}
	return vb_watches_serve_data(watches);
}

bool vb_watches_serve_all(struct vb_watches *watches)
{
	struct epoll_event events[VB_EVENT_BATCH];
	long count;

	if (watches->sets[VB_WATCH_CONTROL] < 0)
		return false;
	count = vb_sys(SYS_epoll_pwait, watches->sets[VB_WATCH_CONTROL], events, VB_EVENT_BATCH, 0);
	vb_watches_dispatch(watches, events, (int)count);
	return count > 0;
}

bool vb_watches_dispatch(struct vb_watches *watches, const struct epoll_event *events, int count)
{
	bool moved = false;

	for (int i = 0; i < count; i++) {
		struct vb_watch *watch = watch_of(watches, &events[i]);

		if (watch)
			serve(watch, events[i].events);
		else if (events[i].data.u64 == (uint64_t)watches->sets[VB_WATCH_DATA])
			moved |= vb_watches_serve_data(watches);
	}
	return moved;
}
