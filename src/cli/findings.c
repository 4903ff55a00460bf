#include "cli/findings.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "cli/cli.h"
#include "wire/plain_text.h"

#define LARGEST_FILE_MIB 1

/* It matches anywhere in a line. */
static bool add_pattern(struct vb_plan *plan, char *line)
{
	line = vb_plain_text_trim(line, " ");
	if (!*line || *line == '#')
		return true;

	char **patterns =
		reallocarray(plan->suppressions, plan->suppression_count + 1, sizeof(*patterns));

	if (patterns)
		plan->suppressions = patterns;
	if (!patterns || asprintf(&patterns[plan->suppression_count], "*%s*", line) < 0)
		return vb_complain(false, "out of memory");
	plan->suppression_count++;
	return true;
}

bool vb_suppressions_read(struct vb_plan *plan, const char *path)
{
	struct vb_text why = { 0 };
	char *text = vb_read_text(path, LARGEST_FILE_MIB, &why);
	bool done = true;

	if (!text)
		return vb_complain(false, "--suppress %s: %s", path, why.chars);
	for (char *rest = text; done && rest;)
		done = add_pattern(plan, strsep(&rest, "\n"));
	vb_free(text);
	return done;
}

static bool has_match(const struct vb_plan *plan, const char *text, size_t size)
{
	char *lines = strndup(text, size);
	bool found = false;

	for (char *rest = lines; rest && !found;) {
		const char *line = strsep(&rest, "\n");

		for (size_t i = 0; i < plan->suppression_count && !found; i++)
			found = !fnmatch(plan->suppressions[i], line, 0);
	}
	free(lines);
	return found;
}

/* Those that the run had no room for were printed by their own processes. */
static void count_unlisted(struct vb_findings *findings)
{
	unsigned count = findings->run->finding_count, errors = findings->run->unlisted_errors;

	if (findings->next != VB_RUN_FINDINGS || count <= VB_RUN_FINDINGS)
		return;
	errors = findings->plan->is_strict ? count - VB_RUN_FINDINGS : errors;
	findings->errors += errors;
	findings->warnings += count - VB_RUN_FINDINGS - errors;
	findings->next = count;
}

char *vb_findings_next(struct vb_findings *findings, bool at_end, bool *is_error)
{
	const struct vb_plan *plan = findings->plan;

	while (findings->next <
	       VB_MIN(atomic_load(&findings->run->finding_count), VB_RUN_FINDINGS)) {
		const struct vb_shared_finding *finding = &findings->run->findings[findings->next];

		if (!finding->ready && !at_end)
			return NULL;
		findings->next++;
		if (!finding->ready)
			continue;

		char *text = vb_symbolize(finding);

		if (has_match(plan, finding->text, sizeof(finding->text)) ||
		    (text && has_match(plan, text, SIZE_MAX))) {
			findings->suppressed++;
			free(text);
			continue;
		}
		*is_error = finding->severity == VB_ERROR || plan->is_strict;
		++*(*is_error ? &findings->errors : &findings->warnings);
		if (text)
			return text;
	}
	if (at_end)
		count_unlisted(findings);
	return NULL;
}
