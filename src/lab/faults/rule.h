/* Fault rules, and the language they are written in. docs/faults.md is its reference. */
#ifndef VB_LAB_FAULTS_RULE_H
#define VB_LAB_FAULTS_RULE_H

#include "base/cluster.h"
#include "base/device_config.h"
#include "base/text.h"
#include "lab/faults/words.h"

#define VB_MAX_RULES 64
#define VB_RULE_LEN 256

enum vb_action {
	VB_ACTION_FAIL,
	VB_ACTION_ERROR,
	VB_ACTION_HOLD,
	VB_ACTION_DROP,
	VB_ACTION_DELAY,
	VB_ACTION_DUPLICATE,
	VB_ACTION_REORDER,
	VB_ACTION_CORRUPT,
	/* The rest act when their time has come. */
	VB_ACTION_DISCONNECT,
	VB_ACTION_QP_FATAL,
	VB_ACTION_CQ_OVERRUN,
	VB_ACTION_PORT_DOWN,
	VB_ACTION_DEVICE_REMOVAL,
	/* Only a cluster's keeper carries these out. */
	VB_ACTION_PARTITION,
	VB_ACTION_HOST_DOWN,
	VB_ACTION_COUNT,
};

#define VB_PACKET_ACTIONS (VB_BIT(VB_ACTION_DISCONNECT) - VB_BIT(VB_ACTION_DROP))

/* What was not given is zero. It holds no pointers, so that processes can share it. */
struct vb_rule {
	char text[VB_RULE_LEN];
	enum vb_action action;
	uint64_t events;  /* a set of calls, operations, completions or packets */
	uint64_t outcome; /* an errno or a completion status */
	uint64_t by, lasting, after;

	uint64_t nth, every, count;
	double rate;

	char device[VB_DEVICE_NAME_SIZE];
	uint64_t port, qpn, nth_qp;
	uint64_t peer_lid;
	uint8_t peer_gid[VB_GID_LEN];
	bool has_peer_gid;

	char host[VB_HOST_NAME_SIZE], other_host[VB_HOST_NAME_SIZE];
	bool is_keepers; /* a cluster's keeper carries it out, and no process */
	uint64_t process;
	char program[VB_RULE_LEN];
	char variable[VB_RULE_LEN]; /* NAME=VALUE */
};

struct vb_rules {
	uint32_t count;
	struct vb_rule at[VB_MAX_RULES];
};

/*
 * Each returns false with a sentence that names the word at fault and the choices. `stream` says
 * that every device is iWARP, where some rules make no sense.
 */

/* One rule, with no comment. */
bool vb_rule_parse(struct vb_rule *rule, const char *line, bool stream, struct vb_text *complaint);
/* Appends the rules of a text. `file` names it in complaints, and may be NULL. */
bool vb_rules_parse(struct vb_rules *rules, const char *text, size_t size, const char *file,
		    bool stream, struct vb_text *complaint);
/* Appends those of --fault and --faults. */
bool vb_rules_from_settings(struct vb_rules *rules, bool stream, struct vb_text *complaint);

#endif
