/* The subnet administrator's records that wrap SMP attributes. */
#ifndef VB_WIRE_SA_RECORDS_H
#define VB_WIRE_SA_RECORDS_H

#include "wire/smp.h"

#define VB_SA_NODE_RECORD 0x0011
#define VB_SA_PORT_INFO_RECORD 0x0012
#define VB_SA_LINK_RECORD 0x0020

/* Padded as in a table. */
#define VB_NODE_RECORD_LEN 112
#define VB_PORT_INFO_RECORD_LEN 72
#define VB_LINK_RECORD_LEN 8

#define VB_RECORD_BODY 4 /* the offset of NodeInfo or PortInfo */
#define VB_NODE_RECORD_DESCRIPTION (VB_RECORD_BODY + VB_NODE_INFO_LEN)

enum vb_record_field {
	VB_RECORD_LID = VB_FIELD(0, 16),
	VB_RECORD_PORT = VB_FIELD(16, 8),
	VB_LINK_RECORD_TO_PORT = VB_FIELD(24, 8),
	VB_LINK_RECORD_TO_LID = VB_FIELD(32, 16),
};

/* In ClassPortInfo. */
enum vb_sa_capability {
	VB_SA_CAP_MULTICAST = 1 << 9,
	VB_SA_CAP_MATCHES_CAPABILITIES = 1 << 13,
	VB_SA_CAP2_EXTENDED_SPEEDS = 1 << 7,
	VB_SA_CAP2_SEND_ONLY_FULL = 1 << 12,
};

/* A PortInfoRecord query with this modifier wants ports with at least the given capabilities. */
#define VB_SA_MATCH_CAPABILITIES 0x80000000u

#endif
