/* The long message that native/rmpp_echo.c and programs/rmpp_echo.c send each other. */
#ifndef VB_TESTS_RMPP_ECHO_H
#define VB_TESTS_RMPP_ECHO_H

#include <stdint.h>
#include <string.h>

enum {
	ECHO_CLASS = 0x31,
	ECHO_OUI = 0x123456,
	ECHO_GET = 0x01,
	ECHO_GET_RESPONSE = 0x81,
	ECHO_METHOD_AT = 3,
	ECHO_DATA_AT = 40,
	ECHO_LONGEST = 100003,
	ECHO_PATIENCE_MS = 30000
};

/* Less than a segment, exactly one and two, a byte more, and many windows. */
static const int echo_lengths[] = { 41, 256, 472, 473, ECHO_LONGEST };

#define ECHO_COUNT (sizeof(echo_lengths) / sizeof(echo_lengths[0]))

static inline void echo_compose(uint8_t *mad, int len, uint8_t tid)
{
	const uint8_t headers[ECHO_DATA_AT] = {
		1, ECHO_CLASS, 1, ECHO_GET, [15] = tid, [26] = 1, [37] = 0x12, 0x34, 0x56
	};

	memcpy(mad, headers, sizeof(headers));
	for (int i = ECHO_DATA_AT; i < len; i++)
		mad[i] = (uint8_t)(i + i / 251 + tid);
}

#endif
