/*
 * The hosts that `verbatim hosts` has made: a file that their keeper writes, and that their
 * processes and their hub read. Hosts are numbered from 0 here, and a set of them is one word.
 */
#ifndef VB_BASE_CLUSTER_H
#define VB_BASE_CLUSTER_H

#include <stdatomic.h>

#include "base/address.h"
#include "base/device_config.h"

#define VB_MAX_HOSTS 64
#define VB_HOST_NAME_SIZE 64
/* The one part of /dev/shm that the hosts share. It is their fabric's folder. */
#define VB_CLUSTER_FOLDER "/dev/shm/.verbatim"
#define VB_CLUSTER_FILE VB_CLUSTER_FOLDER "/cluster"
#define VB_RAIL_INTERFACE "eth%u"

enum vb_namespace {
	VB_NAMESPACE_NET,
	VB_NAMESPACE_UTS,
	VB_NAMESPACE_IPC,
	VB_NAMESPACE_MOUNT,
	VB_NAMESPACE_COUNT
};

struct vb_host {
	char name[VB_HOST_NAME_SIZE];
	int namespaces[VB_NAMESPACE_COUNT];    /* the keeper's descriptors */
	uint64_t network;		       /* its network namespace's inode */
	_Atomic uint32_t lids[VB_MAX_DEVICES]; /* of its ports, with the LMC above each */
	_Atomic uint64_t cut_off;	       /* the hosts that a partition hides from it */
};

#define VB_MAX_CUTS 64
#define VB_LMC_SHIFT 16

/* Ports that are down although they have no interface whose cable could be pulled. */
struct vb_cut {
	_Atomic uint64_t hosts;		  /* none while it is not in force */
	char device[VB_DEVICE_NAME_SIZE]; /* "" for all */
	uint32_t port;			  /* 0 for all */
};

struct vb_cluster {
	uint32_t host_count, rail_count;
	pid_t keeper;
	_Atomic uint64_t down; /* the hosts that have lost power */
	struct vb_host hosts[VB_MAX_HOSTS];
	struct vb_cut cuts[VB_MAX_CUTS];
};

/* Whether the settings name a cluster's fabric. */
bool vb_in_cluster(void);
/* NULL outside one. */
const struct vb_cluster *vb_cluster(void);

/* 10.RAIL.0.HOST, with the hosts from 1. */
struct in_addr vb_cluster_address(uint32_t host, uint32_t rail);
/* Each gives a set of one host, or an empty one, as it does outside a cluster. */
uint64_t vb_cluster_host_at(const uint8_t gid[VB_GID_LEN]);
uint64_t vb_cluster_host_at_lid(uint16_t lid);
uint64_t vb_cluster_host_with(uint64_t network);
uint64_t vb_cluster_down(void);
/* The hosts that are hidden from the caller's. */
uint64_t vb_cluster_cut_off(void);

/* Whether a cut concerns this port of the caller's host. */
bool vb_cluster_cuts_port(const char *device, unsigned port);

/* The inode at a path such as /proc/self/ns/net, or 0. */
uint64_t vb_namespace_at(const char *path);

#endif
