/*
 * What the processes of one `verbatim run` share with their launcher: a block of memory, which
 * VERBATIM_RUN names. The launcher fills in the plan, and reads the results.
 */
#ifndef VB_LAB_RUN_H
#define VB_LAB_RUN_H

#include <limits.h>
#include <signal.h>
#include <stdatomic.h>

#include "lab/chaos/liberties.h"
#include "lab/faults/rule.h"

#define VB_RUN_VARIABLE "VERBATIM_RUN"
#define VB_RUN_FINDINGS 256
#define VB_RUN_PROCESSES 64 /* that explore tells apart */
#define VB_RUN_FLOWS 65536

/* What one process did, for `verbatim explore`. */
struct vb_profile {
	char program[32];
	uint64_t calls[VB_CALL_COUNT];
	uint64_t messages[VB_CM_PACKET_COUNT];
};

enum vb_severity {
	VB_WARNING,
	VB_ERROR,
};

/*
 * Its first line says what was found. Each of the others is a frame: a label, which is empty for
 * the caller of the one before, an offset and a file, with tabs between them.
 */
struct vb_shared_finding {
	atomic_bool ready;
	enum vb_severity severity;
	char text[8000];
};

struct vb_run {
	uint64_t token; /* also in the variable, so that nothing else is mistaken for the block */
	uint64_t seed;
	struct vb_rules rules;
	bool check, chaos, exploring;
	char capture[PATH_MAX];
	uint32_t capture_link_type;

	atomic_uint processes;
	_Atomic uint64_t fired[VB_MAX_RULES];
	atomic_uint finding_count; /* may exceed the room: those beyond are printed at the source */
	atomic_uint unlisted_errors; /* among those */
	struct vb_shared_finding findings[VB_RUN_FINDINGS], crash;
	struct vb_liberty_log liberties;
	atomic_bool stuck; /* in a call that will never return, as a finding says */
	atomic_int crash_signal;
	struct vb_profile profiles[VB_RUN_PROCESSES];
	_Atomic uint64_t flows[VB_RUN_FLOWS]; /* whose senders record them in the capture */
};

static inline bool vb_signal_is_crash(int signal)
{
	return signal == SIGSEGV || signal == SIGBUS || signal == SIGABRT || signal == SIGFPE ||
	       signal == SIGILL;
}

/* Creates the block and sets the variable. It returns NULL and sets errno on failure. */
struct vb_run *vb_run_create(int *fd);
void vb_run_release(struct vb_run *run, int fd);
/* The block that the variable names, or NULL. */
struct vb_run *vb_run_join(void);

#endif
