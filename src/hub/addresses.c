/* The GIDs that the fabric's members have. */
#include <string.h>

#include "base/alloc.h"
#include "base/bytes.h"
#include "base/cluster.h"
#include "base/hash.h"
#include "hub/internal.h"

struct address {
	struct vb_hash_node node;
	uint8_t gid[VB_GID_LEN];
	uint32_t members;
};

static struct vb_hash addresses;

static uint64_t key_of(const uint8_t gid[VB_GID_LEN])
{
	return vb_be64(gid) * 31 + vb_be64(gid + 8);
}

static struct address *find(const uint8_t gid[VB_GID_LEN])
{
	for (struct vb_hash_node *node = vb_hash_find(&addresses, key_of(gid)); node;
	     node = vb_hash_find_next(node)) {
		struct address *address = vb_container_of(node, struct address, node);

		if (memcmp(address->gid, gid, VB_GID_LEN) == 0)
			return address;
	}
	return NULL;
}

void vb_hub_add_gids(struct vb_hello *hello)
{
	for (uint32_t i = 0; i < hello->gid_count; i++) {
		struct address *address = find(hello->gids[i]);

		if (!address)
			address = vb_alloc(sizeof(*address));
		if (!address) {
			hello->gid_count = i;
			return;
		}
		if (address->members++)
			continue;
		memcpy(address->gid, hello->gids[i], VB_GID_LEN);
		vb_hash_insert(&addresses, &address->node, key_of(address->gid));
	}
}

void vb_hub_remove_gids(const struct vb_hello *hello)
{
	for (uint32_t i = 0; i < hello->gid_count; i++) {
		struct address *address = find(hello->gids[i]);

		if (--address->members)
			continue;
		vb_hash_remove(&addresses, &address->node);
		vb_free(address);
	}
}

static bool lists_gid(const struct vb_hub_member *member, const uint8_t gid[VB_GID_LEN])
{
	const struct vb_hello *hello = &vb_hub_client_of(member)->hello;

	for (uint32_t i = 0; i < hello->gid_count; i++)
		if (memcmp(hello->gids[i], gid, VB_GID_LEN) == 0)
			return true;
	return false;
}

/* What no hello lists: the rest of 127/8, and addresses added to the hub's namespace since. */
static bool is_everyones(const uint8_t gid[VB_GID_LEN], bool even_rails)
{
	union vb_address address;

	vb_address_from_gid(&address, gid);
	return vb_address_is_loopback(&address) ||
	       (!even_rails && !vb_hub_in_folder() && vb_gid_check_local(gid) == 0);
}

bool vb_hub_member_has_gid(const struct vb_hub_member *member, const uint8_t gid[VB_GID_LEN])
{
	return lists_gid(member, gid) || is_everyones(gid, vb_hub_client_of(member)->hello.is_rail);
}

bool vb_hub_has_gid(const uint8_t gid[VB_GID_LEN])
{
	return find(gid) || is_everyones(gid, false) ||
	       vb_cluster_host_at(gid) & ~vb_cluster_down();
}
