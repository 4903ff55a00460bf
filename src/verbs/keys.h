/* The key table: what each lkey and rkey grants. */
#ifndef VB_VERBS_KEYS_H
#define VB_VERBS_KEYS_H

#include "memory/pin.h"
#include "verbs/verbs.h"

#define VB_KEY_SLOTS (1U << 18)
#define VB_MAX_MW (VB_KEY_SLOTS / 4)
#define VB_MAX_MR (VB_KEY_SLOTS - VB_MAX_MW)

enum vb_key_kind {
	VB_KEY_FREE,
	VB_KEY_INVALID, /* allocated, but granting nothing: unbound or invalidated */
	VB_KEY_REGION,
	VB_KEY_NULL_REGION, /* reads as zeroes and discards writes */
	VB_KEY_WINDOW,
};

/*
 * Shards read an entry without the control lock, once they have noted their loop's bit in it. It
 * changes only while it is closed, and closing it claims those loops.
 */
struct vb_key {
	_Atomic uint64_t readers; /* 0 while closed; otherwise with the control loop's bit */
	uint32_t key;
	uint32_t kind : 8;
	uint32_t qpn : 24; /* the only QP that may use a type 2 window; otherwise 0 */
	uint32_t pd;	   /* the protection domain's number */
	uint32_t access;   /* enum ibv_access_flags */
	atomic_uint closings;
	uint32_t next_free;
	uint64_t iova;
	uint64_t length;
	uint64_t address; /* at which the byte at `iova` was registered */
	const struct vb_pin *pin;
};

void vb_key_open(struct vb_key *entry);
void vb_key_close(struct vb_key *entry);
bool vb_key_add_reader(struct vb_key *entry, uint64_t loop_bit);

/* False if it is closed, and so grants nothing. */
static inline bool vb_key_is_readable(struct vb_key *entry, uint64_t loop_bit)
{
	return vb_likely(atomic_load_explicit(&entry->readers, memory_order_acquire) & loop_bit) ||
	       vb_key_add_reader(entry, loop_bit);
}

/* For a range that the entry grants. */
static inline struct vb_span vb_key_span(const struct vb_key *entry, uint64_t iova, size_t length)
{
	return (struct vb_span){ entry->pin, vb_pointer(entry->address + (iova - entry->iova)),
				 length };
}

/* Why an access was refused, in the order of checking. */
enum vb_denial {
	VB_GRANTED,
	VB_DENIED_KEY,
	VB_DENIED_PD, /* or a window bound to another QP */
	VB_DENIED_RIGHTS,
	VB_DENIED_WRAP,
	VB_DENIED_BOUNDS,
	VB_DENIED_UNMAPPED,  /* granted, but the pages are gone */
	VB_DENIED_OPERATION, /* only for invalidating: a key of this kind cannot be */
};

#define VB_REMOTE_RIGHTS                                                                           \
	(IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

struct vb_access {
	uint32_t key;
	uint32_t pd;
	uint32_t qpn;
	uint32_t rights; /* 0 for a local read */
	uint64_t iova;
	uint64_t length;
};

struct vb_keys {
	struct vb_key *table; /* VB_KEY_SLOTS entries */
	uint32_t secret;
	void **owners; /* the region or window behind each slot */
	uint32_t slots_used, free_count, first_free, last_free;
};

static inline uint32_t vb_key_slot(uint32_t secret, uint32_t key)
{
	return ((key >> 8) ^ secret) & (VB_KEY_SLOTS - 1);
}

/* The check behind every access to registered memory. */
static inline enum vb_denial vb_key_check(const struct vb_key *entry,
					  const struct vb_access *access)
{
	bool remote = access->rights & VB_REMOTE_RIGHTS;
	uint64_t offset = access->iova - entry->iova;

	if (entry->key != access->key || entry->kind < VB_KEY_REGION ||
	    entry->kind == (remote ? VB_KEY_NULL_REGION : VB_KEY_WINDOW))
		return VB_DENIED_KEY;
	if (entry->pd != access->pd || (entry->qpn && entry->qpn != access->qpn))
		return VB_DENIED_PD;
	if (access->rights & ~entry->access)
		return VB_DENIED_RIGHTS;
	if (access->length && access->iova + (access->length - 1) < access->iova)
		return VB_DENIED_WRAP;
	if (access->iova < entry->iova || offset > entry->length ||
	    access->length > entry->length - offset)
		return VB_DENIED_BOUNDS;
	return VB_GRANTED;
}

int vb_keys_init(struct vb_keys *keys);
void vb_keys_fini(struct vb_keys *keys);
/* An entry with a fresh, unpredictable key that grants nothing yet; NULL when the table is full. */
struct vb_key *vb_key_claim(struct vb_keys *keys, void *owner);
void vb_key_release(struct vb_keys *keys, struct vb_key *entry);

static inline struct vb_key *vb_key_entry(const struct vb_keys *keys, uint32_t key)
{
	return &keys->table[vb_key_slot(keys->secret, key)];
}

#endif
