/* The variables that put our libibverbs underneath programs. */
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "cli/cli.h"
#include "verbs/likeness.h"

#define SHELL_SAFE "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=./:,%@"

/* A variable that holds a list. None has a way to quote its separators. */
struct list {
	const char *variable, *separators;
	bool add_first;
	bool needed;
};

/* A sanitizer's runtime that the user preloads has to stay first. */
static struct list preloads = { "LD_PRELOAD", ": " };
static struct list folders = { "LD_LIBRARY_PATH", ":;", .add_first = true };
static struct list asan_options = { "ASAN_OPTIONS", ": " };

/* UCX's default fence works only on an mlx5, and a UCX without that setting would warn of it. */
static const struct {
	const char *variable, *value;
} defaults[] = { { "UCX_FENCE_MODE", "weak" }, { "UCX_WARN_UNUSED_ENV_VARS", "n" } };

bool vb_set_variable(const char *variable, const char *value, bool overwrite)
{
	return !setenv(variable, value, overwrite) ||
	       vb_complain(false, "cannot set %s: %s", variable, strerror(errno));
}

static bool has_item(const char *items, const char *separators, const char *item)
{
	for (; *items; items += strspn(items, separators)) {
		size_t length = strcspn(items, separators);

		if (length == strlen(item) && !strncmp(items, item, length))
			return true;
		items += length;
	}
	return false;
}

static bool add_item(struct list *list, const char *item)
{
	const char *items = getenv(list->variable);
	char *longer;
	bool added;

	list->needed = true;
	if (!items)
		items = "";
	if (has_item(items, list->separators, item))
		return true;
	if (asprintf(&longer, "%s%s%s", list->add_first ? item : items, *items ? ":" : "",
		     list->add_first ? items : item) < 0)
		return vb_complain(false, "out of memory");
	added = vb_set_variable(list->variable, longer, true);
	free(longer);
	return added;
}

/* The library is asked for by the one name that no other folder has. */
static bool preload_by_search(const char *folder)
{
	if (strpbrk(folder, folders.separators))
		return vb_complain(false,
				   "cannot preload from '%s': the loader would split the path at "
				   "its '%c', so move verbatim elsewhere",
				   folder, *strpbrk(folder, folders.separators));
	return add_item(&folders, folder) && add_item(&preloads, "libverbatim.so");
}

static bool preload(void)
{
	char library[PATH_MAX], alias[PATH_MAX];

	if (!vb_find_part("libibverbs.so.1", library) || !vb_find_part("libibverbs.so", alias))
		return false;
	if (strpbrk(library, preloads.separators))
		return preload_by_search(dirname(library));
	return add_item(&preloads, library) && add_item(&preloads, alias);
}

bool vb_prepare_environment(void)
{
	/* gcc's AddressSanitizer otherwise refuses to start behind any preloaded library. */
	bool done = preload() && add_item(&asan_options, "verify_asan_link_order=0");

	for (size_t i = 0; done && i < VB_COUNT(defaults); i++)
		done = vb_set_variable(defaults[i].variable, defaults[i].value, false);
	return done;
}

static void put_quoted(FILE *out, const char *word)
{
	fputc('\'', out);
	for (; *word; word++)
		fprintf(out, *word == '\'' ? "'\\''" : "%c", *word);
	fputc('\'', out);
}

void vb_put_shell_word(FILE *out, const char *word)
{
	fputc(' ', out);
	if (!*word || word[strspn(word, SHELL_SAFE)])
		put_quoted(out, word);
	else
		fputs(word, out);
}

static void print_export(const char *variable)
{
	const char *value = getenv(variable);

	if (!value)
		return;
	printf("export %s=", variable);
	put_quoted(stdout, value);
	puts(";");
}

void vb_print_environment(void)
{
	if (folders.needed)
		print_export(folders.variable);
	print_export(preloads.variable);
	print_export(asan_options.variable);
	for (size_t i = 0; i < VB_COUNT(defaults); i++)
		print_export(defaults[i].variable);
	print_export(VB_LIKENESS_VARIABLE);
	for (size_t i = 0; i < VB_SETTING_COUNT; i++)
		print_export(vb_settings[i].variable);
}
