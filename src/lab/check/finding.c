#include "lab/check/finding.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/random.h"
#include "base/stack.h"
#include "base/sys.h"
#include "lab/check/check.h"

#define DEEPEST_STACK 32
#define POSTS_TO_UNWIND 4096

/* The linker's marks round our own code. */
extern const char own_start[] __asm__("__ehdr_start") __attribute__((visibility("hidden")));
extern const char own_end[] __asm__("__etext") __attribute__((visibility("hidden")));

static bool is_own(const void *address)
{
	return (uintptr_t)address >= (uintptr_t)own_start &&
	       (uintptr_t)address < (uintptr_t)own_end;
}

void vb_site_take(struct vb_site *site)
{
	void *stack[DEEPEST_STACK];
	int depth = vb_backtrace(stack, DEEPEST_STACK), first = 0;

	*site = (struct vb_site){ 0 };
	/* A sanitizer's own frame may come before ours. */
	while (first < depth && !is_own(stack[first]))
		first++;
	while (first < depth && is_own(stack[first]))
		first++;
	for (size_t i = 0; i < VB_COUNT(site->frames); i++, first++)
		site->frames[i] = first < depth ? stack[first] : NULL;
}

static void add_file_name(struct vb_text *text, const struct link_map *object)
{
	char path[PATH_MAX] = "";

	if (!*object->l_name)
		vb_sys(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", path, sizeof(path) - 1);
	vb_text_add(text, "%s", *object->l_name ? object->l_name : path);
}

/* What librdmacm or a sanitizer's interceptor does for the program is the program's doing. */
static bool is_go_between(const struct link_map *object)
{
	return strstr(object->l_name, "/librdmacm.so") || strstr(object->l_name, "san.so");
}

static bool is_the_programs(const void *caller)
{
	const void **known =
		&vb_checks.known_callers[(uintptr_t)caller % VB_COUNT(vb_checks.known_callers)];
	const struct link_map *object;

	if (*known == caller)
		return true;
	object = is_own(caller) ? NULL : vb_module_at(caller);
	if (!object || is_go_between(object))
		return false;
	*known = caller;
	return true;
}

void vb_site_of_call(struct vb_site *site)
{
	const void *caller = vb_checks.caller;

	vb_checks.caller = NULL;
	bool is_direct = caller && is_the_programs(caller);

	if (is_direct && vb_checks.posts_unwound == POSTS_TO_UNWIND) {
		*site = (struct vb_site){ { (void *)caller } };
	} else {
		vb_checks.posts_unwound += is_direct;
		vb_site_take(site);
	}
	site->is_post = is_direct;
}

bool vb_site_is_in_librdmacm(const struct vb_site *site)
{
	const struct link_map *object = vb_module_at(site->frames[0]);

	return object && strstr(object->l_name, "/librdmacm.so");
}

/* libc, the allocators, and the libraries whose patches stand between the two. */
static bool unmaps_for_others(const void *address)
{
	static const char *const names[] = { "/libc.so",     "/libstdc++.so", "/libjemalloc",
					     "/libtcmalloc", "/libucm.so",    "/libfabric.so" };
	const struct link_map *object = vb_module_at(address);

	if (is_own(address) || !object)
		return true;
	for (size_t i = 0; i < VB_COUNT(names); i++)
		if (strstr(object->l_name, names[i]))
			return true;
	return false;
}

bool vb_site_of_unmapping(struct vb_site *site, void *const *stack, size_t depth)
{
	size_t count = 0;

	*site = (struct vb_site){ 0 };
	for (size_t i = 0; i < depth && stack[i] && count < VB_COUNT(site->frames); i++)
		if (!unmaps_for_others(stack[i]))
			site->frames[count++] = stack[i];
	return count;
}

static void add_location(struct vb_text *text, const char *label, const struct vb_site *site)
{
	for (size_t i = 0; i < VB_COUNT(site->frames) && site->frames[i]; i++) {
		const char *call = (const char *)site->frames[i] - 1;
		const struct link_map *object = vb_module_at(call);

		if (!object || is_go_between(object))
			continue;
		vb_text_add(text, "\n    %s at ", label);
		add_file_name(text, object);
		vb_text_add(text, "+%#zx", (size_t)((uintptr_t)call - object->l_addr));
		return;
	}
}

void vb_finding_begin(struct vb_finding *finding, enum vb_severity severity, const char *format,
		      ...)
{
	va_list arguments;

	*finding = (struct vb_finding){ .severity = severity, .identity = (uintptr_t)format };
	vb_text_add(&finding->text, "%s[%d]: %s: ", program_invocation_short_name, getpid(),
		    severity == VB_ERROR ? "error" : "warning");
	finding->sentence = finding->text.length;
	va_start(arguments, format);
	vb_text_add_list(&finding->text, format, arguments);
	va_end(arguments);
}

void vb_finding_add_site(struct vb_finding *finding, const char *label, const struct vb_site *site)
{
	if (!site || finding->site_count == VB_COUNT(finding->sites))
		return;
	finding->sites[finding->site_count].label = label;
	finding->sites[finding->site_count++].site = *site;
	for (size_t i = 0; i < (site->is_post ? 1 : VB_COUNT(site->frames)); i++)
		finding->identity = vb_random_step(&finding->identity) ^ (uintptr_t)site->frames[i];
}

void vb_finding_add_here(struct vb_finding *finding, const char *label)
{
	struct vb_site site;

	vb_site_take(&site);
	vb_finding_add_site(finding, label, &site);
}

static bool is_new(uint64_t identity)
{
	const size_t room = VB_COUNT(vb_checks.reported);

	for (size_t i = 0; i < VB_MIN(vb_checks.reported_count, room); i++)
		if (vb_checks.reported[i] == identity)
			return false;
	vb_checks.reported[vb_checks.reported_count++ % room] = identity;
	return true;
}

static const char *with_locations(struct vb_finding *finding)
{
	for (size_t i = 0; i < finding->site_count; i++)
		add_location(&finding->text, finding->sites[i].label, &finding->sites[i].site);
	return finding->text.chars;
}

void vb_finding_explain(struct vb_finding *finding)
{
	if (is_new(finding->identity))
		vb_lab_explain("%s", with_locations(finding) + finding->sentence);
}

static void share_frames(struct vb_shared_finding *shared, const char *label,
			 const struct vb_site *site)
{
	for (size_t i = 0; i < VB_COUNT(site->frames) && site->frames[i]; i++) {
		const char *call = (const char *)site->frames[i] - 1;
		const struct link_map *object = vb_module_at(call);
		size_t used = strlen(shared->text);
		struct vb_text line = { 0 };

		if (!object || is_go_between(object))
			continue;
		vb_text_add(&line, "\n%s\t%#zx\t", label,
			    (size_t)((uintptr_t)call - object->l_addr));
		add_file_name(&line, object);
		if (used + line.length < sizeof(shared->text))
			memcpy(shared->text + used, line.chars, line.length + 1);
		label = "";
	}
}

static void share(const struct vb_finding *finding, struct vb_shared_finding *shared)
{
	memcpy(shared->text, finding->text.chars, finding->text.length + 1);
	for (size_t i = 0; i < finding->site_count; i++)
		share_frames(shared, finding->sites[i].label, &finding->sites[i].site);
	shared->severity = finding->severity;
	atomic_store(&shared->ready, true);
}

/* Behind our handler comes the kernel's return from it, and then the instruction at fault. */
void vb_finding_report_crash(int signal)
{
	struct vb_finding finding;
	struct vb_site site;

	vb_finding_begin(&finding, VB_ERROR, "%s", sigdescr_np(signal));
	vb_site_take(&site);
	memmove(site.frames, site.frames + 1, sizeof(site.frames) - sizeof(void *));
	site.frames[VB_COUNT(site.frames) - 1] = NULL;
	if (site.frames[0])
		site.frames[0] = (char *)site.frames[0] + 1;
	vb_finding_add_site(&finding, "crashed", &site);
	share(&finding, &vb_lab_process.run->crash);
}

void vb_finding_report(struct vb_finding *finding)
{
	struct vb_run *run =
		vb_lab_process.run && vb_lab_process.run->check ? vb_lab_process.run : NULL;

	if (!is_new(finding->identity))
		return;

	unsigned int slot = run ? atomic_fetch_add(&run->finding_count, 1) : VB_RUN_FINDINGS;

	if (slot < VB_RUN_FINDINGS) {
		share(finding, &run->findings[slot]);
		return;
	}
	if (run && finding->severity == VB_ERROR)
		run->unlisted_errors++;
	vb_print("%s", with_locations(finding));
}
