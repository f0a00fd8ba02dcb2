/* The driver's statistics, as `ethtool -S` reads them from the model's interface. */
#ifndef NICSIM_HOST_ETHTOOL_H
#define NICSIM_HOST_ETHTOOL_H

#include "tests/nicsim/card/nic.h"
#include "tests/nicsim/host/intercept.h"

/* Answers a SIOCETHTOOL call, or leaves it to the kernel if it is about something else. */
void ethtool_serve(struct nic *nic, const struct caller *caller);

#endif
