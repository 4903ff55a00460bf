/* Unpredictable numbers for keys, sequence numbers and identifiers. Hold the lock. */
#ifndef VB_BASE_RANDOM_H
#define VB_BASE_RANDOM_H

#include "base/base.h"

uint32_t vb_random32(void);
uint64_t vb_random64(void);
/* Makes the numbers above repeatable, for simulations. */
void vb_random_seed(uint64_t seed);

/* The next number of a repeatable sequence of the caller's own; any seed will do as `state`. */
uint64_t vb_random_step(uint64_t *state);

#endif
