#include "wire/bitfield.h"

#include <string.h>

#include "wire/field.h"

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

static unsigned int position_of(const struct vb_bitfield *field)
{
	return VB_FIELD(field->first_bit, field->bits);
}

void vb_bitfields_decode(const struct vb_bitfield *layout, void *host, const uint8_t *wire)
{
	for (const struct vb_bitfield *field = layout; field->bits; field++) {
		void *member = (uint8_t *)host + field->member_offset;

		if (field->bits > 64)
			memcpy(member, wire + field->first_bit / 8, field->bits / 8);
		else
			store_member(member, field->member_size,
				     vb_field_get(wire, position_of(field)));
	}
}

void vb_bitfields_encode(const struct vb_bitfield *layout, const void *host, uint8_t *wire)
{
	for (const struct vb_bitfield *field = layout; field->bits; field++) {
		const void *member = (const uint8_t *)host + field->member_offset;

		if (field->bits > 64)
			memcpy(wire + field->first_bit / 8, member, field->bits / 8);
		else
			vb_field_set(wire, position_of(field),
				     load_member(member, field->member_size));
	}
}
