/* Turns the frames of a finding into functions, files and lines, with elfutils' libdw. */
#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/findings.h"

struct place {
	const char *function, *source; /* either may be NULL */
	int line;
};

struct printer {
	FILE *out;
	const char *label; /* NULL once a frame has had it */
	bool past_main;
};

/* A program in C++ has brought the library that can. */
static char *demangled(const char *name)
{
	void *library = strncmp(name, "_Z", 2) ? NULL : dlopen("libstdc++.so.6", RTLD_LAZY);
	char *(*demangle)(const char *, char *, size_t *, int *) = NULL;

	if (library)
		*(void **)&demangle = dlsym(library, "__cxa_demangle");
	return demangle ? demangle(name, NULL, NULL, NULL) : NULL;
}

static bool is_outermost(const char *function)
{
	return !strncmp(function, "__libc_start_", strlen("__libc_start_")) ||
	       !strcmp(function, "start_thread");
}

/* rdma-core's headers are not the program. */
static void print_place(struct printer *printer, struct place place, const char *file,
			uint64_t offset)
{
	printer->past_main |= place.function && is_outermost(place.function);
	if (printer->past_main || (place.source && (strstr(place.source, "/infiniband/verbs.h") ||
						    strstr(place.source, "/rdma/rdma_"))))
		return;

	char *plain = place.function ? demangled(place.function) : NULL;

	if (printer->label)
		fprintf(printer->out, "\n    %s %s ", printer->label, place.function ? "in" : "at");
	else
		fputs("\n      from ", printer->out);
	if (place.function)
		fprintf(printer->out, "%s (", plain ? plain : place.function);
	if (place.source && place.line)
		fprintf(printer->out, "%s:%d", place.source, place.line);
	else
		fprintf(printer->out, "%s+%#" PRIx64, file, offset);
	fputs(place.function ? ")" : "", printer->out);
	free(plain);
	printer->label = NULL;
	printer->past_main = place.function && !strcmp(place.function, "main");
}

static Dwarf_Word number_in(Dwarf_Die *die, unsigned name)
{
	Dwarf_Attribute attribute;
	Dwarf_Word number = 0;

	dwarf_formudata(dwarf_attr(die, name, &attribute), &number);
	return number;
}

/* Prints the calls that were inlined there, innermost first, and leaves `place` at the outermost.
 */
static void print_inlined(struct printer *printer, Dwfl_Module *module, Dwarf_Addr address,
			  struct place *place, const char *file)
{
	Dwarf_Die *innermost = NULL, *scopes = NULL;
	Dwarf_Files *files;
	Dwarf_Addr bias;
	Dwarf_Die *unit = dwfl_module_addrdie(module, address, &bias);
	int count = unit && !dwarf_getsrcfiles(unit, &files, NULL) &&
				    dwarf_getscopes(unit, address - bias, &innermost) > 0
			    ? dwarf_getscopes_die(innermost, &scopes)
			    : 0;

	for (int i = 0; i < count; i++) {
		if (dwarf_tag(&scopes[i]) != DW_TAG_inlined_subroutine)
			continue;
		print_place(printer,
			    (struct place){ dwarf_diename(&scopes[i]), place->source, place->line },
			    file, address);
		place->source =
			dwarf_filesrc(files, number_in(&scopes[i], DW_AT_call_file), NULL, NULL);
		place->line = (int)number_in(&scopes[i], DW_AT_call_line);
	}
	free(scopes);
	free(innermost);
}

static Dwfl_Module *module_of(const char *file)
{
	static const Dwfl_Callbacks callbacks = { .find_debuginfo = dwfl_standard_find_debuginfo };
	static struct known {
		char *file;
		Dwfl_Module *module;
	} known[64];
	struct known *entry = known;

	for (; entry < known + VB_COUNT(known) && entry->file; entry++)
		if (!strcmp(entry->file, file))
			return entry->module;

	Dwfl *session = entry < known + VB_COUNT(known) ? dwfl_begin(&callbacks) : NULL;

	if (!session)
		return NULL;
	*entry = (struct known){ strdup(file), dwfl_report_elf(session, file, file, -1, 0, true) };
	dwfl_report_end(session, NULL, NULL);
	return entry->module;
}

static void print_frame(struct printer *printer, const char *file, uint64_t offset)
{
	Dwfl_Module *module = module_of(file);
	Dwfl_Line *line = module ? dwfl_module_getsrc(module, offset) : NULL;
	struct place place = { 0 };
	GElf_Off within = 0;
	GElf_Sym symbol = { 0 };

	if (module)
		place.function =
			dwfl_module_addrinfo(module, offset, &within, &symbol, NULL, NULL, NULL);
	/* In a stripped library, the nearest name is likely another function's. */
	if (within >= symbol.st_size)
		place.function = NULL;
	if (line) {
		place.source = dwfl_lineinfo(line, NULL, &place.line, NULL, NULL, NULL);
		print_inlined(printer, module, offset, &place, file);
	}
	print_place(printer, place, file, offset);
}

char *vb_symbolize(const struct vb_shared_finding *finding)
{
	char *lines = strndup(finding->text, sizeof(finding->text)), *rest = lines, *text = NULL;
	size_t size;
	struct printer printer = { lines ? open_memstream(&text, &size) : NULL };

	if (printer.out)
		fputs(strsep(&rest, "\n"), printer.out);
	while (printer.out && rest) {
		char *file = strsep(&rest, "\n"), *label = strsep(&file, "\t"),
		     *offset = strsep(&file, "\t");

		if (*label)
			printer = (struct printer){ printer.out, label };
		if (file)
			print_frame(&printer, file, strtoull(offset, NULL, 0));
		else
			fprintf(printer.out, " %s", label);
	}
	if (printer.out)
		fclose(printer.out);
	free(lines);
	return text;
}
