/*
 * How long chaos holds things back. Time in which a program only waits finds no bug of its own, so
 * long delays have an allowance. Beyond it, one lasts until the program has run as far ahead as it
 * can.
 */
#include "lab/chaos/chaos.h"

#define SHORTEST_DELAY (16 * VB_MICROSECOND)
#define DOUBLINGS 6
#define LONGEST_DELAY (SHORTEST_DELAY << DOUBLINGS)
#define FIRST_ALLOWANCE (3 * VB_MILLISECOND)
#define SHARE_OF_TIME 8 /* the allowance grows by one part in so many */
/* Time for a peer that polls to answer. */
#define POLLS_OF_PATIENCE 64

static struct {
	uint64_t began, spent; /* of the allowance */
	uint64_t firm_until;   /* when those that it paid for are over */
	uint64_t last_waited;
	uint32_t vain_polls;
} delays;

uint64_t vb_chaos_random_delay(void)
{
	return SHORTEST_DELAY << vb_chaos_roll(DOUBLINGS + 1);
}

uint64_t vb_chaos_allowed_delay(bool ends_by_polling)
{
	uint64_t delay = vb_chaos_random_delay(), now = vb_now();

	delays.vain_polls = 0;
	if (!delays.began)
		delays.began = now;
	if (delays.spent < FIRST_ALLOWANCE + (now - delays.began) / SHARE_OF_TIME) {
		delays.spent += delay;
		delays.firm_until = VB_MAX(delays.firm_until, now + delay);
		return delay;
	}
	/* A program that polls ends the delay itself, and a timer would only interrupt it. */
	return ends_by_polling && now < delays.last_waited + LONGEST_DELAY ? LONGEST_DELAY
									   : SHORTEST_DELAY;
}

bool vb_chaos_has_waited_enough(void)
{
	if (++delays.vain_polls % POLLS_OF_PATIENCE)
		return false;
	delays.last_waited = vb_now();
	return delays.last_waited > delays.firm_until;
}
