/* What all verbs objects share: their place in a context, and asynchronous events. */
#ifndef VB_VERBS_OBJECT_H
#define VB_VERBS_OBJECT_H

#include "base/lock.h"
#include "verbs/device.h"

struct vb_object;
struct vb_site;

/* The kinds that Linux lists as a device's resources. */
enum vb_resource_kind {
	VB_RESOURCE_NONE,
	VB_RESOURCE_PD,
	VB_RESOURCE_CQ,
	VB_RESOURCE_QP,
	VB_RESOURCE_CM_ID,
	VB_RESOURCE_REGION,
	VB_RESOURCE_CONTEXT,
	VB_RESOURCE_SRQ,
	VB_RESOURCE_KINDS
};

struct vb_object_type {
	const char *name;
	/* Destroys an object that the program left behind, once nothing uses it. */
	void (*reclaim)(struct vb_object *object);
	enum vb_resource_kind resource;
};

struct vb_event {
	struct ibv_async_event ibv;
	struct vb_object *object;
	struct vb_list in_context, in_object;
};

struct vb_object {
	const struct vb_object_type *type;
	struct vb_context *context;
	struct vb_list node;
	uint32_t handle;
	uint32_t users;		 /* objects that depend on this one */
	uint32_t unacknowledged; /* events handed to the program */
	struct vb_condition acknowledged;
	struct vb_list events; /* not yet fetched */
	struct vb_list raised; /* in a shard, and on their way to `events` */
	struct vb_work publish;
	struct vb_site *origin;	     /* with --check: where the program created it, */
	uint32_t generation;	     /* and in which process */
	bool destroyed;		     /* though its destroyer may still wait for acknowledgements */
	bool reclaimed;		     /* by closing its context: only the program's handle is left */
	void *handle_blocks[2];	     /* what that handle takes */
	struct vb_event spare_event; /* so that a failure is reported even with no memory left */
	atomic_bool spare_in_use;
};

/* Returns a handle that no other object of the device has. */
uint32_t vb_object_add(struct vb_object *object, struct vb_context *context,
		       const struct vb_object_type *type);
/*
 * Withdraws the events not yet fetched, and waits, unlocked, until the others are acknowledged. The
 * thread that has them may still use the handle, so calls must refuse an object that is
 * `destroyed`.
 */
void vb_object_remove(struct vb_object *object);
/*
 * The last step of destroying it: frees `block`, which contains it. Programs destroy objects after
 * closing the device, and survive that on hardware, so a reclaimed one waits for
 * vb_object_free_handle.
 */
void vb_object_free(struct vb_object *object, void *block);
/* For the program's destroying of a reclaimed object. Returns 0. */
int vb_object_free_handle(struct vb_object *object);
void vb_object_acknowledge(struct vb_object *object, uint32_t count);

#define VB_IS_NOT_OURS "is missing, or belongs to another context"

/* refusals.c. Each returns the error, which --explain puts down to the object in the way. */
int vb_object_is_busy(const struct vb_object *object);
int vb_object_is_gone(const struct vb_object *object);
extern const struct vb_object_type vb_ah_type, vb_window_type;

/* Under the object's lock. `object` is NULL for an event of the port or device. */
void vb_event_raise(struct vb_context *context, struct vb_object *object,
		    const struct ibv_async_event *event);
/* Returns false when there is none. */
bool vb_event_fetch(struct vb_context *context, struct ibv_async_event *event);
void vb_events_discard(struct vb_context *context);

#endif
