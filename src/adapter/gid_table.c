#include "adapter/gid_table.h"

#include <string.h>

#include "base/log.h"

#define MOST_ADDRESSES 256

static bool is_entry_of(const struct vb_gid *entry, const struct vb_host_address *host)
{
	uint8_t gid[VB_GID_LEN];

	vb_address_to_gid(&host->address, gid);
	return entry->interface_index == host->interface_index &&
	       !memcmp(entry->gid.raw, gid, VB_GID_LEN);
}

static bool host_has(const struct vb_host_address *hosts, int count, const struct vb_gid *entry)
{
	for (int i = 0; i < count; i++)
		if (is_entry_of(entry, &hosts[i]))
			return true;
	return false;
}

static bool table_has(const struct vb_port *port, const struct vb_host_address *host)
{
	for (int i = 0; i < VB_MAX_GIDS; i++)
		if (is_entry_of(&port->gids[i], host))
			return true;
	return false;
}

/* Only packets to other hosts need their source in the table, so other addresses make way. */
static int find_slot(const struct vb_port *port, const struct vb_host_address *host,
		     uint32_t netdev)
{
	for (int i = 0; i < VB_MAX_GIDS; i++)
		if (!vb_gid_in_use(&port->gids[i]))
			return i;
	if (host->interface_index != netdev)
		return -ENOSPC;
	for (int i = VB_MAX_GIDS - 1; i >= 0; i--)
		if (port->gids[i].interface_index != netdev)
			return i;

	char text[VB_ADDRESS_TEXT_LEN];

	vb_warn("%s cannot reach other hosts: the GID table holds %d of %s's addresses",
		vb_address_text(&host->address, text), VB_MAX_GIDS, host->interface);
	return -ENOSPC;
}

static bool add(struct vb_port *port, const struct vb_host_address *host, uint32_t netdev)
{
	int index = table_has(port, host) ? -EEXIST : find_slot(port, host, netdev);

	if (index < 0)
		return false;

	struct vb_gid *entry = &port->gids[index];

	vb_address_to_gid(&host->address, entry->gid.raw);
	entry->type = IBV_GID_TYPE_ROCE_V2;
	entry->interface_index = host->interface_index;
	memcpy(entry->interface, host->interface, IF_NAMESIZE);
	port->attr.gid_tbl_len = VB_MAX(port->attr.gid_tbl_len, index + 1);
	return true;
}

int vb_gid_table_update(struct vb_port *port, uint32_t netdev, bool is_rail)
{
	struct vb_host_address hosts[MOST_ADDRESSES];
	int count = vb_host_addresses(hosts, MOST_ADDRESSES);
	bool changed = false;

	if (count < 0)
		return count;
	vb_claim_all();
	/* Jobs within one host use entry 0, and must outlive a change of its network. */
	for (struct vb_gid *entry = port->gids + !netdev; entry < port->gids + VB_MAX_GIDS;
	     entry++) {
		if (vb_gid_in_use(entry) && !host_has(hosts, count, entry)) {
			*entry = (struct vb_gid){ 0 };
			changed = true;
		}
	}
	/* Index 0 must work for any peer, so those that other hosts can reach come first. */
	for (int on_netdev = 1; on_netdev >= is_rail; on_netdev--)
		for (int i = 0; i < count; i++)
			if ((hosts[i].interface_index == netdev) == on_netdev)
				changed |= add(port, &hosts[i], netdev);
	port->attr.gid_tbl_len = VB_MAX(port->attr.gid_tbl_len, 1);
	return changed;
}
