/* The datagrams that a member has put in its connection table's file, for want of room in its
 * socket. */
#include "hub/cm_internal.h"

#include "base/sys.h"

#include <fcntl.h>

/* A member that runs ends its batch sooner; this is for one that has been stopped. */
#define LOOK_AGAIN_AFTER (20 * VB_MILLISECOND)

bool vb_hub_cm_read_batch(struct vb_hub_cm_client *client, struct vb_cm_datagram *datagram)
{
	if (vb_sys(SYS_pread64, client->table_fd, datagram, sizeof(*datagram),
		   client->next_in_batch) != sizeof(*datagram) ||
	    !vb_mad_filter_matches(&vb_cm_filter, datagram->mad))
		return false;
	client->next_in_batch += sizeof(*datagram);
	return true;
}

static void pass_on(struct vb_hub_cm_client *client)
{
	struct vb_cm_datagram datagram;

	for (uint32_t i = 0; i < VB_CM_MAX_CONNECTIONS && vb_hub_cm_read_batch(client, &datagram);
	     i++)
		vb_hub_cm_take_datagram(client, &datagram);
}

static void look_again(struct vb_timer *timer)
{
	vb_hub_cm_batch_begins(vb_container_of(timer, struct vb_hub_cm_client, batch_timer), NULL);
}

int vb_hub_cm_batch_begins(struct vb_hub_cm_client *client, const void *body)
{
	pass_on(client);
	client->batch_timer.expired = look_again;
	vb_timer_after(&client->batch_timer, LOOK_AGAIN_AFTER);
	return 0;
}

int vb_hub_cm_batch_ends(struct vb_hub_cm_client *client, const void *body)
{
	uint64_t start = client->hello.batch_offset;

	pass_on(client);
	vb_timer_cancel(&client->batch_timer);
	vb_sys(SYS_fallocate, client->table_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start,
	       client->next_in_batch - start);
	client->next_in_batch += sizeof(struct vb_cm_datagram);
	return 0;
}
