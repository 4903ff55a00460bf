/* Texts and files of rules, as people and their editors save them. */
#include <fcntl.h>
#include <string.h>

#include "base/alloc.h"
#include "base/settings.h"
#include "base/sys.h"
#include "lab/rule.h"

#define MAX_FILE (1 << 20)
#define END_OF_TEXT (-1)
#define BYTE_ORDER_MARK 0xfeff
#define NO_BREAK_SPACE 0xa0
#define ZERO_WIDTH_SPACE 0x200b
#define DOS_END_OF_FILE 0x1a

struct reader {
	const uint8_t *at, *end;
	bool wide, big_endian; /* UTF-16, as PowerShell writes */
};

static bool skip(struct reader *reader, const char *bytes)
{
	size_t length = strlen(bytes);

	if ((size_t)(reader->end - reader->at) < length || memcmp(reader->at, bytes, length) != 0)
		return false;
	reader->at += length;
	return true;
}

static int next_unit(struct reader *reader)
{
	const uint8_t *at = reader->at;

	if (reader->end - at < 1 + reader->wide)
		return END_OF_TEXT;
	if (reader->wide) {
		reader->at += 2;
		return reader->big_endian ? at[0] << 8 | at[1] : at[1] << 8 | at[0];
	}
	if (skip(reader, "\xef\xbb\xbf") || skip(reader, "\xe2\x80\x8b"))
		return BYTE_ORDER_MARK;
	if (skip(reader, "\xc2\xa0"))
		return ' ';
	return *reader->at++;
}

/* Drops what cannot be seen, and makes what looks like a space one. */
static int next_character(struct reader *reader)
{
	int unit;

	do
		unit = next_unit(reader);
	while (unit == BYTE_ORDER_MARK || unit == ZERO_WIDTH_SPACE || unit == DOS_END_OF_FILE);
	if (unit == '\t' || unit == '\f' || (reader->wide && unit == NO_BREAK_SPACE))
		return ' ';
	if (unit == END_OF_TEXT || unit == '\n' || unit == '\r')
		return unit;
	return unit < ' ' || unit > UINT8_MAX ? '?' : unit;
}

/* Reads up to the end of a line or a semicolon, and returns which it was. Cuts a long one off. */
static int read_rule(struct reader *reader, char *line, size_t size)
{
	bool comment = false;
	size_t length = 0;
	int next;

	while ((next = next_character(reader)) != END_OF_TEXT && next != '\n' && next != '\r' &&
	       (comment || next != ';')) {
		bool spare_space = next == ' ' && (!length || line[length - 1] == ' ');

		comment = comment || next == '#';
		if (!comment && !spare_space && length + 1 < size)
			line[length++] = (char)next;
	}
	line[length - (length && line[length - 1] == ' ')] = '\0';
	return next;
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

bool vb_rules_parse(struct vb_rules *rules, const char *text, size_t size, const char *file,
		    bool stream, struct vb_text *complaint)
{
	struct reader reader = { (const uint8_t *)text, (const uint8_t *)text + size };
	struct vb_text why = { 0 };
	char line[2 * VB_RULE_LEN];
	unsigned int number = 1;
	int end = 0;

	reader.big_endian = skip(&reader, "\xfe\xff");
	reader.wide = reader.big_endian || skip(&reader, "\xff\xfe");
	while (end != END_OF_TEXT) {
		const uint8_t *start = reader.at;
		bool after_return = end == '\r';

		end = read_rule(&reader, line, sizeof(line));
		if (*line && !add_rule(rules, line, stream, &why)) {
			if (file)
				vb_text_add(complaint, "%s:%u: ", file, number);
			vb_text_add(complaint, "bad rule '%.80s': %s", line, why.chars);
			return false;
		}
		bool ends_crlf =
			after_return && end == '\n' && reader.at - start == 1 + reader.wide;

		number += end != ';' && !ends_crlf;
	}
	return true;
}

/* It may be a pipe. Returns the length, or a negative errno. */
static long read_file(const char *path, char text[MAX_FILE + 1])
{
	int fd = (int)vb_sys(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
	long size = 0, got = fd;

	while (fd >= 0 && (got = vb_sys(SYS_read, fd, text + size, MAX_FILE + 1 - size)) > 0)
		size += got;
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
	if (size < 0)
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
