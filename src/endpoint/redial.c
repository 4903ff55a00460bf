#include "endpoint/redial.h"

#include <string.h>

#include "base/alloc.h"
#include "base/bytes.h"
#include "base/timer.h"
#include "observe/observe.h"

#define FIRST_PAUSE VB_MILLISECOND
#define LAST_PAUSE (512 * VB_MILLISECOND) /* they double, so together they last twice this */

/* An address and port that we hold connections to. */
struct vb_destination {
	struct vb_hash_node node;
	union vb_address address;
	size_t connections;
};

struct vb_redial {
	struct vb_endpoint *endpoint;
	struct vb_timer timer;
	uint64_t pause;
	int reason; /* of the last refusal */
	struct vb_conn_params params;
	uint8_t private_data[];
};

static struct vb_hash *destinations(const struct vb_endpoint *endpoint)
{
	return &endpoint->device->connector->destinations;
}

static uint64_t key_of(const union vb_address *address)
{
	uint8_t gid[VB_GID_LEN];

	vb_address_to_gid(address, gid);
	return vb_be64(gid + 8) << 16 | vb_address_port(address);
}

static bool has_grace(const struct vb_endpoint *endpoint)
{
	return !vb_lab.chaos && !endpoint->conn->service_id && !vb_endpoint_is_datagram(endpoint);
}

static struct vb_destination *find_destination(const struct vb_endpoint *endpoint)
{
	const union vb_address *remote = &endpoint->conn->remote;

	for (struct vb_hash_node *node = vb_hash_find(destinations(endpoint), key_of(remote)); node;
	     node = vb_hash_find_next(node)) {
		struct vb_destination *found = vb_container_of(node, struct vb_destination, node);

		if (vb_address_same_host(&found->address, remote))
			return found;
	}
	return NULL;
}

void vb_redial_note_established(struct vb_endpoint *endpoint)
{
	struct vb_destination *destination;

	if (!has_grace(endpoint))
		return;
	destination = find_destination(endpoint);
	if (!destination) {
		destination = vb_alloc(sizeof(*destination));
		if (!destination)
			return;
		destination->address = endpoint->conn->remote;
		vb_hash_insert(destinations(endpoint), &destination->node,
			       key_of(&destination->address));
	}
	destination->connections++;
	endpoint->destination = destination;
}

void vb_redial_forget(struct vb_endpoint *endpoint)
{
	struct vb_destination *destination = endpoint->destination;

	if (destination && !--destination->connections) {
		vb_hash_remove(destinations(endpoint), &destination->node);
		vb_free(destination);
		if (!destinations(endpoint)->count)
			vb_hash_clear(destinations(endpoint));
	}
	if (endpoint->redial)
		vb_timer_cancel(&endpoint->redial->timer);
	vb_free(endpoint->redial);
	endpoint->destination = NULL;
	endpoint->redial = NULL;
}

/* A refused connection is spent, so a new one takes over its addresses and its path. */
static int connect_again(struct vb_endpoint *endpoint, const struct vb_conn_params *params)
{
	struct vb_conn spent = *endpoint->conn, *conn;
	const struct vb_connector_ops *ops = spent.connector->ops;
	int error = ops->create(spent.connector, spent.space, spent.qp_type, &conn);

	if (error)
		return error;
	ops->destroy(endpoint->conn);
	endpoint->conn = conn;
	conn->handler = spent.handler;
	conn->owner = spent.owner;
	conn->options = spent.options;
	conn->options.rebinding = true;
	error = ops->bind(conn, &spent.local);
	conn->remote = spent.remote;
	conn->path = spent.path;
	return error ? error : ops->connect(conn, params);
}

static void pause_over(struct vb_timer *timer)
{
	struct vb_redial *redial = vb_container_of(timer, struct vb_redial, timer);
	struct vb_endpoint *endpoint = redial->endpoint;
	const struct vb_conn_event refusal = {
		.type = VB_CONN_FAILED,
		.status = -ECONNREFUSED,
		.rejection = VB_REJECT_NO_SERVICE,
		.reason = redial->reason,
	};

	if (!connect_again(endpoint, &redial->params))
		return;
	vb_redial_forget(endpoint);
	endpoint->conn->handler(endpoint->conn, &refusal);
}

void vb_redial_note_connect(struct vb_endpoint *endpoint, const struct vb_conn_params *params)
{
	struct vb_redial *redial;

	if (!has_grace(endpoint) || !find_destination(endpoint))
		return;
	redial = vb_alloc(sizeof(*redial) + params->private_data_len);
	if (!redial)
		return;
	redial->endpoint = endpoint;
	redial->timer.expired = pause_over;
	redial->pause = FIRST_PAUSE;
	redial->params = *params;
	redial->params.private_data = redial->private_data;
	if (params->private_data_len)
		memcpy(redial->private_data, params->private_data, params->private_data_len);
	endpoint->redial = redial;
}

bool vb_redial_absorbs(struct vb_endpoint *endpoint, const struct vb_conn_event *event)
{
	struct vb_redial *redial = endpoint->redial;

	if (!redial || event->rejection != VB_REJECT_NO_SERVICE || redial->pause > LAST_PAUSE ||
	    !find_destination(endpoint))
		return false;
	redial->reason = event->reason;
	vb_timer_after(&redial->timer, redial->pause);
	redial->pause *= 2;
	return true;
}

bool vb_redial_was_needed(const struct vb_endpoint *endpoint)
{
	return endpoint->redial && endpoint->redial->pause > FIRST_PAUSE;
}
