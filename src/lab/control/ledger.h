/*
 * A port's counters are those of all the processes that use it, or have. Each adds its own to the
 * ledger when it is asked to and as it leaves. That is a small file of the user's in /dev/shm,
 * since no process need outlast them. The first reader makes it, and it has room for the ports that
 * were busy last.
 */
#ifndef VB_LAB_CONTROL_LEDGER_H
#define VB_LAB_CONTROL_LEDGER_H

#include "verbs/device.h"

/* Has every running process deposit. It waits, so call it without the lock. */
void vb_ledger_collect(void);

/* These need the lock. */
void vb_ledger_deposit(void);
void vb_ledger_read(struct vb_device *port, union vb_counter_list *counters);
void vb_ledger_forked(void);

/* Under the names that adapters and Linux's soft devices use. It ends with a zeroed one. */
extern const struct vb_counter_name {
	const char *name;
	size_t index;
} vb_hardware_counters[];

#endif
