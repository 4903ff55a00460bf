#include "base/hash.h"

#include "base/alloc.h"

#define FIRST_BUCKETS 16

static struct vb_hash_node **bucket_of(struct vb_hash *hash, uint64_t key)
{
	return hash->buckets ? &hash->buckets[vb_hash_bucket(hash, key)] : &hash->only_bucket;
}

static void link_node(struct vb_hash *hash, struct vb_hash_node *node)
{
	struct vb_hash_node **bucket = bucket_of(hash, node->key);

	node->next = *bucket;
	*bucket = node;
}

/* Without memory the chains just get longer. */
static void grow(struct vb_hash *hash)
{
	uint32_t size = hash->buckets ? (hash->mask + 1) * 2 : FIRST_BUCKETS;
	struct vb_hash grown = { vb_alloc_array(size, sizeof(void *)), NULL, size - 1,
				 hash->count };

	if (!grown.buckets)
		return;
	for (struct vb_hash_node *node = vb_hash_next(hash, NULL), *next; node; node = next) {
		next = vb_hash_next(hash, node);
		link_node(&grown, node);
	}
	vb_free(hash->buckets);
	*hash = grown;
}

void vb_hash_insert(struct vb_hash *hash, struct vb_hash_node *node, uint64_t key)
{
	if (hash->count > hash->mask + 1)
		grow(hash);
	node->key = key;
	link_node(hash, node);
	hash->count++;
}

void vb_hash_remove(struct vb_hash *hash, struct vb_hash_node *node)
{
	struct vb_hash_node **link = bucket_of(hash, node->key);

	while (*link && *link != node)
		link = &(*link)->next;
	if (!*link)
		return;
	*link = node->next;
	node->next = NULL;
	hash->count--;
}

struct vb_hash_node *vb_hash_next(const struct vb_hash *hash, const struct vb_hash_node *node)
{
	if (node && node->next)
		return node->next;
	if (!hash->buckets)
		return node ? NULL : hash->only_bucket;
	for (uint32_t i = node ? vb_hash_bucket(hash, node->key) + 1 : 0; i <= hash->mask; i++)
		if (hash->buckets[i])
			return hash->buckets[i];
	return NULL;
}

void vb_hash_clear(struct vb_hash *hash)
{
	vb_free(hash->buckets);
	*hash = (struct vb_hash){ 0 };
}

void vb_hash_free_all(struct vb_hash *hash, size_t node_offset)
{
	for (struct vb_hash_node *node = vb_hash_next(hash, NULL), *next; node; node = next) {
		next = vb_hash_next(hash, node);
		vb_free((char *)node - node_offset);
	}
	vb_hash_clear(hash);
}
