/* An intrusive, circular, doubly linked list. */
#ifndef VB_BASE_LIST_H
#define VB_BASE_LIST_H

#include "base/base.h"

/* A head, which needs vb_list_init, or a node, which is unlinked when zeroed. */
struct vb_list {
	struct vb_list *next, *previous;
};

#define VB_LIST_INIT(head)                                                                         \
	{                                                                                          \
		&(head), &(head)                                                                   \
	}

static inline void vb_list_init(struct vb_list *head)
{
	head->next = head->previous = head;
}

static inline bool vb_list_empty(const struct vb_list *head)
{
	return head->next == head;
}

static inline bool vb_list_linked(const struct vb_list *node)
{
	return node->next != NULL;
}

static inline void vb_list_append(struct vb_list *head, struct vb_list *node)
{
	node->next = head;
	node->previous = head->previous;
	head->previous->next = node;
	head->previous = node;
}

/* Does nothing to a node that is not linked. */
static inline void vb_list_remove(struct vb_list *node)
{
	if (!node->next)
		return;
	node->previous->next = node->next;
	node->next->previous = node->previous;
	node->next = node->previous = NULL;
}

/* Unlinks and returns the first node, or NULL. */
static inline struct vb_list *vb_list_pop(struct vb_list *head)
{
	struct vb_list *node = head->next;

	if (node == head)
		return NULL;
	head->next = node->next;
	node->next->previous = head;
	node->next = node->previous = NULL;
	return node;
}

/* Moves every node of `from` to the end of `head`. */
static inline void vb_list_splice(struct vb_list *head, struct vb_list *from)
{
	if (vb_list_empty(from))
		return;
	from->next->previous = head->previous;
	head->previous->next = from->next;
	from->previous->next = head;
	head->previous = from->previous;
	vb_list_init(from);
}

static inline void *vb_list_owner(const struct vb_list *head, struct vb_list *node, size_t offset)
{
	return node == head ? NULL : (char *)node - offset;
}

/* The first entry, or NULL. */
#define vb_list_first(head, type, member)                                                          \
	((type *)vb_list_owner(head, (head)->next, offsetof(type, member)))

#define vb_list_after(entry, head, type, member)                                                   \
	((type *)vb_list_owner(head, (entry)->member.next, offsetof(type, member)))

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a type and a name to declare. */
#define vb_list_for_each(entry, head, type, member)                                                \
	for (type *entry = vb_list_first(head, type, member); entry;                               \
	     entry = vb_list_after(entry, head, type, member))

/* The body may remove or free `entry`, but no other. */
#define vb_list_for_each_safe(entry, head, type, member)                                           \
	for (type *entry = vb_list_first(head, type, member), *entry##_next;                       \
	     entry && (entry##_next = vb_list_after(entry, head, type, member), true);             \
	     entry = entry##_next)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
