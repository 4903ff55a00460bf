/* --explain: why a connection failed. */
#include <string.h>

#include "endpoint/endpoint.h"
#include "lab/explain/explain.h"
#include "wire/cm.h"
#include "wire/smp.h"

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

void vb_explain_connection(struct vb_endpoint *endpoint, const struct vb_conn_event *event)
{
	char peer[VB_ADDRESS_TEXT_LEN] = "a service";
	struct vb_text why = { 0 };

	if (!event || !event->status || event->type == VB_CONN_JOINED)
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
