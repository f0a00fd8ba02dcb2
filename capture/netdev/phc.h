/*
 * An interface's PTP hardware clock (PHC), which is the card's time of day. It is only ever read,
 * so ptp4l can go on steering it. Usually only root may open /dev/ptpN, so open it before dropping
 * privileges, and lend copies of the struct. For the control thread.
 */
#ifndef RCAP_CAPTURE_NETDEV_PHC_H
#define RCAP_CAPTURE_NETDEV_PHC_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* Starts zeroed. */
struct phc {
	bool is_open;
	int fd;
	int index; /* the N of /dev/ptpN */
	int code;  /* why that could not be opened; 0 if there is no clock */
};

/* The clock showed card_ns at some moment in the doubt_ns before utc_ns. */
struct phc_reading {
	uint64_t card_ns, utc_ns, doubt_ns;
};

/* Whether the card has a clock, and can stamp every frame that it receives by it. */
bool phc_stamps_all_frames(const char *interface_name);

/* Keeps what is open if that is still the interface's clock. See phc_check() for the result. */
void phc_open(struct phc *phc, const char *interface_name);
void phc_close(struct phc *phc);

/* Fails with the reason if the clock is not open. */
int phc_check(const struct phc *phc, struct error *err);

/* The best of several readings. False if the clock is not open, or its device has gone. */
bool phc_read(const struct phc *phc, struct phc_reading *reading);

#endif
