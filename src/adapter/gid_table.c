#include "adapter/gid_table.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "verbs/likeness.h"
#include "wire/ib_path.h"

/* Unless it imitates another. */
#define TABLE_LENGTH 32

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
	for (int i = 0; i < TABLE_LENGTH; i++)
		if (is_entry_of(&port->gids[i], host))
			return true;
	return false;
}

/* Only packets to other hosts need their source in the table, so other addresses make way. */
static int find_slot(const struct vb_port *port, const struct vb_host_address *host,
		     uint32_t netdev)
{
	for (int i = 0; i < TABLE_LENGTH; i++)
		if (!vb_gid_in_use(&port->gids[i]))
			return i;
	if (host->interface_index != netdev)
		return -ENOSPC;
	for (int i = TABLE_LENGTH - 1; i >= 0; i--)
		if (port->gids[i].interface_index != netdev)
			return i;

	char text[VB_ADDRESS_TEXT_LEN];

	vb_warn("%s cannot reach other hosts: the GID table holds %d of %s's addresses",
		vb_address_text(&host->address, text), TABLE_LENGTH, host->interface);
	return -ENOSPC;
}

static void fill(struct vb_gid *entry, const struct vb_host_address *host)
{
	entry->interface_index = host->interface_index;
	memcpy(entry->interface, host->interface, IF_NAMESIZE);
}

static bool add(struct vb_port *port, const struct vb_host_address *host, uint32_t netdev)
{
	int index = table_has(port, host) ? -EEXIST : find_slot(port, host, netdev);

	if (index < 0)
		return false;

	struct vb_gid *entry = &port->gids[index];

	vb_address_to_gid(&host->address, entry->gid.raw);
	entry->type = IBV_GID_TYPE_ROCE_V2;
	fill(entry, host);
	port->attr.gid_tbl_len = VB_MAX(port->attr.gid_tbl_len, index + 1);
	return true;
}

int vb_gid_table_update(struct vb_port *port, uint32_t netdev, bool is_rail)
{
	struct vb_host_address hosts[VB_MOST_ADDRESSES];
	int count = vb_host_addresses(hosts, VB_MOST_ADDRESSES);
	bool changed = false;

	if (count < 0)
		return count;
	vb_claim_all();
	/* Jobs within one host use entry 0, and must outlive a change of its network. */
	for (struct vb_gid *entry = port->gids + !netdev; entry < port->gids + TABLE_LENGTH;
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

enum scope {
	IPV4,
	LINK_LOCAL,
	GLOBAL,
	SCOPES
};

static enum scope scope_of(const uint8_t gid[VB_GID_LEN])
{
	if (vb_gid_is_ipv4(gid))
		return IPV4;
	return gid[0] == 0xfe && (gid[1] & 0xc0) == 0x80 ? LINK_LOCAL : GLOBAL;
}

/* The next of the host's addresses with that scope, from `*next` on. */
static const struct vb_host_address *take_address(const struct vb_host_address *hosts, int count,
						  int *next, enum scope scope, uint32_t netdev)
{
	uint8_t gid[VB_GID_LEN];

	while (*next < count) {
		const struct vb_host_address *host = &hosts[(*next)++];

		vb_address_to_gid(&host->address, gid);
		if (scope_of(gid) == scope && (!netdev || host->interface_index == netdev))
			return host;
	}
	return NULL;
}

int vb_gid_table_imitate(struct vb_port *port, const char *layout, uint32_t netdev)
{
	struct vb_host_address hosts[VB_MOST_ADDRESSES];
	int count = vb_host_addresses(hosts, VB_MOST_ADDRESSES), next[SCOPES] = { 0 };
	const struct vb_host_address *host = NULL, *first = hosts;
	union ibv_gid previous = { 0 };
	struct vb_like_gid like;
	bool changed = false;

	if (count < 0)
		return count;
	while (first < hosts + count - 1 && netdev && first->interface_index != netdev)
		first++;
	vb_claim_all();
	while (vb_likeness_next_gid(&layout, &like)) {
		struct vb_gid entry = { like.gid, like.type };
		enum scope scope = scope_of(like.gid.raw);

		if (memcmp(previous.raw, like.gid.raw, VB_GID_LEN) != 0)
			host = take_address(hosts, count, &next[scope], scope, netdev);
		previous = like.gid;
		if (host)
			vb_address_to_gid(&host->address, entry.gid.raw);
		if (count)
			fill(&entry, host ? host : first);
		changed |= memcmp(port->gids[like.index].gid.raw, entry.gid.raw, VB_GID_LEN) != 0;
		port->gids[like.index] = entry;
		port->attr.gid_tbl_len = VB_MAX(port->attr.gid_tbl_len, like.index + 1);
	}
	return changed;
}

bool vb_gid_is_imitated(const uint8_t gid[VB_GID_LEN])
{
	struct vb_device_configs configs;
	struct vb_like_gid like;

	if (!vb_likeness_is_on())
		return false;
	vb_setting_devices(&configs);
	for (const struct vb_device_config *at = configs.at; at < configs.at + configs.count; at++)
		for (const char *layout = vb_likeness_text(at->name, at->port, "gids");
		     layout && vb_likeness_next_gid(&layout, &like);)
			if (!memcmp(like.gid.raw, gid, VB_GID_LEN))
				return true;
	return false;
}
