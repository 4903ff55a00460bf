#include "lab/trace/reader.h"

#include "base/bytes.h"
#include "wire/pcap.h"

/* pcapng */
#define BYTE_ORDER_MAGIC 0x1a2b3c4dU
enum {
	SECTION_BLOCK = 0x0a0d0d0a,
	INTERFACE_BLOCK = 1,
	PACKET_BLOCK = 6,
	BLOCK_OVERHEAD = 12,
	INTERFACE_FIELDS_LEN = 8,
	PACKET_FIELDS_LEN = 20,
	RESOLUTION_OPTION = 9,
	RESOLUTION_IS_BINARY = 0x80,
};

static uint32_t word(const struct vb_capture_reader *reader, const uint8_t *p)
{
	return reader->swapped ? __builtin_bswap32(vb_be32(p)) : vb_be32(p);
}

static uint16_t half_word(const struct vb_capture_reader *reader, const uint8_t *p)
{
	return reader->swapped ? __builtin_bswap16(vb_be16(p)) : vb_be16(p);
}

bool vb_capture_open(struct vb_capture_reader *reader, const uint8_t *file, size_t size)
{
	*reader = (struct vb_capture_reader){ file, file };
	if (size < sizeof(struct vb_pcap_header))
		return false;
	reader->end = file + size;
	reader->next_generation = vb_be32(file) == SECTION_BLOCK;
	if (reader->next_generation)
		return true;
	reader->swapped = file[0] != VB_PCAP_MICROSECONDS >> 24;
	reader->interfaces[0].tick = word(reader, file) == VB_PCAP_NANOSECONDS ? 1e-9 : 1e-6;
	reader->interfaces[0].link_type =
		word(reader, file + offsetof(struct vb_pcap_header, link_type)) & UINT16_MAX;
	reader->at += sizeof(struct vb_pcap_header);
	return word(reader, file) == VB_PCAP_MICROSECONDS ||
	       word(reader, file) == VB_PCAP_NANOSECONDS;
}

static int next_record(struct vb_capture_reader *reader, struct vb_frame *frame)
{
	const size_t header_len = sizeof(struct vb_pcap_record);
	const uint8_t *record = reader->at;
	size_t left = (size_t)(reader->end - record);

	if (left < header_len || word(reader, record + 8) > left - header_len)
		return -EMSGSIZE;
	frame->time = word(reader, record) + word(reader, record + 4) * reader->interfaces[0].tick;
	frame->data = record + header_len;
	frame->captured = word(reader, record + 8);
	frame->len = word(reader, record + 12);
	reader->at = frame->data + frame->captured;
	vb_frame_dissect(frame, reader->interfaces[0].link_type);
	return 1;
}

static void take_interface(struct vb_capture_reader *reader, const uint8_t *body, size_t len)
{
	double tick = 1e-6;

	for (size_t at = INTERFACE_FIELDS_LEN; at + 4 < len;
	     at += 4 + VB_ALIGN((size_t)half_word(reader, body + at + 2), 4)) {
		uint8_t resolution = body[at + 4];

		if (half_word(reader, body + at) != RESOLUTION_OPTION)
			continue;
		tick = 1;
		for (int i = 0; i < (resolution & ~RESOLUTION_IS_BINARY); i++)
			tick /= resolution & RESOLUTION_IS_BINARY ? 2 : 10;
	}
	reader->interfaces[reader->interface_count].link_type = half_word(reader, body);
	reader->interfaces[reader->interface_count++].tick = tick;
}

static void take_packet(const struct vb_capture_reader *reader, struct vb_frame *frame,
			const uint8_t *body, size_t len)
{
	uint32_t interface = word(reader, body);

	if (interface >= reader->interface_count)
		return;
	frame->time = (word(reader, body + 4) * 0x1p32 + word(reader, body + 8)) *
		      reader->interfaces[interface].tick;
	frame->data = body + PACKET_FIELDS_LEN;
	frame->captured = VB_MIN(word(reader, body + 12), len - PACKET_FIELDS_LEN);
	frame->len = word(reader, body + 16);
	vb_frame_dissect(frame, reader->interfaces[interface].link_type);
}

static int next_block(struct vb_capture_reader *reader, struct vb_frame *frame)
{
	const uint8_t *block = reader->at;
	size_t len;

	if (reader->end - block < BLOCK_OVERHEAD)
		return -EMSGSIZE;
	if (vb_be32(block) == SECTION_BLOCK) {
		reader->swapped = vb_be32(block + 8) != BYTE_ORDER_MAGIC;
		reader->interface_count = 0;
	}
	len = word(reader, block + 4);
	if (len < BLOCK_OVERHEAD || len > (size_t)(reader->end - block))
		return -EMSGSIZE;
	reader->at += len;
	len -= BLOCK_OVERHEAD;
	if (word(reader, block) == INTERFACE_BLOCK && len >= INTERFACE_FIELDS_LEN &&
	    reader->interface_count < VB_CAPTURE_INTERFACES)
		take_interface(reader, block + 8, len);
	else if (word(reader, block) == PACKET_BLOCK && len >= PACKET_FIELDS_LEN)
		take_packet(reader, frame, block + 8, len);
	return 1;
}

int vb_capture_next(struct vb_capture_reader *reader, struct vb_frame *frame)
{
	memset(frame, 0, sizeof(*frame));
	if (reader->at == reader->end)
		return 0;
	return (reader->next_generation ? next_block : next_record)(reader, frame);
}
