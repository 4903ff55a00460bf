#include "wire/plain_text.h"

#include <iconv.h>
#include <string.h>
#include <sys/types.h>

#include "base/alloc.h"

#define UTF16_UNIT 2

static bool has_utf16_bom(const void *file, size_t len)
{
	return len >= UTF16_UNIT &&
	       (!memcmp(file, "\xff\xfe", UTF16_UNIT) || !memcmp(file, "\xfe\xff", UTF16_UNIT));
}

/* Returns the length, or a negative errno. Half a character is left out. */
static ssize_t from_utf16(char *text, size_t room, const void *file, size_t len)
{
	iconv_t converter = iconv_open("UTF-8", "UTF-16");
	char *in = (char *)file, *out = text;

	if ((intptr_t)converter == -1)
		return errno == EINVAL ? -ENOTSUP : -errno;
	while (iconv(converter, &in, &len, &out, &room) == (size_t)-1 && errno == EILSEQ) {
		in += UTF16_UNIT;
		len -= UTF16_UNIT;
	}
	iconv_close(converter);
	return out - text;
}

static void drop_nuls(char *text, size_t len)
{
	char *out = text;

	for (size_t i = 0; i < len; i++)
		if (text[i])
			*out++ = text[i];
	*out = '\0';
}

/* Line ends, blanks, and what cannot be seen. */
static const struct {
	const char *found;
	char meant; /* 0 for nothing */
} layout[] = {
	{ "\r\r\n", '\n' }, { "\r\n", '\n' }, { "\r", '\n' },  { "\t", ' ' },	{ "\f", ' ' },
	{ "\u00a0", ' ' },  { "\x1a", 0 },    { "\ufeff", 0 }, { "\u200b", 0 },
};

/* Copies one character, in its plain form, and returns how many bytes it had. */
static size_t copy_plain(const char *in, char **out)
{
	bool plain = *in >= ' ' && *in <= '~';

	if (in[0] == '\033' && in[1] == '[') { /* a colour, copied from a terminal */
		size_t len = 2 + strspn(in + 2, "0123456789;");

		if (in[len] == 'm' || in[len] == 'K')
			return len + 1;
	}
	for (size_t i = 0; !plain && i < VB_COUNT(layout); i++) {
		size_t len = strlen(layout[i].found);

		if (strncmp(in, layout[i].found, len) != 0)
			continue;
		if (layout[i].meant)
			*(*out)++ = layout[i].meant;
		return len;
	}
	*(*out)++ = *in;
	return 1;
}

int vb_plain_text_decode(char **text, const void *file, size_t len)
{
	bool is_utf16 = has_utf16_bom(file, len);
	size_t room = is_utf16 ? len / UTF16_UNIT * 3 : len;
	char *out = vb_alloc(room + 1);
	ssize_t decoded = out ? (ssize_t)len : -ENOMEM;

	if (out && is_utf16)
		decoded = from_utf16(out, room, file, len);
	else if (out && len)
		memcpy(out, file, len);
	if (decoded < 0) {
		vb_free(out);
		return (int)decoded;
	}
	drop_nuls(out, (size_t)decoded);
	*text = out;
	for (const char *in = out; *in;)
		in += copy_plain(in, &out);
	*out = '\0';
	return 0;
}

const char *vb_plain_text_error(int err)
{
	return err == -ENOTSUP ? "this host's iconv lacks UTF-16; save the file as UTF-8"
			       : strerror(-err);
}

char *vb_plain_text_trim(char *text, const char *margin)
{
	size_t length;

	text += strspn(text, margin);
	for (length = strlen(text); length && strchr(margin, text[length - 1]);)
		text[--length] = '\0';
	return text;
}
