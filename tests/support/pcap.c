#include "pcap.h"

#include <errno.h>
#include <limits.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

enum {
	FILE_HEADER_LEN = 24,
	RECORD_HEADER_LEN = 16,
	ETHERNET_LEN = 14,
	IPV4_MIN_LEN = 20,
	IPV6_LEN = 40,
	UDP_LEN = 8,
	TCP_MIN_LEN = 20,
	LINK_ETHERNET = 1,
};

#define PCAP_MAGIC 0xa1b2c3d4U

static uint16_t be16(const uint8_t *p)
{
	return (uint16_t)(p[0] << 8 | p[1]);
}

static uint32_t le32(const uint8_t *p)
{
	return p[0] | p[1] << 8 | p[2] << 16 | (uint32_t)p[3] << 24;
}

static int read_whole(struct pcap_file *file, FILE *stream)
{
	long size = fseek(stream, 0, SEEK_END) ? -1 : ftell(stream);

	if (size < FILE_HEADER_LEN || fseek(stream, 0, SEEK_SET))
		return -EMSGSIZE;
	file->size = (size_t)size;
	file->data = malloc(file->size);
	if (!file->data)
		return -ENOMEM;
	if (fread(file->data, 1, file->size, stream) != file->size)
		return -EIO;
	return le32(file->data) == PCAP_MAGIC && le32(file->data + 20) == LINK_ETHERNET ? 0
											: -EPROTO;
}

int pcap_load(struct pcap_file *file, const char *name)
{
	char path[PATH_MAX];

	*file = (struct pcap_file){ .offset = FILE_HEADER_LEN };
	snprintf(path, sizeof(path), "%s%s", name[0] == '/' ? "" : TEST_DATA "/", name);

	FILE *stream = fopen(path, "rb");
	if (!stream)
		return -errno;

	int err = read_whole(file, stream);
	fclose(stream);
	if (err)
		pcap_unload(file);
	return err;
}

void pcap_unload(struct pcap_file *file)
{
	free(file->data);
	*file = (struct pcap_file){ 0 };
}

/* Returns the length of the IP header, or 0 if the frame holds no whole IP packet. */
static size_t parse_ip(struct pcap_packet *packet, const uint8_t *frame, size_t len)
{
	const uint8_t *ip = frame + ETHERNET_LEN;
	size_t header_len;

	if (len >= ETHERNET_LEN + IPV4_MIN_LEN && be16(frame + 12) == 0x0800) {
		header_len = (size_t)(ip[0] & 0xf) * 4;
		packet->ip_len = be16(ip + 2);
		packet->protocol = ip[9];
	} else if (len >= ETHERNET_LEN + IPV6_LEN && be16(frame + 12) == 0x86dd) {
		header_len = IPV6_LEN;
		packet->ip_len = IPV6_LEN + be16(ip + 4);
		packet->protocol = ip[6];
	} else {
		return 0;
	}
	packet->ip = ip;
	packet->ip_version = ip[0] >> 4;
	return header_len <= packet->ip_len && packet->ip_len <= len - ETHERNET_LEN ? header_len
										    : 0;
}

static bool parse_frame(struct pcap_packet *packet, const uint8_t *frame, size_t len)
{
	size_t ip_header_len = parse_ip(packet, frame, len);
	if (!ip_header_len)
		return false;

	const uint8_t *header = packet->ip + ip_header_len;
	size_t left = packet->ip_len - ip_header_len;
	size_t header_len;

	if (packet->protocol == IPPROTO_UDP)
		header_len = UDP_LEN;
	else if (packet->protocol == IPPROTO_TCP && left >= TCP_MIN_LEN)
		header_len = (size_t)(header[12] >> 4) * 4;
	else
		return false;
	if (left <= header_len)
		return false;

	packet->source_port = be16(header);
	packet->dest_port = be16(header + 2);
	packet->payload = header + header_len;
	packet->len = left - header_len;
	return true;
}

int pcap_next(struct pcap_file *file, struct pcap_packet *packet)
{
	while (file->offset < file->size) {
		const uint8_t *record = file->data + file->offset;
		size_t left = file->size - file->offset;

		if (left < RECORD_HEADER_LEN || le32(record + 8) > left - RECORD_HEADER_LEN)
			return -EMSGSIZE;
		file->offset += RECORD_HEADER_LEN + le32(record + 8);
		if (parse_frame(packet, record + RECORD_HEADER_LEN, le32(record + 8)))
			return 1;
	}
	return 0;
}
