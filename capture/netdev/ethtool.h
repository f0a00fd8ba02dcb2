/* A driver's statistics by name, as `ethtool -S` shows them. Needs no privilege. */
#ifndef RCAP_CAPTURE_NETDEV_ETHTOOL_H
#define RCAP_CAPTURE_NETDEV_ETHTOOL_H

#include <stddef.h>

#include "base/net/loss.h"

/* Runs a command of linux/ethtool.h, which also receives the answer. Returns 0 or an errno value.
 */
int ethtool_ask(const char *interface_name, void *command);

/*
 * Gives each name its value, or LOSS_UNKNOWN if the driver has no such counter. Returns how many it
 * has, or -1 if it did not answer. It may run firmware commands, so ask about once a second.
 */
int ethtool_stats_read(const char *interface_name, const char *const *names, size_t count,
		       uint64_t *values);

/* Whether `ethtool -i` names this driver. */
bool ethtool_driver_is(const char *interface_name, const char *driver);

#endif
