/* --check and --explain: work on a region whose pages the program has given up. */
#include <sys/mman.h>
#include <unistd.h>

#include "base/sys.h"
#include "lab/check/check.h"
#include "lab/explain/explain.h"
#include "memory/nofault.h"

#define SMALLEST_PAGE 4096
#define LONGEST_PROBE (16 * SMALLEST_PAGE)

static bool is_mapped(struct vb_span span)
{
	uintptr_t offset = (uintptr_t)span.at % (uintptr_t)sysconf(_SC_PAGESIZE);

	return vb_sys(SYS_msync, span.at - offset, offset + span.length, MS_ASYNC) != -ENOMEM;
}

struct vb_staleness vb_span_staleness(struct vb_span span)
{
	if (!vb_pin_in_place(span.pin))
		return vb_pin_staleness(span.pin, span.at, span.length);
	if (is_mapped(span) || !vb_pin_in_place(span.pin))
		return (struct vb_staleness){ NULL };
	return (struct vb_staleness){ "a call that bypassed libc", true };
}

void vb_finding_add_unmapping(struct vb_finding *finding, const struct vb_region *region,
			      struct vb_staleness staleness)
{
	struct vb_site site;

	vb_text_add(&finding->text, ", whose pages were given up by %s", staleness.call);
	vb_finding_add_site(finding, "region registered", region->object.origin);
	if (region->pin && region->pin->unmap_stack &&
	    vb_site_of_unmapping(&site, region->pin->unmap_stack, VB_UNMAP_FRAMES))
		vb_finding_add_site(finding, "unmapped", &site);
}

static void touch_pages(void *argument)
{
	const struct vb_span *span = argument;
	const volatile uint8_t *bytes = span->at;

	for (size_t offset = 0; offset < span->length; offset += SMALLEST_PAGE)
		(void)bytes[offset];
	(void)bytes[span->length - 1];
}

/* Touching what is about to be reached anyway costs less than asking the kernel. */
static bool is_surely_in_place(struct vb_span span)
{
	return span.length && span.length <= LONGEST_PROBE && vb_pin_in_place(span.pin) &&
	       vb_nofault_call(touch_pages, &span);
}

bool vb_access_is_lost(const struct vb_qp *qp, const struct vb_access *access)
{
	const struct vb_key *entry = vb_key_entry(&qp->device->keys, access->key);
	struct vb_span span = vb_key_span(entry, access->iova, access->length);
	struct vb_staleness staleness;
	struct vb_finding finding;

	if (entry->kind == VB_KEY_NULL_REGION || is_surely_in_place(span))
		return false;
	staleness = vb_span_staleness(span);
	if (!staleness.call || entry->pin == &vb_unpinned)
		return staleness.lost;

	const struct vb_region *region = vb_region_behind(qp->device, entry);

	vb_finding_begin(&finding, VB_ERROR, "a request uses a stale region: on QP %#x, a ",
			 qp->ibv.qp_num);
	vb_describe_access(&finding.text, access);
	vb_text_add(&finding.text, " of region %#x", region->ibv.lkey);
	vb_finding_add_unmapping(&finding, region, staleness);
	vb_text_add(&finding.text, staleness.lost ? ". They are gone, so it fails"
						  : ". It reaches those pages, as on an adapter, "
						    "and not what is at the address now");
	if (vb_lab.check)
		vb_finding_report(&finding);
	else
		vb_finding_explain(&finding);
	return staleness.lost;
}
