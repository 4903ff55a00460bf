/* What --check has found, and where in the program. */
#ifndef VB_LAB_CHECK_FINDING_H
#define VB_LAB_CHECK_FINDING_H

#include "lab/lab.h"
#include "lab/run.h"

/* The innermost calls that led into verbatim. */
struct vb_site {
	void *frames[12];
	bool is_post; /* only its first frame is sure to be there */
};

void vb_site_take(struct vb_site *site);
/* For a post. After the first thousands it has only its caller, since unwinding is slow. */
void vb_site_of_call(struct vb_site *site);
bool vb_site_is_in_librdmacm(const struct vb_site *site);
/* Finds the program's own call in a stack that may lead through its allocator. False if empty. */
bool vb_site_of_unmapping(struct vb_site *site, void *const *stack, size_t depth);

/* A sentence, and the call sites that it concerns. */
struct vb_finding {
	enum vb_severity severity;
	uint64_t identity; /* of its kind and sites: a loop reports once */
	struct vb_text text;
	size_t sentence; /* where that begins in the text */
	struct {
		const char *label;
		struct vb_site site;
	} sites[3];
	size_t site_count;
};

void vb_finding_begin(struct vb_finding *finding, enum vb_severity severity, const char *format,
		      ...) VB_PRINTF(3, 4);
/* `site` may be NULL, if it is not known. */
void vb_finding_add_site(struct vb_finding *finding, const char *label, const struct vb_site *site);
/* The site of the call that is running. */
void vb_finding_add_here(struct vb_finding *finding, const char *label);
/* Hands it to the launcher, which can turn the sites into file names and lines. */
void vb_finding_report(struct vb_finding *finding);
/* From the handler of the signal, for `verbatim explore`. */
void vb_finding_report_crash(int signal);
/* Only prints it, for --explain. */
void vb_finding_explain(struct vb_finding *finding);

#endif
