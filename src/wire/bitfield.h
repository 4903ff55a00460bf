/* Layouts of big-endian bit fields, written once as a table that both decodes and encodes. */
#ifndef VB_WIRE_BITFIELD_H
#define VB_WIRE_BITFIELD_H

#include <stddef.h>
#include <stdint.h>

struct vb_bitfield {
	uint16_t member_offset;
	uint16_t first_bit; /* counted from the most significant bit of byte 0 */
	uint16_t bits;	    /* over 64: a string of bytes; 0 ends the table */
	uint16_t member_size;
};

#define VB_BITFIELD(type, member, byte, bit, width)                                                \
	{                                                                                          \
		offsetof(type, member), (byte)*8 + (bit), width, sizeof(((type *)0)->member)       \
	}

void vb_bitfields_decode(const struct vb_bitfield *layout, void *host, const uint8_t *wire);
/* The wire bytes must be zero to begin with. */
void vb_bitfields_encode(const struct vb_bitfield *layout, const void *host, uint8_t *wire);

#endif
