/* The hub of a test's own fabric. */
#ifndef VB_TESTS_HUB_H
#define VB_TESTS_HUB_H

#include <sys/types.h>

/* Skips the test unless it has a PID namespace of its own, where no other hub can be. */
void hub_must_be_ours(void);
pid_t hub_find(void);
/* Returns once the hub has passed on all that this process has sent it. */
void hub_catch_up(void);

#endif
