#include "wire/plain_text.h"

#include <string.h>

#include "base/alloc.h"

enum encoding {
	BYTES,
	UTF16_LITTLE,
	UTF16_BIG
};

/* Windows PowerShell redirects output into UTF-16. */
static enum encoding detect_encoding(const uint8_t *file, size_t len)
{
	if (len < 2)
		return BYTES;
	if ((file[0] == 0xff && file[1] == 0xfe) || (file[0] && !file[1]))
		return UTF16_LITTLE;
	if ((file[0] == 0xfe && file[1] == 0xff) || (!file[0] && file[1]))
		return UTF16_BIG;
	return BYTES;
}

static char *put_utf8(char *out, uint32_t code)
{
	static const uint8_t lead[] = { 0, 0xc0, 0xe0, 0xf0 };
	unsigned tail = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);

	*out++ = (char)(lead[tail] | code >> 6 * tail);
	while (tail--)
		*out++ = (char)(0x80 | (code >> 6 * tail & 0x3f));
	return out;
}

static size_t from_utf16(char *text, const uint8_t *file, size_t len, enum encoding encoding)
{
	size_t high = encoding == UTF16_LITTLE;
	uint32_t surrogate = 0;
	char *out = text;

	for (size_t i = 0; i + 1 < len; i += 2) {
		uint32_t unit = file[i + high] << 8 | file[i + !high];

		if (unit >> 10 == 0x36)
			surrogate = unit & 0x3ff;
		else if (unit >> 10 == 0x37)
			out = put_utf8(out, 0x10000 + (surrogate << 10 | (unit & 0x3ff)));
		else
			out = put_utf8(out, unit);
	}
	return (size_t)(out - text);
}

static const struct {
	const char *found;
	char meant; /* 0 for nothing */
} spellings[] = {
	{ "\r\r\n", '\n' },	 { "\r\n", '\n' },	  { "\r", '\n' },
	{ "\t", ' ' },		 { "\f", ' ' },		  { "\x1a", 0 },
	{ "\xc2\xa0", ' ' },	 { "\xef\xbb\xbf", 0 },	  { "\xe2\x80\x8b", 0 },
	{ "\xe2\x80\x9c", '"' }, { "\xe2\x80\x9d", '"' },
};

/* Copies one character, respelt if need be, and returns how many bytes it had. */
static size_t respell(const char *in, char **out)
{
	bool plain = *in >= ' ' && *in <= '~';

	if (in[0] == '\033' && in[1] == '[') { /* a colour, copied from a terminal */
		size_t len = 2 + strspn(in + 2, "0123456789;");

		if (in[len] == 'm' || in[len] == 'K')
			return len + 1;
	}
	for (size_t i = 0; !plain && i < VB_COUNT(spellings); i++) {
		size_t len = strlen(spellings[i].found);

		if (strncmp(in, spellings[i].found, len) != 0)
			continue;
		if (spellings[i].meant)
			*(*out)++ = spellings[i].meant;
		return len;
	}
	*(*out)++ = (char)(*in ? *in : '\1');
	return 1;
}

char *vb_plain_text_decode(const void *file, size_t len)
{
	enum encoding encoding = detect_encoding(file, len);
	char *text = vb_alloc((encoding == BYTES ? len : 2 * len) + 1);
	char *out = text;

	if (!text)
		return NULL;
	if (encoding != BYTES)
		len = from_utf16(text, file, len, encoding);
	else if (len)
		memcpy(text, file, len);
	for (size_t i = 0; i < len;)
		i += respell(text + i, &out);
	*out = '\0';
	return text;
}
