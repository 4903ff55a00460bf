/*
 * Grace for a listener that is about to come back.
 *
 * Programs agree over one connection to open another, and then the server listens while the client
 * connects. On hardware the client loses that race, because its set-up takes milliseconds; here it
 * takes microseconds. So while this process is connected to an address and port, a further connect
 * that finds no service there is tried again for about a second before the program hears of it.
 */
#ifndef VB_ENDPOINT_REDIAL_H
#define VB_ENDPOINT_REDIAL_H

#include "endpoint/endpoint.h"

/* Short of memory, each of these merely gives no grace. */
void vb_redial_note_connect(struct vb_endpoint *endpoint, const struct vb_conn_params *params);
/* Of the active side. */
void vb_redial_note_established(struct vb_endpoint *endpoint);
/* Undoes both. */
bool vb_redial_was_needed(const struct vb_endpoint *endpoint);
void vb_redial_forget(struct vb_endpoint *endpoint);

/* Returns true if it takes the event: the connect will be repeated, or the event come again. */
bool vb_redial_absorbs(struct vb_endpoint *endpoint, const struct vb_conn_event *event);

#endif
