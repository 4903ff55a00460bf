/* The InfiniBand connection manager's messages, and the IP addressing that rdma_cm adds to them. */
#ifndef VB_WIRE_CM_H
#define VB_WIRE_CM_H

#include "wire/mad.h"

#define VB_CM_CLASS_VERSION 2
#define VB_CM_MAX_PRIVATE_LEN 224
#define VB_CM_REJECT_INFO_LEN 72
#define VB_CM_IP_HEADER_LEN 36
#define VB_CM_PERMISSIVE_LID 0xffff
#define VB_CM_MAX_RETRY_COUNT 7	  /* of a QP, and of its RNR retries */
#define VB_CM_UDP_QKEY 0x01234567 /* of every QP in rdma_cm's UDP port space */

/* The MAD's attribute. */
enum vb_cm_kind {
	VB_CM_REQ = 0x10,
	VB_CM_MRA,
	VB_CM_REJ,
	VB_CM_REP,
	VB_CM_RTU,
	VB_CM_DREQ,
	VB_CM_DREP,
	VB_CM_SIDR_REQ,
	VB_CM_SIDR_REP,
};

/* What an MRA or a REJ answers. */
enum vb_cm_subject {
	VB_CM_ABOUT_REQ,
	VB_CM_ABOUT_REP,
	VB_CM_ABOUT_OTHER
};

enum vb_cm_transport {
	VB_CM_TRANSPORT_RC,
	VB_CM_TRANSPORT_UC,
	VB_CM_TRANSPORT_RD,
	VB_CM_TRANSPORT_EXTENDED,
};

#define VB_CM_EXTENDED_XRC 1 /* with VB_CM_TRANSPORT_EXTENDED */

enum vb_cm_reject_reason {
	VB_CM_REJ_TIMEOUT = 4,
	VB_CM_REJ_INVALID_COMM_ID = 6,
	VB_CM_REJ_INVALID_SERVICE_ID = 8,
	VB_CM_REJ_INVALID_TRANSPORT = 9,
	VB_CM_REJ_STALE_CONNECTION = 10,
	VB_CM_REJ_INVALID_MTU = 26,
	VB_CM_REJ_CONSUMER = 28,
	VB_CM_REJ_VENDOR_OPTION = 35,
};

enum vb_sidr_status {
	VB_SIDR_SUCCESS,
	VB_SIDR_UNSUPPORTED,
	VB_SIDR_REJECTED,
};

/* A path as the author of the REQ sees it. */
struct vb_cm_path {
	uint8_t local_gid[16];
	uint8_t remote_gid[16];
	uint16_t local_lid;
	uint16_t remote_lid;
	uint32_t flow_label;
	uint8_t rate;
	uint8_t traffic_class;
	uint8_t hop_limit;
	uint8_t sl;
	uint8_t subnet_local;
	uint8_t ack_timeout;
};

/*
 * Any message. Each kind carries some of these fields, and the others decode as zero.
 * "Local" is the author's side. Times are exponents: 4.096 us << n.
 */
struct vb_cm_message {
	uint64_t tid;
	uint32_t ece_options; /* the MAD's modifier */
	uint16_t kind;
	uint32_t local_id;  /* in a SIDR_REQ, the request ID */
	uint32_t remote_id; /* in a SIDR_REP, the request ID */
	uint64_t service_id;
	uint64_t ca_guid;
	uint32_t qpn;	  /* the author's, but in a DREQ the receiver's */
	uint32_t xrc_qpn; /* in a REP, where an XRC target's number goes instead */
	uint32_t qkey;
	uint32_t starting_psn; /* the first that the author expects to receive */
	uint32_t vendor_id;
	uint16_t pkey;
	uint8_t responder_resources;
	uint8_t initiator_depth;
	uint8_t transport;
	uint8_t extended_transport;
	uint8_t flow_control;
	uint8_t retry_count;
	uint8_t rnr_retry_count;
	uint8_t srq;
	uint8_t mtu;
	uint8_t local_response_time;
	uint8_t remote_response_time;
	uint8_t max_retries;
	uint8_t ack_delay;
	uint8_t failover_refused;
	uint8_t subject;
	uint8_t service_time;
	uint16_t reason; /* a REJ's reason, or a SIDR_REP's status */
	uint8_t info_len;
	struct vb_cm_path path;
	uint8_t info[VB_CM_REJECT_INFO_LEN];
	uint8_t private_data[VB_CM_MAX_PRIVATE_LEN];
};

/* Fails with -EPROTONOSUPPORT for another class, version or method, -ENOMSG for another kind. */
int vb_cm_decode(struct vb_cm_message *message, const uint8_t mad[VB_MAD_LEN]);
void vb_cm_encode(const struct vb_cm_message *message, uint8_t mad[VB_MAD_LEN]);

/* The size of a kind's private data field. */
size_t vb_cm_private_len(enum vb_cm_kind kind);

/*
 * Builds the answer to a message that belongs to no listener and no connection.
 * Returns false if it gets none.
 */
bool vb_cm_answer_stray(struct vb_cm_message *answer, const struct vb_cm_message *stray);

/* The start of the private data of a REQ or SIDR_REQ for an IP service. IPv4 is in mapped form. */
struct vb_cm_ip_header {
	uint8_t source[16];
	uint8_t destination[16];
	uint16_t source_port;
};

/* Fails with -EPROTONOSUPPORT for an unknown version of the header or of IP. */
int vb_cm_ip_header_decode(struct vb_cm_ip_header *header, const uint8_t *private_data);
void vb_cm_ip_header_encode(const struct vb_cm_ip_header *header, uint8_t *private_data);

/* `port_space` is an RDMA_PS_ value. */
static inline uint64_t vb_cm_ip_service(uint16_t port_space, uint16_t port)
{
	return (uint64_t)port_space << 16 | port;
}

static inline bool vb_cm_is_ip_service(uint64_t service_id)
{
	return service_id >> 24 == 1;
}

/* What an MRA asks for while the program makes up its mind: 69 s for each retry, as on Linux. */
#define VB_CM_SERVICE_TIME 24

#endif
