/* What the codes for a link's width and speed stand for. Each code has one bit set. */
#ifndef VB_WIRE_LINK_RATE_H
#define VB_WIRE_LINK_RATE_H

#include "base/base.h"

struct vb_lane_speed {
	unsigned tenths; /* of a Gb/s */
	const char *name;
};

static inline unsigned vb_width_lanes(unsigned width)
{
	static const unsigned lanes[] = { 1, 4, 8, 12, 2 };

	return lanes[(width ? (unsigned)__builtin_ctz(width) : 0) % VB_COUNT(lanes)];
}

static inline struct vb_lane_speed vb_lane_speed(unsigned speed)
{
	static const struct vb_lane_speed speeds[] = {
		{ 25, "SDR" },	{ 50, "DDR" },	{ 100, "QDR" },	 { 100, "FDR10" }, { 140, "FDR" },
		{ 250, "EDR" }, { 500, "HDR" }, { 1000, "NDR" }, { 2000, "XDR" }
	};

	return speeds[(speed ? (unsigned)__builtin_ctz(speed) : 0) % VB_COUNT(speeds)];
}

#endif
