/* What the files of endpoint/ share. */
#ifndef VB_ENDPOINT_PRIVATE_H
#define VB_ENDPOINT_PRIVATE_H

#include "endpoint/endpoint.h"

#define IN(state) (1U << VB_EP_##state)

static inline bool is_in(const struct vb_endpoint *endpoint, unsigned states)
{
	return states & 1U << endpoint->state && !vb_endpoint_is_inherited(endpoint);
}

static inline const struct vb_connector_ops *ops_of(const struct vb_conn *conn)
{
	return conn->connector->ops;
}

/* Changes the state unless there is an error, which it returns. */
static inline int enter(struct vb_endpoint *endpoint, enum vb_endpoint_state state, int error)
{
	if (!error)
		endpoint->state = state;
	vb_observers.endpoint_changed(endpoint, NULL);
	return error;
}

/* Has the connection report to the endpoint. */
void vb_endpoint_attach(struct vb_endpoint *endpoint, struct vb_conn *conn);

#endif
