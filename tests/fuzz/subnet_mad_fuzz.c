/*
 * Datagrams into a subnet. Each step is a byte that picks the sender and what else happens, one for
 * the LID, and the MAD. No timer or memory may outlast the subnet.
 */
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/loop.h"
#include "fuzz/fuzz.h"
#include "support/subnet_rig.h"

#define STEP (2 + VB_MAD_LEN)
#define SENDER_BITS 2

enum happening {
	NOTHING,
	NEXT_COMES_AT_ONCE,
	MEMORY_IS_SHORT,
	CABLE_IS_PULLED,
	CABLE_IS_PLUGGED,
	MANAGER_STARTS,
	MANAGER_STOPS,
	SECONDS_PASS,
	HAPPENING_COUNT
};

static void move_cable(struct subnet_rig *rig, uint8_t choice, bool plugged)
{
	static const char *const switches[] = { "left", "top", "right" };

	vb_subnet_set_cable(subnet_rig_port(rig, switches[choice / 4 % 3], choice % 4 + 1),
			    plugged);
}

/* What the hub asks for the sake of data. */
static void follow_tables(struct subnet_rig *rig, struct vb_subnet_port *from, uint8_t lid)
{
	vb_subnet_destination(from, lid, VB_PKEY_DEFAULT);
	vb_subnet_count_fetched(from, lid, 1, 1);
	vb_subnet_multicast_reaches(from, VB_LID_MULTICAST + lid % 4, VB_PKEY_DEFAULT, rig->c);
	vb_subnet_count(from, VB_LID_MULTICAST + lid % 4, 1, 1);
}

static void take_step(struct subnet_rig *rig, uint8_t choice, uint8_t lid, const uint8_t *mad)
{
	struct vb_subnet_port *const senders[] = { rig->a, rig->b, rig->c, rig->a };
	struct vb_subnet_port *from = senders[choice % VB_COUNT(senders)];
	enum happening happening = (choice >> SENDER_BITS) % HAPPENING_COUNT;

	if (happening == CABLE_IS_PULLED || happening == CABLE_IS_PLUGGED)
		move_cable(rig, lid, happening == CABLE_IS_PLUGGED);
	if (happening == MANAGER_STARTS || happening == MANAGER_STOPS)
		vb_subnet_set_manager(from, happening == MANAGER_STARTS);
	subnet_rig_queue(from, lid ? lid : VB_LID_PERMISSIVE, mad);
	if (happening == NEXT_COMES_AT_ONCE)
		return;
	if (happening == MEMORY_IS_SHORT)
		vb_alloc_fail_after(choice / (HAPPENING_COUNT << SENDER_BITS));
	vb_work_run(true);
	vb_alloc_fail_after(-1);
	follow_tables(rig, from, lid);
	vb_clock_advance(vb_now() + (happening == SECONDS_PASS ? 6 * VB_SECOND : VB_MILLISECOND));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct subnet_rig rig;

	subnet_rig_open(&rig, true);
	for (size_t at = 0; at + 2 < size; at += STEP) {
		uint8_t mad[VB_MAD_LEN] = { 0 };

		memcpy(mad, data + at + 2, VB_MIN(size - at - 2, sizeof(mad)));
		take_step(&rig, data[at], data[at + 1], mad);
	}
	subnet_rig_close(&rig);
	if (vb_timers_next() != VB_NEVER)
		abort();
	return 0;
}
