/* What a test's own process holds, and running part of a test in a child. */
#ifndef VB_TESTS_PROCESS_H
#define VB_TESTS_PROCESS_H

#include <infiniband/verbs.h>

int count_descriptors(void);
int count_threads(void);
/* Returns the child's wait status. A failed assertion there aborts it. */
int in_child(void (*body)(void));
struct ibv_context *open_first_device(void);

#endif
