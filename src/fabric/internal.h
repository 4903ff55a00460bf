/* What the files of a member share. */
#ifndef VB_FABRIC_INTERNAL_H
#define VB_FABRIC_INTERNAL_H

#include "fabric/fabric.h"

/* For a hub that is stopped, or will not start. */
#define VB_HUB_PATIENCE (10 * VB_SECOND)

/* fabric.c */
void vb_member_disconnect(struct vb_member *member);
/* One turn of waiting for something to happen to the member. */
void vb_member_wait(struct vb_member *member);

/* join.c */
/* Starts looking for a hub, unless it has one or is looking. */
void vb_join_start(struct vb_member *member);
void vb_join_timer_expired(struct vb_timer *timer);
void vb_join_take_reply(struct vb_member *member, struct vb_message *reply);
void vb_join_close_socket(struct vb_member *member);

/* calls.c */
void vb_calls_take_reply(struct vb_member *member, struct vb_message *reply);
void vb_calls_timer_expired(struct vb_timer *timer);
void vb_calls_hub_lost(struct vb_member *member);
void vb_calls_send_unsent(struct vb_member *member);
void vb_calls_fail_all(struct vb_member *member, int err);

#endif
