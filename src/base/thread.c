#include "base/thread.h"

#include <pthread.h>

#include "base/loop_private.h"

VB_THREAD_LOCAL struct vb_thread vb_thread;

static pthread_key_t key;
static bool has_key;

static void tidy(void *unused)
{
	vb_bias_slot_free();
	vb_loop_disown();
}

/* Early, because libc allocates for all but the first few keys. */
__attribute__((constructor)) static void make_key(void)
{
	has_key = !pthread_key_create(&key, tidy);
}

void vb_thread_tidy_at_end(void)
{
	if (has_key)
		pthread_setspecific(key, &key);
}
