#include "subnet/topology_text.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

void vb_straighten_quotes(char *text)
{
	const size_t len = strlen("\u201c");
	char *out = text;

	for (; *text; text++) {
		if (!strncmp(text, "\u201c", len) || !strncmp(text, "\u201d", len)) {
			text += len - 1;
			*text = '"';
		}
		*out++ = *text;
	}
	*out = '\0';
}

static char *skip_blanks(char **at)
{
	while (**at == ' ')
		++*at;
	return *at;
}

bool vb_scan_char(char **at, char wanted)
{
	if (*skip_blanks(at) != wanted)
		return false;
	++*at;
	return true;
}

bool vb_scan_word(char **at, const char *word)
{
	size_t len = strlen(word);

	if (strncasecmp(skip_blanks(at), word, len) != 0 || isalnum((unsigned char)(*at)[len]))
		return false;
	*at += len;
	return true;
}

bool vb_scan_number(char **at, int base, uint64_t *value)
{
	char *end;

	if (!isxdigit((unsigned char)*skip_blanks(at)))
		return false;
	errno = 0;
	*value = strtoull(*at, &end, strncasecmp(*at, "0x", 2) ? base : 16);
	if (errno || end == *at)
		return false;
	*at = end;
	return true;
}

char *vb_scan_quoted(char **at, bool to_last)
{
	if (*skip_blanks(at) != '"')
		return NULL;
	char *start = *at + 1;
	char *end = to_last ? strrchr(start, '"') : strchr(start, '"');

	if (!end)
		return NULL;
	*end = '\0';
	*at = end + 1;
	return start;
}

bool vb_scan_at_end(char **at)
{
	return *skip_blanks(at) == '\0' || **at == '#';
}

void vb_scan_skip_word(char **at)
{
	*at += strcspn(skip_blanks(at), " ");
}
