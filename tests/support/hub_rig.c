#include "support/hub_rig.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "hub/internal.h"

const struct vb_mad_addr hub_rig_own_port = { .gid = HUB_RIG_LOOPBACK,
					      .local_gid = HUB_RIG_LOOPBACK,
					      .qpn = VB_QPN_GSI,
					      .qkey = VB_QKEY_GSI,
					      .lid = 1,
					      .has_grh = 1 };
int hub_rig_clients;

void hub_rig_settle(void)
{
	while (vb_loop_progress(vb_thread.held))
		continue;
}

int hub_rig_connect(void)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends))
		abort();
	vb_hub_admit(ends[1]);
	return ends[0];
}

int hub_rig_join(uint32_t id, bool uses_network)
{
	struct vb_hello hello = { .id = id, .uses_network = uses_network };
	int fd = hub_rig_connect();

	memcpy(hello.build_id, vb_build_id, sizeof(hello.build_id));
	vb_message_write(fd, &(struct vb_message){ .body = &hello, .len = sizeof(hello) });
	hub_rig_settle();
	if (!vb_hub_find(id))
		abort();
	return fd;
}

/* In place of the hub's main.c. */

bool vb_hub_is_busy(void)
{
	return false;
}

void vb_hub_count_client(int change)
{
	hub_rig_clients += change;
}

bool vb_hub_is_claimed(uint32_t id)
{
	return vb_hub_find(id);
}

bool vb_hub_in_folder(void)
{
	return true;
}

bool vb_hub_accepts_proof(int fd)
{
	return true;
}

int vb_hub_join_socket(void)
{
	return STDERR_FILENO;
}
