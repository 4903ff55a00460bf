#include "base/quantity.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "base/timer.h"

#define DIGITS "0123456789"
/* About 73 years, so that sums of a few times cannot wrap. */
#define LARGEST 0x1p61

struct unit {
	const char *name;
	uint64_t worth;
};

/* strtoull alone would also take blanks, a sign, and octal. */
bool vb_parse_number(const char *text, uint64_t *number)
{
	char *end;

	if (!strspn(text, DIGITS))
		return false;
	errno = 0;
	*number = strtoull(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);
	return !errno && !*end;
}

/* Returns what follows the number, or NULL unless that is only digits and a point. */
static const char *parse_decimal(const char *text, double *number)
{
	char *end;

	*number = strtod_l(text, &end, vb_c_locale());
	return end > text && end == text + strspn(text, DIGITS ".") ? end : NULL;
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

		if (units->worth && !strcasecmp_l(rest, units->name, vb_c_locale()) &&
		    exact <= LARGEST) {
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
