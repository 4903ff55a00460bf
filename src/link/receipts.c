#include "link/receipts.h"

#define WORDS_AT_ONCE 64

void vb_receipts_deliver(const struct vb_receipts *receipts, struct vb_link *link,
			 struct vb_link_sink *sink, bool (*drain)(struct vb_link *link))
{
	uint32_t last = atomic_load_explicit(&receipts->last, memory_order_relaxed) % VB_RECEIPTS;

	for (uint32_t index = 0; index <= last;) {
		uint64_t words[WORDS_AT_ONCE];
		int count = 0;

		for (; index <= last && count < WORDS_AT_ONCE; index++) {
			words[count] =
				atomic_load_explicit(&receipts->words[index], memory_order_acquire);
			count += words[count] != 0;
		}
		if (count && !drain(link))
			return;
		for (int i = 0; i < count; i++)
			sink->receipt(sink, link, words[i]);
	}
}
