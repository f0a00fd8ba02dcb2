/*
 * How far the counters of RDMA adapters rise from a first reading on: the hw_counters of each
 * device, and the time for which each port was paused. The caller owns the list, and calls from one
 * thread at a time, in the interface's network namespace. Needs no privilege.
 */
#ifndef RCAP_CAPTURE_NETDEV_RDMA_COUNTERS_H
#define RCAP_CAPTURE_NETDEV_RDMA_COUNTERS_H

#include <net/if.h>
#include <stdint.h>

#include "base/error.h"
#include "base/sysfs.h"

struct rdma_counter {
	char name[SYSFS_TEXT_MAX];
	uint64_t reading, rise;
	bool is_pause_time; /* of ethtool, in microseconds; the others are hw_counters */
	bool is_unreadable; /* at the last reading */
	bool has_fallen;    /* it was reset, or is a gauge, so its rise means nothing */
};

/* An interface, and the RDMA device on it. */
struct rdma_adapter {
	char interface[IF_NAMESIZE];
	char device[SYSFS_TEXT_MAX]; /* or empty */
	unsigned port;		     /* 0 if the device counts for all its ports */
	uint64_t bits_per_s;	     /* of the link, or 0 */
	/* Static text that says why there are none, or else NULL. */
	const char *why_no_hw_counters, *why_no_pause_times;
	struct rdma_counter *counters; /* hw_counters by name, and then pause times */
	size_t count, capacity;
};

/* Of one network namespace, each once. Starts as all zeroes. */
struct rdma_adapters {
	struct rdma_adapter *items;
	size_t count, capacity;
};

/*
 * Adds the adapters that carry an interface's traffic, through VLANs, bonds and the like, and takes
 * their first reading. If it has none, it adds the interface itself, with the reasons.
 */
int rdma_adapters_add(struct rdma_adapters *adapters, const char *interface_name,
		      struct error *err);
void rdma_adapters_destroy(struct rdma_adapters *adapters);

/* Call it before a 32-bit counter can rise by 2^31. On mlx5 it runs firmware commands. */
void rdma_adapter_read(struct rdma_adapter *adapter);

static inline bool rdma_counter_is_known(const struct rdma_counter *counter)
{
	return !counter->is_unreadable && !counter->has_fallen;
}

#endif
