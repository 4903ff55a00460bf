/* For tests of regions whose pages the program has given up. They use joined.h's two ends. */
#ifndef VB_TESTS_STALE_H
#define VB_TESTS_STALE_H

#include <unistd.h>

#include "programs/support/joined.h"

#define PAGE ((size_t)sysconf(_SC_PAGESIZE))
/* Long enough for several packets, and for iWARP to use the program's memory directly. */
#define STALE_LEN (256 * 1024UL)
#define OLD_SEED 77
#define NEW_BYTE 0xee

uint8_t *map_at(void *address, size_t length);
/* Fills STALE_LEN bytes with the pattern of OLD_SEED, and registers them on b. */
struct ibv_mr *register_old(void *memory);
/* Deregisters it. */
void forget(struct ibv_mr *mr);

/* The region holds the old pattern, as a's read of it shows. */
void expect_old_bytes(const struct ibv_mr *mr);
/* Every kind of request works on the region, which holds the old pattern before and after. */
void expect_usable(const struct ibv_mr *mr);
/*
 * The same, while `length` bytes of the program's, where the region was, are left alone. They are
 * filled with NEW_BYTE first.
 */
void expect_old_pages(const struct ibv_mr *mr, uint8_t *now, size_t length);
/* A read of it is refused, which ends the connection. */
void expect_gone(const struct ibv_mr *mr);

bool is_all(const uint8_t *bytes, size_t length, uint8_t value);
/* Of this process, in bytes. */
size_t resident_size(void);

#endif
