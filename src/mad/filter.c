/* Which requests an agent serves. */
#include "mad/mad.h"

bool vb_mad_filter_is_valid(const struct vb_mad_filter *filter)
{
	if (filter->qpn > VB_QPN_GSI)
		return false;
	if (!filter->mgmt_class)
		return !vb_mad_filter_serves(filter);
	if (vb_mad_class_has_oui(filter->mgmt_class) && (!filter->oui || filter->oui >> 24))
		return false;
	if (filter->mgmt_class > VB_MAD_CLASS_OUI_LAST &&
	    filter->mgmt_class != VB_MAD_CLASS_SM_DIRECTED)
		return false;
	return filter->qpn == vb_mad_class_qpn(filter->mgmt_class);
}

bool vb_mad_filters_overlap(const struct vb_mad_filter *a, const struct vb_mad_filter *b)
{
	if (a->mgmt_class != b->mgmt_class || a->class_version != b->class_version)
		return false;
	if (vb_mad_class_has_oui(a->mgmt_class) && a->oui != b->oui)
		return false;
	return (a->methods[0] & b->methods[0]) || (a->methods[1] & b->methods[1]);
}

bool vb_mad_filter_matches(const struct vb_mad_filter *filter, const uint8_t mad[VB_MAD_LEN])
{
	struct vb_mad_filter wanted = { .oui = vb_mad_oui(mad) };
	struct vb_mad_header header;

	vb_mad_header_decode(&header, mad);
	wanted.mgmt_class = header.mgmt_class;
	wanted.class_version = header.class_version;
	vb_mad_filter_add(&wanted, header.method);
	return vb_mad_filters_overlap(filter, &wanted);
}
