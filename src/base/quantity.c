#include "base/quantity.h"

#include <string.h>
#include <strings.h>

#include "base/timer.h"

/* About 73 years, so that sums of a few times cannot wrap. */
#define LARGEST 0x1p61

struct unit {
	const char *name;
	uint64_t worth;
};

bool vb_parse_number(const char *text, uint64_t *number)
{
	static const char digits[] = "0123456789abcdef0123456789ABCDEF";
	unsigned int base = strncasecmp(text, "0x", 2) ? 10 : 16;

	text += base == 16 ? 2 : 0;
	*number = 0;
	for (const char *next = text; *next; next++) {
		const char *digit = strchr(digits, *next);
		unsigned int value = digit ? (unsigned int)(digit - digits) % 16 : base;

		if (value >= base || __builtin_mul_overflow(*number, base, number) ||
		    __builtin_add_overflow(*number, value, number))
			return false;
	}
	return *text != '\0';
}

/* Returns what follows the number, or NULL if there is none. */
static const char *parse_decimal(const char *text, double *number)
{
	bool digits = false, fraction = false;
	double value = 0, scale = 1;

	for (;; text++) {
		if (*text == '.' && !fraction) {
			fraction = true;
		} else if (*text >= '0' && *text <= '9') {
			value = value * 10 + (*text - '0');
			scale *= fraction ? 10 : 1;
			digits = true;
		} else {
			*number = value / scale;
			return digits ? text : NULL;
		}
	}
}

bool vb_parse_percent(const char *text, double *fraction)
{
	const char *rest = parse_decimal(text, fraction);

	*fraction /= 100;
	return rest && (!*rest || !strcmp(rest, "%")) && *fraction <= 1;
}

static bool parse_with_unit(const char *text, const struct unit *units, uint64_t *amount)
{
	double number;
	const char *rest = parse_decimal(text, &number);

	for (; rest && units->name; units++) {
		double exact = number * (double)units->worth;

		if (units->worth && !strcasecmp(rest, units->name) && exact <= LARGEST) {
			*amount = (uint64_t)(exact + 0.5);
			return true;
		}
	}
	return false;
}

bool vb_parse_size(const char *text, uint64_t *bytes)
{
	static const struct unit units[] = {
		{ "", 1 },	    { "B", 1 },	       { "K", 1 << 10 },   { "KB", 1 << 10 },
		{ "KiB", 1 << 10 }, { "M", 1 << 20 },  { "MB", 1 << 20 },  { "MiB", 1 << 20 },
		{ "G", 1 << 30 },   { "GB", 1 << 30 }, { "GiB", 1 << 30 }, { 0 },
	};

	return parse_with_unit(text, units, bytes);
}

bool vb_parse_duration(const char *text, uint64_t bare_unit, uint64_t *nanoseconds)
{
	const struct unit units[] = {
		{ "", bare_unit },
		{ "ns", 1 },
		{ "us", VB_MICROSECOND },
		{ "ms", VB_MILLISECOND },
		{ "s", VB_SECOND },
		{ "min", 60 * VB_SECOND },
		{ 0 },
	};

	return parse_with_unit(text, units, nanoseconds);
}
