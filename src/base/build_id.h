/*
 * Processes exchange plain structs and share memory, so only those built from the same sources may
 * meet. cmake/build_id.cmake computes this from all of them, and nobody has a number to raise.
 */
#ifndef VB_BASE_BUILD_ID_H
#define VB_BASE_BUILD_ID_H

#define VB_BUILD_ID_LEN 12

extern const char vb_build_id[VB_BUILD_ID_LEN + 1];

#endif
