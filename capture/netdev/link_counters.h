/*
 * One reading of the counters in which a network device says what it dropped, with the differences
 * between drivers evened out. Plain data that the caller owns. Needs no privilege.
 */
#ifndef RCAP_CAPTURE_NETDEV_LINK_COUNTERS_H
#define RCAP_CAPTURE_NETDEV_LINK_COUNTERS_H

#include "base/net/loss.h"

/* The first are those of enum drop_cause. */
enum link_counter {
	/* Drivers count one missed frame in any of these two and CAUSE_MISSED, or in several. */
	COUNTER_FIFO = DROP_CAUSES,
	COUNTER_OVERRUN,
	COUNTER_RX_DROPPED,
	COUNTER_RX_PACKETS,
	COUNTER_ROCE_RECEIVED,
	COUNTER_ROCE_SENT,
	LINK_COUNTERS
};

/* What is found out at the first reading. */
enum device_kind { DEVICE_UNASKED, DEVICE_PLAIN, DEVICE_MLX5, DEVICE_MLX5_VIRTUAL };

struct link_counters {
	unsigned index; /* of the interface */
	enum device_kind kind;
	bool drops_in_rx_dropped;	  /* it has real drops that are in no other counter */
	enum drop_cause rx_dropped_cause; /* their usual one */
	bool counts_unwanted;		/* for the caller: its unwanted frames are being counted */
	uint64_t values[LINK_COUNTERS]; /* LOSS_UNKNOWN for those that it does not have */
};

/* Set the index and zero the rest before the first call. False, with no new values, if it fails. */
bool link_counters_read(struct link_counters *counters);

/* Whether the device drops frames that are in none of its counters. */
bool link_counters_hide_drops(const struct link_counters *counters);

#endif
