/*
 * Counts and times the outages of an interface: when it could bring no packet, because it was
 * missing or down, had no carrier, or had failed. For one thread.
 */
#ifndef RCAP_CAPTURE_NETDEV_OUTAGES_H
#define RCAP_CAPTURE_NETDEV_OUTAGES_H

#include "base/error.h"
#include "capture/netdev/interface.h"

/* Starts zeroed. */
struct outages {
	bool is_out;
	uint64_t count, total_ns; /* up to the last note */
	uint64_t untimed;	  /* times that one began or ended unseen */
	uint64_t noted_ns;
};

/* Call it often, since a length is as exact as the notes are close. */
void outages_note(struct outages *outages, bool is_out);

/*
 * Follows one interface's link. Its changes queue up, so a bounce between two polls is not missed.
 */
struct link_monitor {
	const struct interface *interface;
	const struct notifier *notifier;
	struct nl_sock *subscription; /* NULL for "any" */
	bool is_down, knows_carrier_losses;
	uint32_t carrier_losses;
	uint64_t asked_ns;
};

/* Borrows both pointers. */
int link_monitor_open(struct link_monitor *monitor, const struct interface *interface,
		      const struct notifier *notifier, struct error *err);
void link_monitor_close(struct link_monitor *monitor);

/* Notes and announces what has happened since the last poll. `final`: no other will follow. */
void link_monitor_poll(struct link_monitor *monitor, struct outages *outages, bool final);

#endif
