/*
 * Timestamps as the interface offers them: its PTP hardware clock, which shows the card's time of
 * day, and the setting that says which frames are stamped. The setting is only kept: a TAP device
 * cannot give a packet socket the stamps.
 */
#ifndef NICSIM_HOST_STAMPING_H
#define NICSIM_HOST_STAMPING_H

#include "tests/nicsim/card/nic.h"
#include "tests/nicsim/host/intercept.h"

/* Answers ETHTOOL_GET_TS_INFO, whose structure is at that address. Returns 0 or -errno. */
int stamping_give_info(const struct nic *nic, int pid, uint64_t at);

/* Serves PTP_SYS_OFFSET and its extended form. */
void stamping_serve_clock(const struct nic *nic, const struct caller *caller);

/* Serves SIOCGHWTSTAMP and SIOCSHWTSTAMP. */
void stamping_serve_setting(struct nic *nic, const struct caller *caller);

#endif
