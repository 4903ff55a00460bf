/* The disconnect rule, and the explanation of connections that fail. */
#include <string.h>

#include "endpoint/endpoint.h"
#include "verbs/lab.h"
#include "verbs/transport.h"
#include "wire/cm.h"
#include "wire/smp.h"

static struct vb_endpoint *endpoint_of(struct vb_subject *subject)
{
	return vb_container_of(subject, struct vb_endpoint, subject);
}

void vb_endpoint_identify(const struct vb_endpoint *endpoint, struct vb_party *party)
{
	const struct vb_qp *qp =
		endpoint->device ? vb_qp_find(endpoint->device, endpoint->own_qpn) : NULL;
	const struct vb_conn *conn = endpoint->conn;

	*party = (struct vb_party){ endpoint->device ? &endpoint->device->lab : NULL,
				    endpoint->own_qpn, qp ? qp->lab.nth : 0 };
	if (!conn)
		return;
	party->peer_lid = conn->path.dlid;
	if (conn->remote.any.sa_family)
		vb_address_to_gid(&conn->remote, party->peer_gid);
	else
		memcpy(party->peer_gid, conn->path.dgid.raw, VB_GID_LEN);
}

static void identify(struct vb_subject *subject, struct vb_party *party)
{
	vb_endpoint_identify(endpoint_of(subject), party);
}

/*
 * Each side is to think that the other left, so ours does not wait for the peer's answer. A DREQ
 * alone stops no traffic: whoever leaves also takes its QP to Error, as closing a stream does.
 */
static void disconnect(struct vb_subject *subject, const struct vb_rule *rule)
{
	struct vb_endpoint *endpoint = endpoint_of(subject);
	struct vb_qp *qp = vb_qp_find(endpoint->device, endpoint->own_qpn);

	if (vb_endpoint_disconnect(endpoint, NULL, 0) || vb_endpoint_is_iwarp(endpoint))
		return;
	if (qp)
		vb_qp_enter(qp, IBV_QPS_ERR);
	endpoint->conn->handler(endpoint->conn, &(struct vb_conn_event){ .type = VB_CONN_CLOSED });
}

void vb_endpoint_lab_follow(struct vb_endpoint *endpoint)
{
	static const struct vb_subject_type type = { VB_BIT(VB_ACTION_DISCONNECT), identify,
						     disconnect };

	if (endpoint->state == VB_EP_CONNECTED && !vb_endpoint_is_datagram(endpoint))
		vb_subject_add(&endpoint->subject, &type);
	else
		vb_subject_remove(&endpoint->subject);
}

static void add_rejection(struct vb_text *why, const struct vb_conn_event *event)
{
	switch (event->rejection) {
	case VB_REJECT_NO_SERVICE:
		vb_text_add(why, "nothing listens there");
		break;
	case VB_REJECT_STALE:
		vb_text_add(why, "the peer still knows this QP number from an earlier connection");
		break;
	case VB_REJECT_CONSUMER:
		vb_text_add(why, "the peer's program refused it, destroyed it or exited, or its "
				 "backlog was full");
		break;
	default:
		if (event->reason == VB_CM_REJ_TIMEOUT)
			vb_text_add(why, "the peer gave up, or went away, before it was answered");
		else if (event->reason == VB_CM_REJ_INVALID_MTU)
			vb_text_add(why, "the peer cannot use the path's MTU");
		else
			vb_text_add(why, "the peer's connection manager gave reason %d",
				    event->reason);
	}
}

static void add_partitions(struct vb_text *why, const struct vb_port *port)
{
	struct vb_text keys = { 0 };

	for (int i = 0; i < port->attr.pkey_tbl_len; i++)
		if (port->pkeys[i] & VB_PKEY_PARTITION)
			vb_text_add(&keys, " 0x%04x", port->pkeys[i]);
	if (port->attr.link_layer == IBV_LINK_LAYER_INFINIBAND &&
	    strcmp(keys.chars, " 0xffff") != 0)
		vb_text_add(why,
			    "; both ports must be in one partition, and one of them as a full "
			    "member (0x8000). This port's P_Keys are%s",
			    keys.chars);
}

void vb_endpoint_explain(const struct vb_endpoint *endpoint, const struct vb_conn_event *event)
{
	char peer[VB_ADDRESS_TEXT_LEN] = "a service";
	struct vb_text why = { 0 };

	if (!event->status || event->type == VB_CONN_JOINED)
		return;
	if (event->rejection)
		add_rejection(&why, event);
	else if (event->status == -ETIMEDOUT && event->type == VB_CONN_RESOLVED)
		vb_text_add(&why, "the subnet administrator did not answer the path lookup");
	else if (event->status == -ETIMEDOUT)
		vb_text_add(&why, "the peer did not answer in time");
	else if (event->status == -ECONNRESET)
		vb_text_add(&why,
			    "it was broken off, by an error on either side or the peer's exit");
	else if (event->status == -EHOSTUNREACH)
		vb_text_add(&why, "no path leads there");
	else
		vb_text_add(&why, "%s", strerror(-event->status));
	if (event->status == -EHOSTUNREACH)
		add_partitions(&why, &endpoint->device->port);
	if (endpoint->conn->remote.any.sa_family)
		vb_address_text(&endpoint->conn->remote, peer);
	vb_lab_explain("the connection with %s %s: %s", peer,
		       event->rejection		       ? "was rejected"
		       : event->type == VB_CONN_CLOSED ? "ended badly"
						       : "failed",
		       why.chars);
}

void vb_endpoint_explain_refusal(const struct vb_endpoint *listener)
{
	vb_lab_explain("a connection request to port %u is rejected: %s",
		       vb_address_port(&listener->conn->local),
		       listener->backlog_room ? "memory is short"
					      : "the backlog is full of requests not yet fetched");
}
