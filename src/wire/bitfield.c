#include "wire/bitfield.h"

#include <string.h>

static uint64_t load_member(const void *member, size_t size)
{
	switch (size) {
	case 1:
		return *(const uint8_t *)member;
	case 2:
		return *(const uint16_t *)member;
	case 4:
		return *(const uint32_t *)member;
	default:
		return *(const uint64_t *)member;
	}
}

static void store_member(void *member, size_t size, uint64_t value)
{
	switch (size) {
	case 1:
		*(uint8_t *)member = (uint8_t)value;
		break;
	case 2:
		*(uint16_t *)member = (uint16_t)value;
		break;
	case 4:
		*(uint32_t *)member = (uint32_t)value;
		break;
	default:
		*(uint64_t *)member = value;
	}
}

static uint64_t mask_of(const struct vb_bitfield *field)
{
	return UINT64_MAX >> (64 - field->bits);
}

/* The bits of the field's last byte that follow it. */
static unsigned int trailing_bits(const struct vb_bitfield *field)
{
	return 7 - (field->first_bit + field->bits - 1u) % 8;
}

static size_t end_byte(const struct vb_bitfield *field)
{
	return (field->first_bit + field->bits + 7u) / 8;
}

void vb_bitfields_decode(const struct vb_bitfield *layout, void *host, const uint8_t *wire)
{
	for (const struct vb_bitfield *field = layout; field->bits; field++) {
		void *member = (uint8_t *)host + field->member_offset;
		uint64_t value = 0;

		if (field->bits > 64) {
			memcpy(member, wire + field->first_bit / 8, field->bits / 8);
			continue;
		}
		for (size_t at = field->first_bit / 8; at < end_byte(field); at++)
			value = value << 8 | wire[at];
		store_member(member, field->member_size,
			     value >> trailing_bits(field) & mask_of(field));
	}
}

void vb_bitfields_encode(const struct vb_bitfield *layout, const void *host, uint8_t *wire)
{
	for (const struct vb_bitfield *field = layout; field->bits; field++) {
		const void *member = (const uint8_t *)host + field->member_offset;
		uint64_t value;

		if (field->bits > 64) {
			memcpy(wire + field->first_bit / 8, member, field->bits / 8);
			continue;
		}
		value = load_member(member, field->member_size) & mask_of(field);
		value <<= trailing_bits(field);
		for (size_t at = end_byte(field); value; value >>= 8)
			wire[--at] |= (uint8_t)value;
	}
}
