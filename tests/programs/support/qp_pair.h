/* Fixtures: two QPs in Init, `a` and `b`, each on its own context of the device under test. */
#ifndef VB_TESTS_QP_PAIR_H
#define VB_TESTS_QP_PAIR_H

#include "support/qp_end.h"

#define PAIR_MEMORY (1024 * 1024UL)

extern struct qp_end a, b;

int open_rc_pair(void **state);
int open_uc_pair(void **state);
int open_ud_pair(void **state);
int close_pair(void **state);
/* Closes the pair and opens one of the same type, for a test with several cases. */
void reopen_pair(size_t memory);

#define rc_test(name) cmocka_unit_test_setup_teardown(name, open_rc_pair, close_pair)
#define uc_test(name) cmocka_unit_test_setup_teardown(name, open_uc_pair, close_pair)
#define ud_test(name) cmocka_unit_test_setup_teardown(name, open_ud_pair, close_pair)

#endif
