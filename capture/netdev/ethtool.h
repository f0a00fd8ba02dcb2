/*
 * Questions to an interface's driver through the ethtool ioctl. Those that rcap asks need no
 * privilege. It keeps no state, so any thread may call.
 */
#ifndef RCAP_CAPTURE_NETDEV_ETHTOOL_H
#define RCAP_CAPTURE_NETDEV_ETHTOOL_H

#include <stddef.h>

#include "base/net/loss.h"

/* Runs an ioctl whose ifr_data points to a structure. Returns 0 or errno. */
int driver_ask(const char *interface_name, unsigned long number, void *command);

/* Runs a command of linux/ethtool.h, which also receives the answer. Returns 0 or errno. */
int ethtool_ask(const char *interface_name, void *command);

/*
 * Reads statistics by the names that `ethtool -S` shows. Gives each its value, or LOSS_UNKNOWN if
 * the driver has no such counter. Returns how many it has, or -1 if it did not answer. On mlx5 this
 * runs firmware commands (Linux en_stats.c:mlx5e_stats_update), so ask about once a second.
 */
int ethtool_stats_read(const char *interface_name, const char *const *names, size_t count,
		       uint64_t *values);

/* The link's speed, or 0 if it is down or has none. */
uint64_t ethtool_bits_per_s(const char *interface_name);

/* Whether `ethtool -i` names this driver. */
bool ethtool_driver_is(const char *interface_name, const char *driver);

#endif
