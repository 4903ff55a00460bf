/* This process's rules: which of them fires, and when. Each process counts its own events. */
#ifndef VB_LAB_FAULTS_H
#define VB_LAB_FAULTS_H

#include "base/timer.h"
#include "lab/lab.h"

/* Whom an event concerns. What is not known is zero. */
struct vb_party {
	struct vb_device_lab *device;
	uint32_t qpn, nth_qp;
	uint16_t peer_lid;
	uint8_t peer_gid[VB_GID_LEN];
};

/* A rule in force in this process. */
struct vb_injector {
	struct vb_rule rule;
	uint64_t since;
	uint64_t seen, fired;
	uint64_t random;
	_Atomic uint64_t *run_total; /* NULL for a rule that is not the launcher's */
};

/* Takes the run's rules, and those of the settings. Returns 0 or a negative errno. */
int vb_faults_start(struct vb_text *complaint);
/* Returns 1, 0 for a rule that is meant for other processes, -ENOSPC or -ENOMEM. */
int vb_faults_add(const struct vb_rule *rule, uint64_t seed);
/* Returns how many there were. */
uint32_t vb_faults_clear(void);
/* NULL beyond the last. */
struct vb_injector *vb_fault_at(uint32_t index);
/* The set of the rules' actions. */
uint64_t vb_faults_actions(void);
/* With no launcher to do it, a process prints its own counts as it exits. */
void vb_faults_report(void);
/* The line for a rule that has fired so many times. */
void vb_fault_describe_count(struct vb_text *text, const struct vb_rule *rule, uint64_t fired);

/* Counts an event for each rule with one of `actions` that it matches; returns the one to obey. */
const struct vb_rule *vb_fault_for(uint64_t actions, unsigned int target,
				   const struct vb_party *party);
/* The negative errno that a call is to fail with, or 0. `party` may be NULL. */
int vb_fault_for_call(enum vb_call_id call, const struct vb_party *party);
int vb_fault_for_device_call(enum vb_call_id call, struct vb_device_lab *device);
/* Counts an event that is known to be of the rule's kind; returns whether the rule fires. */
bool vb_fault_fires(struct vb_injector *fault, const struct vb_party *party, bool may_fire);

/* Something that a timed rule can strike: the device, a QP in RTS, or a connection that is up. */
struct vb_subject {
	const struct vb_subject_type *type;
	struct vb_list node;
	uint64_t since;
	uint64_t offered; /* the rules that have had their chance */
};

struct vb_subject_type {
	uint64_t actions;
	void (*identify)(struct vb_subject *subject, struct vb_party *party); /* optional */
	void (*strike)(struct vb_subject *subject, const struct vb_rule *rule);
};

/* `after` counts from here. Adding twice, or removing what is not added, does nothing. */
void vb_subject_add(struct vb_subject *subject, const struct vb_subject_type *type);
void vb_subject_remove(struct vb_subject *subject);
/* The rules from `first` on are new. */
void vb_subjects_review(uint32_t first);

struct ibv_port_attr;

/* What the lab keeps of a device. */
struct vb_device_lab {
	struct vb_list node;
	const char *name;
	bool infiniband;
	bool port_down, removed;		     /* by a rule */
	uint8_t hidden_state, hidden_physical_state; /* what the port has when it is up again */
	uint64_t dropped; /* packets, by a rule or while the port was down */
	struct vb_timer outage;
	struct vb_subject subject;
};

/* While a rule has the port down: keeps the states in `attr` for later, and makes them say so. */
void vb_lab_hide_port(struct vb_device_lab *device, struct ibv_port_attr *attr);

#endif
