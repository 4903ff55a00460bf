/* A file of fault rules: what is accepted must read the same again, and a refusal must say why. */
#include <stdlib.h>
#include <string.h>

#include "fuzz/fuzz.h"
#include "lab/faults/rule.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct vb_rules rules;
	struct vb_text complaint = { 0 };
	bool stream = size % 2;

	rules.count = 0;
	if (vb_rules_parse(&rules, (const char *)data, size, "file", stream, &complaint) ==
	    (complaint.length != 0))
		abort();
	for (uint32_t i = 0; i < rules.count; i++) {
		struct vb_rule again;

		if (!vb_rule_parse(&again, rules.at[i].text, stream, &complaint) ||
		    strcmp(again.text, rules.at[i].text) != 0 || again.events != rules.at[i].events)
			abort();
	}
	return 0;
}
