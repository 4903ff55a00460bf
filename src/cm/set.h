/* A set of small numbers: members of a fabric, or blocks of ports. */
#ifndef VB_CM_SET_H
#define VB_CM_SET_H

#include <stdbool.h>
#include <stdint.h>

#define VB_CM_SET_SIZE 1024

struct vb_cm_set {
	uint64_t words[VB_CM_SET_SIZE / 64];
};

static inline bool vb_cm_set_has(const struct vb_cm_set *set, uint32_t number)
{
	return set->words[number / 64] >> number % 64 & 1;
}

static inline void vb_cm_set_add(struct vb_cm_set *set, uint32_t number)
{
	set->words[number / 64] |= UINT64_C(1) << number % 64;
}

static inline void vb_cm_set_remove(struct vb_cm_set *set, uint32_t number)
{
	set->words[number / 64] &= ~(UINT64_C(1) << number % 64);
}

#endif
