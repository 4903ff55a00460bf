/*
 * Bit fields of management attributes. An attribute has dozens, of which any one user wants a few,
 * so they stay in wire order and are reached through a constant that gives position and width.
 */
#ifndef VB_WIRE_FIELD_H
#define VB_WIRE_FIELD_H

#include <stdint.h>

/* `offset` counts bits from the top of the first byte, as the specification's tables do. */
#define VB_FIELD(offset, width) ((offset) << 10 | (width))
/* A field of an attribute that starts `bytes` into a record. */
#define VB_FIELD_AT(bytes, field) ((field) + VB_FIELD((bytes)*8, 0))

static inline unsigned vb_field_offset(unsigned field)
{
	return field >> 10;
}

static inline unsigned vb_field_width(unsigned field)
{
	return field & 0x3ff;
}

/* For fields that touch at most 8 bytes. */
uint64_t vb_field_get(const uint8_t *bytes, unsigned field);
void vb_field_set(uint8_t *bytes, unsigned field, uint64_t value);
/* Stores the field's largest value in place of one that does not fit, as counters require. */
void vb_field_set_saturating(uint8_t *bytes, unsigned field, uint64_t value);

#endif
