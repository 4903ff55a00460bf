/* A scripted subnet administrator on the simulator's last node: it grants every path and join. */
#ifndef VB_TESTS_ADMINISTRATOR_H
#define VB_TESTS_ADMINISTRATOR_H

#include "support/cm_sim.h"
#include "wire/mcmember.h"
#include "wire/path_record.h"

extern struct administrator {
	struct vb_mad_agent agent;
	unsigned int asked;
	struct vb_path_record path; /* as last asked for */
	struct vb_mcmember member;

	/* For the test to set. */
	bool silent;
	uint16_t status;
	uint8_t damage_at, damage; /* bits to flip in one byte of each answer */
} administrator;

/* After cm_sim_start(true). Unregister its agent before cm_sim_stop. */
int administrator_start(void);

#endif
