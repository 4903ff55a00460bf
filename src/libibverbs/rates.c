/* Conversions between enum ibv_rate, multiples of 2.5 Gb/s, and Mb/s. */
#include <infiniband/verbs.h>

#include "base/base.h"

/* Rates that older headers lack. */
enum {
	RATE_800_GBPS = 23,
	RATE_1200_GBPS = 24,
};

static const struct rate {
	int code;
	int multiple; /* -1 where the stock library knows none */
	int mbps;     /* the signalling rate */
} rates[] = {
	{ IBV_RATE_2_5_GBPS, 1, 2500 },	    { IBV_RATE_5_GBPS, 2, 5000 },
	{ IBV_RATE_10_GBPS, 4, 10000 },	    { IBV_RATE_14_GBPS, -1, 14062 },
	{ IBV_RATE_20_GBPS, 8, 20000 },	    { IBV_RATE_25_GBPS, -1, 25781 },
	{ IBV_RATE_28_GBPS, 11, 28125 },    { IBV_RATE_30_GBPS, 12, 30000 },
	{ IBV_RATE_40_GBPS, 16, 40000 },    { IBV_RATE_50_GBPS, 20, 53125 },
	{ IBV_RATE_56_GBPS, -1, 56250 },    { IBV_RATE_60_GBPS, 24, 60000 },
	{ IBV_RATE_80_GBPS, 32, 80000 },    { IBV_RATE_100_GBPS, -1, 103125 },
	{ IBV_RATE_112_GBPS, -1, 112500 },  { IBV_RATE_120_GBPS, 48, 120000 },
	{ IBV_RATE_168_GBPS, -1, 168750 },  { IBV_RATE_200_GBPS, -1, 206250 },
	{ IBV_RATE_300_GBPS, -1, 309375 },  { IBV_RATE_400_GBPS, 160, 425000 },
	{ IBV_RATE_600_GBPS, 240, 637500 }, { RATE_800_GBPS, 320, 850000 },
	{ RATE_1200_GBPS, 480, 1275000 },
};

static const struct rate *rate_of(enum ibv_rate code)
{
	static const struct rate unknown = { IBV_RATE_MAX, -1, -1 };

	for (size_t i = 0; i < VB_COUNT(rates); i++)
		if (rates[i].code == (int)code)
			return &rates[i];
	return &unknown;
}

VB_EXPORT int ibv_rate_to_mult(enum ibv_rate rate)
{
	return rate_of(rate)->multiple;
}

VB_EXPORT int ibv_rate_to_mbps(enum ibv_rate rate)
{
	return rate_of(rate)->mbps;
}

VB_EXPORT enum ibv_rate mult_to_ibv_rate(int mult)
{
	for (size_t i = 0; mult > 0 && i < VB_COUNT(rates); i++)
		if (rates[i].multiple == mult)
			return (enum ibv_rate)rates[i].code;
	return IBV_RATE_MAX;
}

VB_EXPORT enum ibv_rate mbps_to_ibv_rate(int mbps)
{
	for (size_t i = 0; i < VB_COUNT(rates); i++)
		if (rates[i].mbps == mbps)
			return (enum ibv_rate)rates[i].code;
	return IBV_RATE_MAX;
}
