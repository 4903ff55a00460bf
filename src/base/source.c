/*
 * A poll visits the active sources. Those that stay idle are parked: their peers wake the thread,
 * as if nobody polled, and a poll visits just one of them, which usually finds the news sooner.
 */
#include "base/loop_private.h"

#define SWEEP_INTERVAL (20 * VB_MILLISECOND)
/* So few cost less to visit than to sweep. */
#define FEW_SOURCES 2

static void sweep(struct vb_timer *timer);

static void plan_sweep(struct vb_loop *loop)
{
	struct vb_sources *sources = &loop->sources;

	if (sources->active_count > FEW_SOURCES && !vb_timer_armed(&sources->sweep) &&
	    !vb_clock_is_virtual())
		vb_loop_timer_after(loop, &sources->sweep, sweep, SWEEP_INTERVAL);
}

static void note_change(struct vb_sources *sources)
{
	sources->only = sources->active_count == 1 && vb_list_empty(&sources->parked)
				? vb_list_first(&sources->active, struct vb_source, node)
				: NULL;
}

void vb_source_add(struct vb_source *source)
{
	struct vb_loop *loop = vb_loop_or_control(source->loop);

	if (vb_list_linked(&source->node))
		return;
	source->parked = false;
	source->was_busy = true;
	vb_list_append(&loop->sources.active, &source->node);
	loop->sources.active_count++;
	note_change(&loop->sources);
	plan_sweep(loop);
	if (loop->lease.held)
		source->disarm(source);
	else if (!loop->thread.serving)
		vb_background_kick(loop);
}

void vb_source_remove(struct vb_source *source)
{
	struct vb_sources *sources = &vb_loop_or_control(source->loop)->sources;

	if (!vb_list_linked(&source->node))
		return;
	if (sources->cursor == &source->node)
		sources->cursor = source->node.next;
	sources->active_count -= !source->parked;
	vb_list_remove(&source->node);
	note_change(sources);
}

void vb_source_unpark(struct vb_source *source)
{
	if (!vb_list_linked(&source->node))
		return;
	vb_source_remove(source);
	vb_source_add(source);
}

static struct vb_source *advance(struct vb_sources *sources, const struct vb_list *list)
{
	struct vb_list *node = sources->cursor;

	if (node == list)
		return NULL;
	sources->cursor = node->next;
	return vb_container_of(node, struct vb_source, node);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names. */
#define FOR_EACH(source, sources, list)                                                            \
	(sources)->cursor = (sources)->list.next;                                                  \
	for (struct vb_source * source; (source = advance(sources, &(sources)->list));)
/* NOLINTEND(bugprone-macro-parentheses) */

static void park(struct vb_loop *loop, struct vb_source *source)
{
	if (source->arm(source)) {
		vb_source_remove(source);
		source->parked = true;
		vb_list_append(&loop->sources.parked, &source->node);
		note_change(&loop->sources);
	} else if (loop->lease.held) {
		source->disarm(source);
	}
}

static void sweep(struct vb_timer *timer)
{
	struct vb_loop *loop = timer->loop;

	FOR_EACH(source, &loop->sources, active) {
		if (!source->was_busy)
			park(loop, source);
		source->was_busy = false;
	}
	plan_sweep(loop);
}

static bool poll_one_parked(struct vb_sources *sources)
{
	struct vb_list *node = vb_list_pop(&sources->parked);
	struct vb_source *source = vb_container_of(node, struct vb_source, node);

	vb_list_append(&sources->parked, node);
	return source->poll(source);
}

bool vb_sources_poll_all(struct vb_loop *loop)
{
	struct vb_sources *sources = &loop->sources;
	bool moved = false;

	FOR_EACH(source, sources, active)
		moved |= source->poll(source);
	return moved || (!vb_list_empty(&sources->parked) && poll_one_parked(sources));
}

bool vb_sources_arm(struct vb_loop *loop)
{
	bool idle = true;

	FOR_EACH(source, &loop->sources, active)
		idle &= source->arm(source);
	return idle;
}

void vb_sources_disarm(struct vb_loop *loop)
{
	FOR_EACH(source, &loop->sources, active)
		source->disarm(source);
}

void vb_sources_forget(struct vb_loop *loop)
{
	while (vb_list_pop(&loop->sources.active) || vb_list_pop(&loop->sources.parked))
		continue;
	loop->sources.active_count = 0;
	note_change(&loop->sources);
}
