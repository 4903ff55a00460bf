/* MTU, rate and packet lifetime, and the selectors by which a query asks for them. */
#include "subnet/admin.h"
#include "wire/path_record.h"

#define SLOWEST_RATE 2

/* By rate code, in whole Gb/s. The codes are not in order of speed. */
static const uint16_t gigabits[] = { 0,	  0,   2,  10,	30,  5,	  20, 40, 60,  80,  120, 14,  56,
				     112, 168, 25, 100, 200, 300, 28, 50, 400, 600, 800, 1200 };

const struct vb_quality vb_quality_best = { VB_SUBNET_MTU, VB_COUNT(gigabits) - 1,
					    VB_SUBNET_LIFETIME };

static unsigned gigabits_of(uint8_t rate)
{
	return rate < VB_COUNT(gigabits) ? gigabits[rate] : 0;
}

static uint8_t rate_up_to(unsigned limit)
{
	uint8_t best = SLOWEST_RATE;

	for (size_t rate = best; rate < VB_COUNT(gigabits); rate++)
		if (gigabits[rate] <= limit && gigabits[rate] > gigabits[best])
			best = (uint8_t)rate;
	return best;
}

void vb_quality_limit(struct vb_quality *quality, const struct vb_subnet_port *port)
{
	/* Each by the position of its bit; a lane's rate is in half Gb/s. */
	static const uint8_t lanes[] = { 1, 4, 8, 12, 2 };
	static const uint16_t lane_rates[] = { 5, 10, 20, 20, 28, 50, 100, 200, 400 };
	unsigned link = lanes[__builtin_ctzll(vb_port_get(port, VB_PI_WIDTH_ACTIVE))] *
			lane_rates[__builtin_ctz(port->speed)] / 2U;

	quality->mtu = VB_MIN(quality->mtu, vb_port_get(port, VB_PI_NEIGHBOR_MTU));
	if (link < gigabits[quality->rate])
		quality->rate = rate_up_to(link);
}

/* `components` has the selector's bit, then the value's. A value alone means "exactly". */
static enum vb_sa_selector selector_of(unsigned components, uint8_t selector)
{
	if (!(components & 2))
		return VB_SA_BEST;
	return components & 1 ? selector : VB_SA_EXACTLY;
}

static unsigned lowered(unsigned available, enum vb_sa_selector selector, unsigned wanted)
{
	if (selector == VB_SA_LESS && wanted > 1)
		return VB_MIN(available, wanted - 1);
	return selector == VB_SA_EXACTLY && wanted ? VB_MIN(available, wanted) : available;
}

static bool satisfies(unsigned value, enum vb_sa_selector selector, unsigned wanted)
{
	if (selector == VB_SA_GREATER)
		return value > wanted;
	if (selector == VB_SA_LESS)
		return value < wanted;
	return selector == VB_SA_BEST || value == wanted;
}

bool vb_quality_meet(struct vb_quality *quality, const struct vb_quality_wanted *wanted)
{
	enum vb_sa_selector mtu = selector_of(wanted->components, wanted->selectors.mtu);
	enum vb_sa_selector rate = selector_of(wanted->components >> 2, wanted->selectors.rate);
	enum vb_sa_selector life = selector_of(wanted->components >> 4, wanted->selectors.lifetime);
	unsigned wanted_gigabits = gigabits_of(wanted->values.rate);

	quality->mtu = (uint8_t)lowered(quality->mtu, mtu, wanted->values.mtu);
	quality->rate = rate_up_to(lowered(gigabits[quality->rate], rate, wanted_gigabits));
	quality->lifetime = (uint8_t)lowered(quality->lifetime, life, wanted->values.lifetime);
	return satisfies(quality->mtu, mtu, wanted->values.mtu) &&
	       satisfies(gigabits[quality->rate], rate, wanted_gigabits) &&
	       satisfies(quality->lifetime, life, wanted->values.lifetime);
}
