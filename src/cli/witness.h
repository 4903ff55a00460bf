/*
 * A signal does not say whether it was sent to one process or to its whole group. The witness is an
 * idle process in the launcher's group, so it gets just the latter. It is a program of its own, so
 * that pkill and pidof do not take it for the launcher.
 */
#ifndef VB_CLI_WITNESS_H
#define VB_CLI_WITNESS_H

#include <signal.h>

#include "cli/cli.h"

struct vb_witness {
	pid_t pid; /* 0 if there is none, which has then seen nothing */
	int socket;
};

/* Call with every signal blocked. */
void vb_witness_start(struct vb_witness *witness);
/* Ask about each signal that the launcher takes, or the next answer is about the wrong one. */
bool vb_witness_saw(const struct vb_witness *witness, const siginfo_t *info);
void vb_witness_stop(struct vb_witness *witness);

#endif
