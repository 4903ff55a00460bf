/* Reads the UDP and TCP packets of a classic pcap file of Ethernet frames. */
#ifndef VB_TESTS_PCAP_H
#define VB_TESTS_PCAP_H

#include <stddef.h>
#include <stdint.h>

struct pcap_packet {
	const uint8_t *ip; /* the IPv4 or IPv6 header and all that follows it */
	size_t ip_len;
	int ip_version;
	int protocol; /* IPPROTO_UDP or IPPROTO_TCP */
	uint16_t source_port;
	uint16_t dest_port;
	const uint8_t *payload; /* what follows the UDP or TCP header */
	size_t len;
};

struct pcap_file {
	uint8_t *data;
	size_t size;
	size_t offset;
};

/* Loads `name`, a file in tests/data or an absolute path. Returns 0 or a negative errno. */
int pcap_load(struct pcap_file *file, const char *name);
void pcap_unload(struct pcap_file *file);

/*
 * Gives the next packet that has a UDP or TCP payload; it lasts until pcap_unload().
 * Returns 1, 0 at the end of the file, or -EMSGSIZE if the file is cut short.
 */
int pcap_next(struct pcap_file *file, struct pcap_packet *packet);

#endif
