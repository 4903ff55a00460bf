/*
 * memory/ lets the device reach registered memory as an adapter does: by the pages, whatever the
 * program then does to the addresses.
 *
 * A pin stands for the pages of one registration. Nearly always they are in place, and the device
 * uses their address. libc's calls that would take them away come to us first (libc_hooks.c,
 * system_calls.c), and the pages are moved aside or followed (relocate.c). From then on each access
 * looks them up (displaced.c). nofault.h catches the faults that remain.
 *
 * Memory of another kind than the host's has a pin too (dmabuf.h, cuda.h). If the processor cannot
 * reach it, the pin is never in place, so the host's accesses pay nothing for it.
 *
 * Those calls come from anywhere, also from inside malloc and signal handlers, so they take neither
 * a loop's lock nor memory from malloc. Pins come and go under the control lock; an access needs
 * any.
 */
#ifndef VB_MEMORY_PIN_H
#define VB_MEMORY_PIN_H

#include <stdatomic.h>

#include "base/lock.h"
#include "memory/copier.h"

#define VB_UNMAP_FRAMES 24

struct vb_memory_copy {
	uintptr_t at;
	size_t length;
	void *to;	  /* gets what was there, */
	const void *from; /* or is put there, the last bytes last */
	uint64_t (*change)(const void *how, uint64_t value);
	const void *how;
};

struct vb_pin;

/* `copy` and `is_current` are NULL for a kind whose pins are in place. Any lock may be held. */
struct vb_memory_kind {
	/* Copies in either direction, or both with `change`; false if the memory is gone. */
	bool (*copy)(const struct vb_pin *pin, const struct vb_memory_copy *copy);
	bool (*is_current)(const struct vb_pin *pin, uintptr_t at, size_t length);
	const char *freed_by;
	void (*destroy)(struct vb_postponed *release);
};

struct vb_pin {
	atomic_uint displaced;	 /* its pieces that are not simply where they were registered */
	struct vb_piece *pieces; /* in the order of the registered addresses */
	struct vb_list node;
	struct vb_postponed release;
	void **unmap_stack; /* NULL, or VB_UNMAP_FRAMES of the latest call that took its pages */
	const struct vb_memory_kind *kind; /* NULL for the host's */
};

/* For memory that is reached by its address: on demand, or our own. */
extern const struct vb_pin vb_unpinned;

/* Call without the lock, before the first pin. It warns if libc cannot be watched. */
void vb_pins_prepare(void);
/* Faults pages in, without the lock: -EFAULT if any is missing or does not allow the access. */
int vb_pages_populate(void *address, size_t length, bool writable);

/* NULL if there is no memory. With `traced`, the pin gets an unmap_stack. */
struct vb_pin *vb_pin_create(const void *address, size_t length, bool traced);
/* The pages that only this pin kept are freed as the lock is released. */
void vb_pin_destroy(struct vb_pin *pin);

/* What has become of pages that the program has given up. */
struct vb_staleness {
	const char *call; /* such as "munmap"; NULL if they are all still the program's */
	bool lost;	  /* some could not be kept */
};

struct vb_staleness vb_pin_staleness(const struct vb_pin *pin, const void *address, size_t length);

/*
 * Between these two, pages that are in place stay there. Whoever is about to move some marks their
 * pin and then waits for the access to end, so an access must not allocate, wait or nest. The
 * mover's membarrier stands for the fence that is left out here.
 */
static inline void vb_access_begin(void)
{
	atomic_store_explicit(&vb_thread.held->accessing, true, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
}

static inline void vb_access_end(void)
{
	atomic_store_explicit(&vb_thread.held->accessing, false, memory_order_release);
}

static inline bool vb_pin_in_place(const struct vb_pin *pin)
{
	return !atomic_load_explicit(&pin->displaced, memory_order_acquire);
}

/* Registered bytes, named by the address that they were registered at. */
struct vb_span {
	const struct vb_pin *pin;
	uint8_t *at;
	size_t length;
};

bool vb_read_displaced(const struct vb_pin *pin, uint8_t *at, size_t length, void *to);
bool vb_write_displaced(const struct vb_pin *pin, uint8_t *at, size_t length, const void *from);

/* Each of the next three is an access of its own, and returns false if the pages are gone. */

/* `copier` may be NULL. */
VB_INLINE bool vb_span_read(struct vb_span span, void *to, struct vb_copier *copier)
{
	vb_access_begin();
	bool done = vb_pin_in_place(span.pin) && vb_copy_by(copier, to, span.at, span.length);
	vb_access_end();
	return vb_likely(done) || vb_read_displaced(span.pin, span.at, span.length, to);
}

/* As vb_place. */
VB_INLINE bool vb_span_write(struct vb_span span, const void *from)
{
	vb_access_begin();
	bool done = vb_pin_in_place(span.pin) && vb_place(span.at, from, span.length);
	vb_access_end();
	return vb_likely(done) || vb_write_displaced(span.pin, span.at, span.length, from);
}

/* Replaces an aligned 64-bit word, atomically against the program too. */
bool vb_span_update(struct vb_span span, uint64_t (*change)(const void *how, uint64_t value),
		    const void *how, uint64_t *original);

/*
 * Tells other processes the addresses of pinned pages: within an access, and only of those in
 * place. Zeroed, it is ready for use.
 */
struct vb_exporter {
	void (*withdraw)(struct vb_exporter *exporter);
	struct vb_list node;
	long process;
};

/*
 * `withdraw` returns once nobody can use those addresses. It is called on any thread, from within
 * libc. Adding an exporter twice adds it once.
 */
void vb_exporter_add(struct vb_exporter *exporter, void (*withdraw)(struct vb_exporter *));
void vb_exporter_remove(struct vb_exporter *exporter);

#endif
