#include "verbs/keys.h"

#include <sys/mman.h>

#include "base/random.h"

#define TABLE_BYTES (VB_KEY_SLOTS * (sizeof(struct vb_key) + sizeof(void *)))
/* A freed slot rests behind this many others, so that a stale key meets an empty entry. */
#define RESTING_SLOTS 1024

int vb_keys_init(struct vb_keys *keys)
{
	struct vb_key *table = mmap(NULL, TABLE_BYTES, PROT_READ | PROT_WRITE,
				    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (table == MAP_FAILED)
		return -ENOMEM;
	*keys = (struct vb_keys){ .table = table,
				  .secret = vb_random32(),
				  .owners = (void **)(table + VB_KEY_SLOTS) };
	return 0;
}

void vb_keys_fini(struct vb_keys *keys)
{
	munmap(keys->table, TABLE_BYTES);
}

/* The bits that do not name the slot are random. Programs take 0 and ~0 to mean "no key". */
static uint32_t fresh_key(const struct vb_keys *keys, uint32_t slot, uint32_t previous)
{
	const uint32_t slot_bits = (VB_KEY_SLOTS - 1) << 8;
	uint32_t key;

	do {
		key = (vb_random32() & ~slot_bits) | (((slot ^ keys->secret) << 8) & slot_bits);
	} while (key >> 8 == 0 || key >> 8 == UINT32_MAX >> 8 || key >> 8 == previous >> 8);
	return key;
}

struct vb_key *vb_key_claim(struct vb_keys *keys, void *owner)
{
	struct vb_key *entry;
	uint32_t slot;

	if (keys->free_count <= RESTING_SLOTS && keys->slots_used < VB_KEY_SLOTS) {
		slot = keys->slots_used++;
	} else if (keys->free_count) {
		slot = keys->first_free;
		keys->first_free = keys->table[slot].next_free;
		keys->free_count--;
	} else {
		return NULL;
	}
	entry = &keys->table[slot];
	entry->key = fresh_key(keys, slot, entry->key);
	entry->kind = VB_KEY_INVALID;
	entry->qpn = 0;
	entry->pd = entry->access = 0;
	entry->iova = entry->length = entry->address = 0;
	entry->pin = NULL;
	keys->owners[slot] = owner;
	return entry;
}

void vb_key_open(struct vb_key *entry)
{
	atomic_store_explicit(&entry->readers, vb_control_loop.bit, memory_order_release);
}

void vb_key_close(struct vb_key *entry)
{
	vb_claim_some(atomic_exchange(&entry->readers, 0));
	entry->closings++;
}

bool vb_key_add_reader(struct vb_key *entry, uint64_t loop_bit)
{
	uint64_t readers = entry->readers;

	while (readers &&
	       !atomic_compare_exchange_weak(&entry->readers, &readers, readers | loop_bit))
		continue;
	return readers;
}

void vb_key_release(struct vb_keys *keys, struct vb_key *entry)
{
	uint32_t slot = (uint32_t)(entry - keys->table);

	entry->kind = VB_KEY_FREE;
	keys->owners[slot] = NULL;
	if (keys->free_count++)
		keys->table[keys->last_free].next_free = slot;
	else
		keys->first_free = slot;
	keys->last_free = slot;
}
