/* Management datagrams: the common header, and the RMPP and SA headers that may follow it. */
#ifndef VB_WIRE_MAD_H
#define VB_WIRE_MAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define VB_MAD_LEN 256
#define VB_MAD_HEADER_LEN 24
#define VB_MAD_TID_OFFSET 8
#define VB_RMPP_HEADER_END 36
#define VB_VENDOR_HEADER_END 40
#define VB_SA_HEADER_END 56
#define VB_DEVICE_HEADER_END 64

#define VB_MAD_BASE_VERSION 1
#define VB_RMPP_VERSION 1
#define VB_SA_CLASS_VERSION 2

#define VB_QPN_SMI 0
#define VB_QPN_GSI 1
#define VB_QKEY_GSI 0x80010000u

enum vb_mad_class {
	VB_MAD_CLASS_SM = 0x01,
	VB_MAD_CLASS_SA = 0x03,
	VB_MAD_CLASS_PERFORMANCE = 0x04,
	VB_MAD_CLASS_BASEBOARD = 0x05,
	VB_MAD_CLASS_DEVICE_MANAGEMENT = 0x06,
	VB_MAD_CLASS_CM = 0x07,
	VB_MAD_CLASS_DEVICE_ADMINISTRATION = 0x10,
	VB_MAD_CLASS_BOOT_INFORMATION = 0x12,
	VB_MAD_CLASS_OUI_FIRST = 0x30,
	VB_MAD_CLASS_OUI_LAST = 0x4f,
	VB_MAD_CLASS_SM_DIRECTED = 0x81,
};

enum vb_mad_method {
	VB_MAD_GET = 0x01,
	VB_MAD_SET = 0x02,
	VB_MAD_SEND = 0x03,
	VB_MAD_TRAP = 0x05,
	VB_MAD_TRAP_REPRESS = 0x07,
	VB_MAD_GET_TABLE = 0x12,
	VB_MAD_DELETE = 0x15,
	VB_MAD_RESPONSE = 0x80, /* a bit, added to the request's method */
	VB_MAD_GET_RESPONSE = 0x81,
};

enum vb_mad_status {
	VB_MAD_STATUS_BUSY = 0x0001,
	VB_MAD_STATUS_BAD_VERSION = 0x0004,
	VB_MAD_STATUS_BAD_METHOD = 0x0008,
	VB_MAD_STATUS_BAD_ATTRIBUTE = 0x000c,
	VB_MAD_STATUS_BAD_VALUE = 0x001c,
	VB_SA_STATUS_NO_RESOURCES = 0x0100,
	VB_SA_STATUS_INVALID_REQUEST = 0x0200,
	VB_SA_STATUS_NO_RECORDS = 0x0300,
	VB_SA_STATUS_TOO_MANY_RECORDS = 0x0400,
	VB_SA_STATUS_INVALID_GID = 0x0500,
	VB_SA_STATUS_TOO_FEW_COMPONENTS = 0x0600,
	VB_MAD_STATUS_RETURNING = 0x8000, /* the direction bit of a directed-route SMP */
};

struct vb_mad_header {
	uint8_t base_version;
	uint8_t mgmt_class;
	uint8_t class_version;
	uint8_t method;
	uint16_t status;
	uint16_t class_specific; /* hop pointer and hop count in a directed-route SMP */
	uint64_t tid;
	uint16_t attribute;
	uint32_t modifier;
};

enum vb_rmpp_type {
	VB_RMPP_DATA = 1,
	VB_RMPP_ACK,
	VB_RMPP_STOP,
	VB_RMPP_ABORT
};

enum vb_rmpp_flag {
	VB_RMPP_ACTIVE = 1,
	VB_RMPP_FIRST = 2,
	VB_RMPP_LAST = 4
};

enum vb_rmpp_status {
	VB_RMPP_NO_RESOURCES = 1,
	VB_RMPP_BAD_LENGTH = 119,
	VB_RMPP_BAD_FIRST_SEGMENT = 120,
	VB_RMPP_BAD_TYPE = 121,
	VB_RMPP_WINDOW_TOO_SMALL = 122,
	VB_RMPP_SEGMENT_TOO_BIG = 123,
	VB_RMPP_BAD_STATUS = 124,
	VB_RMPP_BAD_VERSION = 125,
};

struct vb_rmpp_header {
	uint8_t version;
	uint8_t type;
	uint8_t response_time;
	uint8_t flags;
	uint8_t status;
	uint32_t segment;
	union {
		uint32_t payload_len; /* DATA */
		uint32_t window_last; /* ACK */
	};
};

struct vb_sa_header {
	uint64_t sm_key;
	uint16_t record_words; /* the distance between records, in units of 8 bytes */
	uint64_t components;
};

/*
 * Each codec takes the start of the MAD, not of its own header, and that header must be there:
 * whoever takes a datagram from outside checks its length once.
 */
void vb_mad_header_decode(struct vb_mad_header *header, const uint8_t *mad);
void vb_mad_header_encode(const struct vb_mad_header *header, uint8_t *mad);
void vb_rmpp_header_decode(struct vb_rmpp_header *header, const uint8_t *mad);
void vb_rmpp_header_encode(const struct vb_rmpp_header *header, uint8_t *mad);
void vb_sa_header_decode(struct vb_sa_header *header, const uint8_t *mad);
void vb_sa_header_encode(const struct vb_sa_header *header, uint8_t *mad);

/* Meaningful only if vb_mad_class_has_oui(). */
uint32_t vb_mad_oui(const uint8_t *mad);

bool vb_mad_class_has_oui(uint8_t mgmt_class);
bool vb_mad_class_has_rmpp(uint8_t mgmt_class);
uint32_t vb_mad_class_qpn(uint8_t mgmt_class);

/* The length of all headers of a class, which each RMPP segment repeats. */
size_t vb_mad_data_offset(uint8_t mgmt_class);

/* Responses are routed by their TID, and everything else by class and method. */
bool vb_mad_is_response(const struct vb_mad_header *header);
uint8_t vb_mad_response_method(uint8_t request_method);

/*
 * Builds the answer to a request that nobody serves.
 * Returns false if its method is not one that must be answered.
 */
bool vb_mad_refusal(uint8_t refusal[VB_MAD_LEN], const uint8_t request[VB_MAD_LEN]);

#endif
