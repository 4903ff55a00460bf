/*
 * This process's fault rules. faults.c decides which of them fires, each process counting its own
 * events. The files named below carry them out. rule.h is their language.
 */
#ifndef VB_LAB_FAULTS_FAULTS_H
#define VB_LAB_FAULTS_FAULTS_H

#include "base/loop.h"
#include "lab/lab.h"

/* What a rule's selectors are compared with. What is not known is zero. */
struct vb_match {
	struct vb_device *device;
	uint32_t qpn, nth_qp;
	uint16_t peer_lid;
	uint8_t peer_gid[VB_GID_LEN];
	uint8_t port;
};

/* A rule in force in this process. */
struct vb_active_rule {
	struct vb_rule rule;
	uint64_t since;
	uint64_t seen, fired;
	uint64_t random;
	_Atomic uint64_t *run_total; /* NULL for a rule that is not the launcher's */
};

extern struct vb_faults {
	struct vb_active_rule *rules[VB_MAX_RULES];
	uint32_t count;
	uint32_t own_count; /* of the first rules, which came from this process's own settings */
	uint64_t actions;   /* the set of the rules' actions */

	struct {
		struct vb_list targets;
		struct vb_timer timer;
	} timed;

	struct {
		struct vb_list by_time, until_next;
		struct vb_timer timer;
		struct vb_work release;
		size_t bytes;
	} held; /* packets */
} vb_faults;

extern const struct vb_observer vb_fault_observer;

/* Takes the run's rules, and those of the settings. Returns 0 or a negative errno. */
int vb_faults_start(struct vb_text *complaint);
/* Returns 1, 0 for a rule that is meant for other processes, -ENOSPC or -ENOMEM. */
int vb_faults_add(const struct vb_rule *rule, uint64_t seed);
/* Also ends outages, and lets go of held completions. Returns how many rules there were. */
uint32_t vb_faults_clear(void);
void vb_faults_forked(void);
/* Whether a rule may take a QP's packets away, as opposed to management datagrams. */
bool vb_faults_disturb_qps(void);
/* With no launcher to do it, a process prints its own counts as it exits. */
void vb_faults_report(void);
/* The line for a rule that has fired so many times. */
void vb_fault_describe_count(struct vb_text *text, const struct vb_rule *rule, uint64_t fired);

/* Counts an event for each rule with one of `actions` that it matches; returns the one to obey. */
const struct vb_rule *vb_fault_for(uint64_t actions, unsigned int event,
				   const struct vb_match *match);
/* Counts an event that is known to be of the rule's kind; returns whether the rule fires. */
bool vb_fault_fires(struct vb_active_rule *fault, const struct vb_match *match, bool may_fire);

/* timed.c: the rules that act when their time has come. */
struct vb_fault_target_type {
	uint64_t actions;
	void (*identify)(struct vb_fault_target *target, struct vb_match *match);
	void (*inject)(struct vb_fault_target *target, const struct vb_rule *rule);
};

/* `after` counts from here. Adding twice, or removing what is not added, does nothing. */
void vb_fault_target_add(struct vb_fault_target *target, const struct vb_fault_target_type *type);
void vb_fault_target_remove(struct vb_fault_target *target);
/* The rules from `first` on are new. */
void vb_fault_targets_review(uint32_t first);

/* calls.c */
int vb_faults_call(const struct vb_observed_call *call);

/* requests.c: requests, completions and whole QPs. */
void vb_qp_identify(struct vb_qp *qp, struct vb_match *match);
void vb_faults_sends_posted(struct vb_qp *qp, uint32_t first, uint32_t end, int refusal);
void vb_faults_receives_posted(struct vb_qp *qp, struct vb_srq *srq, uint32_t first);
struct vb_completion *vb_faults_completing(struct vb_qp *qp, bool receive, bool solicited);
void vb_faults_qp_changed(struct vb_qp *qp, const void *request, enum ibv_wc_status status);
void vb_faults_qp_discarded(struct vb_qp *qp, uint32_t unpolled);
/* QPs are followed only while there are rules: these are for the first to come, and the last to go.
 */
void vb_faults_follow_qps(void);
void vb_faults_leave_qps(void);

/* packets.c */
bool vb_faults_packet_leaves(struct vb_observed_packet *packet);
bool vb_faults_packet_arrives(struct vb_observed_packet *packet);
void vb_faults_message_leaves(struct vb_observed_message *message);
/* Sends a copy after `delay`; or sooner, behind the next packet of its QP. */
void vb_packet_hold(const struct vb_observed_packet *packet, uint64_t delay, bool until_next);
/* The device closes: what rules hold back leaves now, or is lost. */
void vb_held_packets_flush(const struct vb_device *device);
void vb_held_packets_forget(void);

/* connections.c */
void vb_endpoint_identify(const struct vb_endpoint *endpoint, struct vb_match *match);
void vb_faults_endpoint_changed(struct vb_endpoint *endpoint, const struct vb_conn_event *event);

/* devices.c */
void vb_faults_use_device(struct vb_device *device);
/* Takes the port down or up, as its outage and its carrier have it. */
void vb_lab_follow_port(struct vb_device *device);
/* Plugs in the devices whose time is up, also while no thread runs our timers. */
void vb_absences_review(void);
void vb_outages_end(void);
void vb_outages_forget(void);

/* limits.c. Applies --limit. With no device, it only checks it. */
bool vb_limits_apply(struct vb_device *device, struct vb_text *complaint);
/* The name of a limit, and the most that it can be. NULL past the last. */
const char *vb_limit_at(size_t index, uint64_t *most);

#endif
