/*
 * How `verbatim status` and `verbatim fault` reach a running process, with or without a hub.
 *
 * From its first QP or listener on, a process has a datagram socket in the abstract namespace. A
 * request brings a file for the answer, so the process never waits for whoever asked; a datagram
 * back says that the answer is there. Only the same user and root are heard.
 */
#ifndef VB_LAB_CONTROL_PROTOCOL_H
#define VB_LAB_CONTROL_PROTOCOL_H

#include <infiniband/verbs.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "lab/faults/rule.h"

enum vb_control_type {
	VB_CONTROL_STATUS,
	VB_CONTROL_LIST,
	VB_CONTROL_ADD,
	VB_CONTROL_CLEAR,
	VB_CONTROL_DEPOSIT,   /* its counters, in the ledger */
	VB_CONTROL_RESOURCES, /* a struct vb_process_status, and then resources.h's records */
};

struct vb_control_request {
	uint64_t type;
	uint64_t seed;
	char rule[VB_RULE_LEN];
};

/* The answer is this, that many rules, and that many devices, each with its QPs and regions. */
struct vb_process_status {
	char program[32];
	char refusal[512]; /* why a rule was not added */
	uint32_t rule_count, device_count;
	uint64_t rules_changed;
};

struct vb_rule_status {
	char text[VB_RULE_LEN];
	uint64_t fired;
};

struct vb_device_status {
	char name[IBV_SYSFS_NAME_MAX];
	uint32_t port_state;
	uint32_t qp_count, region_count;
	uint64_t sent_packets, sent_bytes, received_packets, received_bytes;
	uint64_t retries, rnr_naks, drops;
};

struct vb_qp_status {
	_Alignas(uint64_t) uint32_t qpn; /* as the records after it must be */
	uint32_t type, state;
	uint32_t peer_qpn;
	uint32_t sends, receives; /* outstanding */
	char peer[VB_ADDRESS_TEXT_LEN], link[8];
};

struct vb_region_status {
	uint64_t address, length;
	uint32_t key, access;
};

/* What the socket names of this fabric and build begin with. The user's ID comes next. */
void vb_control_prefix(char prefix[32]);
socklen_t vb_control_address(struct sockaddr_un *address, const char *name);
/* A socket that tells who sent each datagram, or a negative errno. */
int vb_control_socket(void);

struct vb_control_message {
	void *body;
	size_t len;
	int fd; /* -1 for none */
	struct sockaddr_un peer;
	socklen_t peer_len;
	struct ucred sender;
};

/* Neither waits. Receiving fails with -EBADMSG unless the body has exactly `len` bytes. */
int vb_control_send(int socket, const struct vb_control_message *message);
int vb_control_receive(int socket, struct vb_control_message *message);

#endif
