/* Counters that other processes read. */
#ifndef VB_BASE_COUNTER_H
#define VB_BASE_COUNTER_H

#include <stdatomic.h>
#include <stdint.h>

/* There is one writer, so this needs no locked instruction. */
static inline void vb_counter_add(_Atomic uint64_t *counter, uint64_t amount)
{
	atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount,
			      memory_order_relaxed);
}

#endif
