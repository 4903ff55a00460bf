/* Texts and files of rules. */
#include <fcntl.h>
#include <string.h>

#include "base/alloc.h"
#include "base/settings.h"
#include "base/sys.h"
#include "lab/faults/rule.h"
#include "wire/plain_text.h"

#define MAX_FILE (1 << 20)

/* Cuts the blanks off both ends, and makes what is left safe to print. */
static char *clean(char *text)
{
	for (char *at = text; *at; at++)
		if ((uint8_t)*at < ' ')
			*at = '?';
	return vb_plain_text_trim(text, " ");
}

static bool add_rule(struct vb_rules *rules, const char *line, bool stream, struct vb_text *why)
{
	if (rules->count == VB_MAX_RULES) {
		vb_text_add(why, "there may be at most %d rules", VB_MAX_RULES);
		return false;
	}
	if (!vb_rule_parse(&rules->at[rules->count], line, stream, why))
		return false;
	rules->count++;
	return true;
}

static bool parse_line(struct vb_rules *rules, char *line, bool stream, struct vb_text *why)
{
	line[strcspn(line, "#")] = '\0';
	while (line) {
		const char *rule = clean(strsep(&line, ";"));
		struct vb_text cause = { 0 };

		if (*rule && !add_rule(rules, rule, stream, &cause)) {
			vb_text_add(why, "bad rule '%.80s': %s", rule, cause.chars);
			return false;
		}
	}
	return true;
}

bool vb_rules_parse(struct vb_rules *rules, const char *text, size_t size, const char *file,
		    bool stream, struct vb_text *complaint)
{
	char *plain = NULL;
	int err = vb_plain_text_decode(&plain, text, size);
	char *rest = plain;
	struct vb_text why = { 0 };
	unsigned int number = 0;
	bool parsed = true;

	if (err) {
		vb_text_add(complaint, "cannot read the fault rules: %s", vb_plain_text_error(err));
		return false;
	}
	for (; parsed && rest; number++)
		parsed = parse_line(rules, strsep(&rest, "\n"), stream, &why);
	vb_free(plain);
	if (!parsed && file)
		vb_text_add(complaint, "%s:%u: ", file, number);
	if (!parsed)
		vb_text_add(complaint, "%s", why.chars);
	return parsed;
}

/* It may be a pipe. Returns the length, or a negative errno. */
static long read_file(const char *path, char text[MAX_FILE + 1])
{
	int fd = (int)vb_sys(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
	long size = 0, got = fd;

	while (fd >= 0 && ((got = vb_sys(SYS_read, fd, text + size, MAX_FILE + 1 - size)) > 0 ||
			   got == -EINTR))
		size += VB_MAX(got, 0);
	vb_close(&fd);
	if (got < 0)
		return got;
	return size > MAX_FILE ? -EFBIG : size;
}

static bool parse_file(struct vb_rules *rules, const char *path, bool stream,
		       struct vb_text *complaint)
{
	char *text = vb_alloc(MAX_FILE + 1);
	long size = text ? read_file(path, text) : -ENOMEM;
	uint32_t before = rules->count;
	bool parsed =
		size >= 0 && vb_rules_parse(rules, text, (size_t)size, path, stream, complaint);

	vb_free(text);
	if (size == -EFBIG)
		vb_text_add(complaint, "%s is larger than the %d MiB that a file of rules may have",
			    path, MAX_FILE >> 20);
	else if (size < 0)
		vb_text_add(complaint, "cannot read rules from %s: %s", path, strerror((int)-size));
	else if (parsed && rules->count == before)
		vb_text_add(complaint, "%s holds no rule", path);
	return parsed && rules->count > before;
}

bool vb_rules_from_settings(struct vb_rules *rules, bool stream, struct vb_text *complaint)
{
	const char *given = vb_setting_text(VB_SET_FAULT);
	const char *path = vb_setting_text(VB_SET_FAULTS);
	uint32_t before = rules->count;

	if (!vb_rules_parse(rules, given, strlen(given), NULL, stream, complaint))
		return false;
	if (*given && rules->count == before) {
		vb_text_add(complaint, "--fault '%s' holds no rule", given);
		return false;
	}
	return !*path || parse_file(rules, path, stream, complaint);
}
