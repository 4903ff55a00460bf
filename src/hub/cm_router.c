/* Takes each datagram to the process it is for, and answers those that are for nobody. */
#include "hub/cm_internal.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/bytes.h"
#include "base/sys.h"
#include "hub/internal.h"

#define QKEY_OF_OWN_QP 0x80000000u /* a sender with this bit uses its QP's Q_Key */
#define ROUTE_BITS 14
#define CROWDED_MAILBOX (2u << 20)
#define MOST_WHEN_CROWDED 16

/*
 * Where recent requests went. Their repeats and cancellations do not name the receiver's ID, and
 * must find it although its listener may be gone. A flood only overwrites entries.
 */
static struct route {
	uint64_t key;
	uint64_t tid; /* a later process may use the same ID, for another listener */
	uint16_t member;
} routes[1 << ROUTE_BITS];

static void deliver(const struct vb_hub_arrival *arrival);

/* The upper bits are the well-mixed ones. */
static uint64_t key_of(const struct vb_hub_arrival *arrival, uint32_t number)
{
	const struct vb_mad_addr *from = &arrival->datagram.peer;
	uint64_t sender =
		from->has_grh ? vb_be64(from->gid) * 31 + vb_be64(from->gid + 8) : from->lid;

	return (sender * 0x9e3779b97f4a7c15 + number) * 0x9e3779b97f4a7c15;
}

static struct route *route_at(uint64_t key)
{
	return &routes[key >> (64 - ROUTE_BITS)];
}

int vb_hub_cm_fit(const struct vb_hub_cm_client *client, const struct vb_hub_arrival *arrival)
{
	if (!client || vb_hub_cm_port(client) != arrival->port_guid)
		return 0;
	if (arrival->port_guid)
		return 1;
	/* Port 4791 may be open for the sake of another member. */
	if (arrival->from_network && !vb_hub_member_uses_network(client->member))
		return 0;
	if (!vb_hub_member_has_gid(client->member, arrival->datagram.peer.local_gid))
		return 0;
	/* Containers have the same loopback addresses: the sender's own container comes first. */
	return vb_hub_cm_rank(client, arrival->sender);
}

static struct vb_hub_cm_client *client_on_port(uint32_t id, const struct vb_hub_arrival *arrival)
{
	struct vb_hub_cm_client *client = vb_hub_cm_client(vb_hub_find(id));

	return client && vb_hub_cm_port(client) == arrival->port_guid ? client : NULL;
}

static void forward(const struct vb_hub_cm_client *client, const struct vb_hub_arrival *arrival)
{
	vb_hub_send(client->member, &(struct vb_message){ .service = VB_SERVICE_CM,
							  .type = VB_CM_HUB_DATAGRAM,
							  .body = &arrival->datagram,
							  .len = sizeof(arrival->datagram) });
}

/*
 * Once a listener is far behind, each sender gets only a few more requests through. The rest of the
 * mailbox is for other senders, and for messages that are not repeated.
 */
static void forward_request(struct vb_hub_cm_client *client, const struct vb_hub_arrival *arrival,
			    const struct vb_cm_message *request)
{
	uint32_t owner = arrival->from_network ? 0 : vb_mad_tid_owner(request->tid);
	uint8_t *count = &client->let_through[(uint8_t)((key_of(arrival, 0) >> 56) + owner)];

	if (vb_hub_client_of(client->member)->mailbox.backlog_cost < CROWDED_MAILBOX)
		memset(client->let_through, 0, sizeof(client->let_through));
	else if (*count == MOST_WHEN_CROWDED)
		return;
	else
		++*count;
	forward(client, arrival);
}

/* NOLINTBEGIN(misc-no-recursion): an answer is delivered too, but never gets an answer itself. */
void vb_hub_cm_send(uint64_t port_guid, const struct vb_hub_cm_client *sender,
		    const struct vb_cm_datagram *datagram)
{
	const struct vb_mad_addr *to = &datagram->peer;
	struct vb_hub_arrival arrival = { .sender = sender, .datagram = *datagram };

	if (port_guid) {
		vb_hub_subnet_send_from(port_guid, datagram->qpn, to, datagram->mad);
		return;
	}
	if (to->qpn != VB_QPN_GSI || !(to->qkey & QKEY_OF_OWN_QP) || !to->has_grh)
		return;
	if (!vb_hub_has_gid(to->gid)) {
		vb_hub_send_to_network(to->local_gid, to->gid, datagram->mad, VB_MAD_LEN);
		return;
	}
	arrival.datagram.peer = vb_cm_sender_of(to);
	arrival.datagram.qpn = VB_QPN_GSI;
	deliver(&arrival);
}

static bool write_answer(uint8_t answer[VB_MAD_LEN], const uint8_t mad[VB_MAD_LEN])
{
	struct vb_cm_message stray;
	struct vb_cm_message reply;

	if (vb_cm_decode(&stray, mad))
		return vb_mad_refusal(answer, mad);
	if (!vb_cm_answer_stray(&reply, &stray))
		return false;
	vb_cm_encode(&reply, answer);
	return true;
}

static void answer_for_nobody(const struct vb_hub_arrival *arrival)
{
	struct vb_cm_datagram answer = { .peer = arrival->datagram.peer,
					 .qpn = arrival->datagram.qpn };

	/* After a restart the addressee may be on its way back, and the sender will try again. */
	if (!vb_hub_is_recovering() && write_answer(answer.mad, arrival->datagram.mad) &&
	    !vb_hub_cm_is_away(vb_cm_addressee(arrival->datagram.mad)))
		vb_hub_cm_send(arrival->port_guid, NULL, &answer);
}

static bool is_stopped(const struct vb_hub_cm_client *client)
{
	char path[32], stat[128] = "";
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/stat", (int)client->hello.pid);
	fd = (int)vb_sys(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
	vb_sys(SYS_read, fd, stat, sizeof(stat) - 1);
	vb_close(&fd);

	const char *name_end = strrchr(stat, ')');

	return name_end && (!strncmp(name_end, ") T", 3) || !strncmp(name_end, ") t", 3));
}

/* Linux's kernel does this for a listener that is stopped. */
static void ask_for_patience(const struct vb_hub_arrival *arrival, const struct vb_cm_message *req,
			     const struct vb_hub_cm_client *listener)
{
	struct vb_cm_datagram answer = { .peer = arrival->datagram.peer,
					 .qpn = arrival->datagram.qpn };

	if (!is_stopped(listener))
		return;
	vb_cm_encode(&(struct vb_cm_message){ .tid = req->tid,
					      .kind = VB_CM_MRA,
					      .remote_id = req->local_id,
					      .subject = VB_CM_ABOUT_REQ,
					      .service_time = VB_CM_SERVICE_TIME },
		     answer.mad);
	vb_hub_cm_send(arrival->port_guid, NULL, &answer);
}

static struct vb_hub_cm_client *route_request(const struct vb_hub_arrival *arrival,
					      const struct vb_cm_message *request,
					      bool *is_repeated)
{
	uint64_t key = key_of(arrival, request->local_id);
	struct route *route = route_at(key);
	struct vb_hub_cm_client *client = NULL;
	struct vb_cm_target target;

	if (route->key == key && (route->tid == request->tid || request->kind == VB_CM_REJ))
		client = client_on_port(route->member, arrival);
	*is_repeated = client;
	if (client || request->kind == VB_CM_REJ)
		return client;
	vb_cm_target_of(&target, request);
	client = vb_hub_cm_find_listener(&target, arrival);
	if (client)
		*route = (struct route){ .key = key,
					 .tid = request->tid,
					 .member = client->member->id };
	return client;
}

/* A cancellation whose request we have forgotten: whoever has it will recognise it. */
static void forward_to_listeners(const struct vb_hub_arrival *arrival,
				 const struct vb_cm_message *rej)
{
	vb_list_for_each(member, &vb_hub_members, struct vb_hub_member, link) {
		struct vb_hub_cm_client *client = vb_hub_cm_client(member);

		if (vb_hub_cm_fit(client, arrival) && !vb_list_empty(&client->bindings))
			forward_request(client, arrival, rej);
	}
}

static void deliver(const struct vb_hub_arrival *arrival)
{
	const uint8_t *mad = arrival->datagram.mad;
	uint32_t addressee = vb_cm_addressee(mad);
	struct vb_hub_cm_client *client = NULL;
	struct vb_cm_message message = { 0 };
	struct vb_mad_header header;
	bool is_repeated = false;

	vb_mad_header_decode(&header, mad);
	if (addressee || vb_mad_is_response(&header))
		client = client_on_port(addressee, arrival);
	else if (vb_cm_decode(&message, mad))
		client = vb_hub_cm_find_agent(arrival);
	else if (message.kind == VB_CM_REQ || message.kind == VB_CM_SIDR_REQ ||
		 message.kind == VB_CM_REJ)
		client = route_request(arrival, &message, &is_repeated);
	if (is_repeated && message.kind == VB_CM_REQ)
		ask_for_patience(arrival, &message, client);

	if (client && message.kind)
		forward_request(client, arrival, &message);
	else if (client)
		forward(client, arrival);
	else if (message.kind == VB_CM_REJ)
		forward_to_listeners(arrival, &message);
	else
		answer_for_nobody(arrival);
}
/* NOLINTEND(misc-no-recursion) */

void vb_hub_mad_deliver(uint64_t port_guid, uint32_t qpn, const struct vb_mad_addr *from,
			const uint8_t mad[VB_MAD_LEN])
{
	struct vb_hub_arrival arrival = { .port_guid = port_guid,
					  .from_network = !port_guid,
					  .datagram = { .peer = *from, .qpn = qpn } };

	memcpy(arrival.datagram.mad, mad, VB_MAD_LEN);
	deliver(&arrival);
}
