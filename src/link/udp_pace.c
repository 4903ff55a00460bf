/*
 * UC and UD rely on a lossless fabric, which an Ethernet switch provides with pause frames. Between
 * loopback sockets we stand in for those: the sender puts marks among its packets, the receiver
 * echoes each as it reads it, and the sender stays within a window of the last echo.
 */
#include "base/bytes.h"
#include "base/sys.h"
#include "link/udp_private.h"

enum {
	MARK = 0x4d41524b,
	ECHO = 0x4543484f,
	MARKS_PER_WINDOW = 4,
};

/* A receiver that takes longer is dead or stopped, and loses what its socket cannot hold. */
#define PATIENCE VB_SECOND

static void send_mark(struct vb_udp *udp, uint16_t port, uint32_t kind, uint32_t total)
{
	uint8_t mark[VB_UDP_MARK_LEN];
	union vb_address to;

	vb_put_be32(mark, kind);
	vb_put_be32(mark + 4, total);
	vb_address_from_gid(&to, vb_udp_loopback_path.dgid);
	vb_address_set_port(&to, port);
	vb_sys(SYS_sendto, udp->watch.fd, mark, sizeof(mark), MSG_DONTWAIT, &to,
	       vb_address_size(&to));
}

static void patience_ended(struct vb_timer *timer)
{
	struct vb_udp_link *link = vb_container_of(timer, struct vb_udp_link, patience);

	link->unresponsive = true;
	link->udp->sink->space(link->udp->sink, &link->link);
}

bool vb_udp_pace_allows(struct vb_udp_link *link)
{
	if (link->paced - link->echoed < link->link.window || link->unresponsive)
		return true;
	if (!vb_timer_armed(&link->patience)) {
		link->patience.expired = patience_ended;
		vb_timer_after(&link->patience, PATIENCE);
	}
	return false;
}

void vb_udp_pace_count(struct vb_udp_link *link, uint32_t len)
{
	link->paced += vb_link_packet_cost(len);
	if (link->paced - link->marked < link->link.window / MARKS_PER_WINDOW)
		return;
	link->marked = link->paced;
	vb_udp_send_batch(link->udp);
	send_mark(link->udp, link->port, MARK, link->marked);
}

void vb_udp_pace_receive(struct vb_udp *udp, const uint8_t mark[VB_UDP_MARK_LEN], uint16_t port)
{
	struct vb_udp_link *link = vb_udp_find_link(udp, vb_udp_loopback_path.dgid, port);
	uint32_t kind = vb_be32(mark);
	uint32_t total = vb_be32(mark + 4);

	if (kind == MARK) {
		send_mark(udp, port, ECHO, total);
	} else if (kind == ECHO && link && total - link->echoed <= link->marked - link->echoed) {
		link->echoed = total;
		link->unresponsive = false;
		vb_timer_cancel(&link->patience);
		udp->sink->space(udp->sink, &link->link);
	} else {
		udp->sink->damaged(udp->sink);
	}
}
