#include "cli/results.h"

#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "cli/cli.h"

#define REPLACEMENT_CHARACTER 0xfffd

static struct {
	char *path;
	bool is_xml, lacked_memory;
	struct result {
		const char *kind;
		char *name, *details;
		enum vb_verdict verdict;
	} * at;
	size_t count;
} results;

bool vb_results_open(const char *path)
{
	const char *ending = strrchr(path, '.');
	FILE *file;

	results.is_xml = ending && !strcasecmp(ending, ".xml");
	if (!results.is_xml && (!ending || strcasecmp(ending, ".json") != 0))
		return vb_complain(false, "--report %s: the name must end in .json or .xml", path);
	file = fopen(path, "we");
	if (!file || fclose(file) || !(results.path = strdup(path)))
		return vb_complain(false, "--report %s: %s", path, strerror(errno));
	return true;
}

void vb_results_add(const char *kind, const char *name, enum vb_verdict verdict,
		    const char *details)
{
	if (!results.path)
		return;

	struct result *all = reallocarray(results.at, results.count + 1, sizeof(*all));
	struct result added = { kind, strndup(name, strcspn(name, "\n")),
				strdup(details ? details : ""), verdict };

	results.at = all ? all : results.at;
	if (all && added.name && added.details) {
		all[results.count++] = added;
		return;
	}
	free(added.name);
	free(added.details);
	results.lacked_memory = true;
}

/* XML has no way to write the other control characters. */
static void put_character(FILE *out, wchar_t character)
{
	bool is_control = character < ' ' && character != '\n' && character != '\t';

	if (results.is_xml && (is_control || character == 0xfffe || character == 0xffff))
		character = REPLACEMENT_CHARACTER;
	if (character > 0x7f ||
	    (character >= ' ' && !strchr(results.is_xml ? "<>&\"" : "\"\\", character)))
		fprintf(out, "%lc", (wint_t)character);
	else
		fprintf(out, results.is_xml ? "&#%d;" : "\\u%04x", (int)character);
}

/* A program's names and arguments need not be UTF-8. */
static void put_text(FILE *out, const char *before, const char *text, const char *after)
{
	fputs(before, out);
	for (size_t length; *text; text += length) {
		wchar_t character;

		length = mbrtowc(&character, text, strnlen(text, MB_LEN_MAX), &(mbstate_t){ 0 });
		if (length > MB_LEN_MAX || character > 0x10ffff) {
			length = 1;
			character = REPLACEMENT_CHARACTER;
		}
		put_character(out, character);
	}
	fputs(after, out);
}

static void put_json(FILE *out, char **command, uint64_t seed, int status)
{
	static const char *const verdicts[] = { "passed", "warning", "skipped", "failed" };

	fputs("{\"command\": [", out);
	for (char **word = command; *word; word++)
		put_text(out, word == command ? "\"" : ", \"", *word, "\"");
	fprintf(out, "], \"seed\": %" PRIu64 ", \"status\": %d, \"results\": [", seed, status);
	for (const struct result *result = results.at; result < results.at + results.count;
	     result++) {
		fprintf(out, "%s\n{\"kind\": \"%s\", \"result\": \"%s\"",
			result == results.at ? "" : ",", result->kind, verdicts[result->verdict]);
		put_text(out, ", \"name\": \"", result->name, "\"");
		put_text(out, ", \"details\": \"", result->details, "\"}");
	}
	fputs("\n]}\n", out);
}

static size_t count_of(enum vb_verdict verdict)
{
	size_t count = 0;

	for (size_t i = 0; i < results.count; i++)
		count += results.at[i].verdict == verdict;
	return count;
}

static void put_junit(FILE *out, char **command, uint64_t seed)
{
	static const char *const elements[] = { "system-out", "system-err", "skipped", "failure" };

	fputs("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n<testsuite name=\"", out);
	for (char **word = command; *word; word++)
		put_text(out, word == command ? "" : " ", *word, "");
	fprintf(out, "\" tests=\"%zu\" failures=\"%zu\" errors=\"0\" skipped=\"%zu\">\n",
		results.count, count_of(VB_FAILED), count_of(VB_SKIPPED));
	fprintf(out, "<properties><property name=\"seed\" value=\"%" PRIu64 "\"/></properties>\n",
		seed);
	for (const struct result *result = results.at; result < results.at + results.count;
	     result++) {
		fprintf(out, "<testcase classname=\"verbatim.%s\"", result->kind);
		put_text(out, " name=\"", result->name, "\"><");
		put_text(out, elements[result->verdict], "", ">");
		put_text(out, "", result->details, "</");
		put_text(out, elements[result->verdict], "", "></testcase>\n");
	}
	fputs("</testsuite>\n</testsuites>\n", out);
}

int vb_results_write(char **command, uint64_t seed, int status)
{
	if (!results.path)
		return status;

	FILE *out = setlocale(LC_CTYPE, "C.UTF-8") ? fopen(results.path, "we") : NULL;

	if (out && results.is_xml)
		put_junit(out, command, seed);
	else if (out)
		put_json(out, command, seed, status);
	if (!out || ferror(out) | fclose(out) || results.lacked_memory)
		return vb_complain(status ? status : VB_EXIT_FAILURE, "cannot write %s: %s",
				   results.path, strerror(results.lacked_memory ? ENOMEM : errno));
	return status;
}
