#include "base/loop_private.h"

static struct vb_list sources = VB_LIST_INIT(sources);
/* The next one to visit, kept here because a callback may remove it. */
static struct vb_list *cursor;

void vb_source_add(struct vb_source *source)
{
	if (vb_list_linked(&source->node))
		return;
	vb_list_append(&sources, &source->node);
	vb_loop_adopt(source);
}

void vb_source_remove(struct vb_source *source)
{
	if (cursor == &source->node)
		cursor = cursor->next;
	vb_list_remove(&source->node);
}

static struct vb_source *advance(void)
{
	struct vb_list *node = cursor;

	if (node == &sources)
		return NULL;
	cursor = node->next;
	return vb_container_of(node, struct vb_source, node);
}

bool vb_sources_poll(void)
{
	struct vb_source *source;
	bool moved = false;

	for (cursor = sources.next; (source = advance());)
		moved |= source->poll(source);
	return moved;
}

bool vb_sources_arm(void)
{
	struct vb_source *source;
	bool idle = true;

	for (cursor = sources.next; (source = advance());)
		idle &= source->arm(source);
	return idle;
}

void vb_sources_disarm(void)
{
	struct vb_source *source;

	for (cursor = sources.next; (source = advance());)
		source->disarm(source);
}

void vb_sources_forget(void)
{
	while (vb_list_pop(&sources))
		continue;
}
