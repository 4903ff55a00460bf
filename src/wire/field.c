#include "wire/field.h"

static uint64_t largest(unsigned field)
{
	return UINT64_MAX >> (64 - vb_field_width(field));
}

static unsigned end_of(unsigned field)
{
	return vb_field_offset(field) + vb_field_width(field);
}

static uint64_t load_touched_bytes(const uint8_t *bytes, unsigned field)
{
	uint64_t window = 0;

	for (unsigned i = vb_field_offset(field) / 8; i * 8 < end_of(field); i++)
		window = window << 8 | bytes[i];
	return window;
}

uint64_t vb_field_get(const uint8_t *bytes, unsigned field)
{
	return load_touched_bytes(bytes, field) >> (-end_of(field) % 8) & largest(field);
}

void vb_field_set(uint8_t *bytes, unsigned field, uint64_t value)
{
	unsigned shift = -end_of(field) % 8;
	uint64_t mask = largest(field) << shift;
	uint64_t window = (load_touched_bytes(bytes, field) & ~mask) | (value << shift & mask);

	for (unsigned i = (end_of(field) + 7) / 8; i > vb_field_offset(field) / 8; i--) {
		bytes[i - 1] = (uint8_t)window;
		window >>= 8;
	}
}

void vb_field_set_saturating(uint8_t *bytes, unsigned field, uint64_t value)
{
	vb_field_set(bytes, field, value < largest(field) ? value : largest(field));
}
