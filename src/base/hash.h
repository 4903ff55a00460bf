/* An intrusive hash table with 64-bit keys. Zeroed, it is empty; inserting never fails. */
#ifndef VB_BASE_HASH_H
#define VB_BASE_HASH_H

#include "base/base.h"

struct vb_hash_node {
	struct vb_hash_node *next;
	uint64_t key;
};

struct vb_hash {
	struct vb_hash_node **buckets; /* NULL while `only_bucket` serves */
	struct vb_hash_node *only_bucket;
	uint32_t mask;
	uint32_t count;
};

/* Several nodes may share a key. */
void vb_hash_insert(struct vb_hash *hash, struct vb_hash_node *node, uint64_t key);
/* Does nothing to a node that is not in the table. */
void vb_hash_remove(struct vb_hash *hash, struct vb_hash_node *node);
/* Visits every node: NULL gives the first. Fetch the next before removing one. */
struct vb_hash_node *vb_hash_next(const struct vb_hash *hash, const struct vb_hash_node *node);
/* Forgets every node and frees the buckets. */
void vb_hash_clear(struct vb_hash *hash);
/* The same, and frees the entries, each of which has its node at this offset. */
void vb_hash_free_all(struct vb_hash *hash, size_t node_offset);

/* FNV-1a. */
static inline uint64_t vb_hash_text(const char *text)
{
	uint64_t hash = 0xcbf29ce484222325;

	for (; *text; text++)
		hash = (hash ^ (uint8_t)*text) * 0x100000001b3;
	return hash;
}

static inline uint32_t vb_hash_bucket(const struct vb_hash *hash, uint64_t key)
{
	return (uint32_t)(((key ^ key >> 32) * 0x9e3779b97f4a7c15ULL) >> 32) & hash->mask;
}

static inline struct vb_hash_node *vb_hash_match(struct vb_hash_node *node, uint64_t key)
{
	while (node && node->key != key)
		node = node->next;
	return node;
}

static inline struct vb_hash_node *vb_hash_find(const struct vb_hash *hash, uint64_t key)
{
	return vb_hash_match(
		hash->buckets ? hash->buckets[vb_hash_bucket(hash, key)] : hash->only_bucket, key);
}

/* The next node with the same key, or NULL. */
static inline struct vb_hash_node *vb_hash_find_next(const struct vb_hash_node *node)
{
	return vb_hash_match(node->next, node->key);
}

#endif
