/*
 * One interface being captured. This chooses its back end and its tap, opens and steers the source,
 * which it owns, and adds up the losses. The struct outlives the source, so the counts go on when
 * an interface disappears and is opened again. For the control thread.
 */
#ifndef RCAP_ENGINE_INPUT_LIVE_H
#define RCAP_ENGINE_INPUT_LIVE_H

#include "base/net/link.h"
#include "capture/backend.h"
#include "capture/netdev/link_drops.h"
#include "capture/netdev/outages.h"
#include "steer/offload/plan.h"

/* Says what a source should deliver. For an open source, config->tap is the one that it has. */
struct planner {
	int (*build)(void *context, const struct live_config *config, struct plan_options *options,
		     struct plan *plan, struct error *err);
	void *context;
};

struct live {
	/* Set before live_open(). */
	struct live_config config;
	enum backend backend;
	bool unfiltered;   /* every packet is wanted, and always will be */
	struct link *link; /* its entry in the link table, which it keeps current */

	struct source *source; /* NULL while closed */

	/* For the statistics. They outlast live_close(), and the counts go on across it. */
	const struct backend_type *opened; /* NULL until it has been open */
	enum tap tap;			   /* TAP_DEFAULT on the kernel path */
	struct adapter_facts adapter;	   /* zero on the kernel path */
	struct error fallback; /* why it did not get its first choice; empty if it did */
	struct losses losses;
	uint64_t socket_drops[WORKERS_MAX], ring_drops[WORKERS_MAX]; /* as in struct source */
	struct link_drops drops;
	struct outages outages;

	struct losses earlier; /* of the sources that have been closed */
	uint64_t earlier_socket_drops[WORKERS_MAX], earlier_ring_drops[WORKERS_MAX];
	uint64_t drops_read_ns;
	struct link_monitor monitor; /* open while the source is */
	bool sniffs_for_roce;	     /* with this plan, RoCE on the port would call for a sniffer */
	bool told_of_roce;
	bool is_probe;	      /* its caller reports a fallback, so it gives no notice of one */
	char clock_text[160]; /* for the link; it never changes, since writers read it */
};

/* The back end that live_open() will try first. Once one has been open, it is always that one. */
const struct backend_type *live_backend(const struct live *live);

/*
 * Opens a source on config.interface, which the caller has just found, and starts its traffic. It
 * falls back as far as the back end and the plan allow, and says why. After live_close() it fails
 * until the back end that it had is there again.
 */
int live_open(struct live *live, struct planner planner, struct error *err);
/* Once no worker reads its queues, and after the final live_read_losses(). May be repeated. */
void live_close(struct live *live);

/*
 * Steers the open source by a new plan, under traffic. On failure the old one stays in force. On an
 * adapter it blocks for about a tenth of a second if the flow rules change.
 */
int live_steer(struct live *live, struct planner planner, struct error *err);

/*
 * Finds out what live_open() would get, and leaves that in the fields for the statistics. It opens
 * the smallest source, with no rule that matches a frame and no promiscuous mode, and closes it at
 * once. Needs CAP_NET_RAW. The plan only helps to choose the tap. Fails as live_open() would. The
 * struct cannot be opened afterwards.
 */
int live_probe(struct live *live, struct planner planner, struct error *err);

/* Whether RoCE has come into use on the port, and live_open() would now choose the sniff tap. */
bool live_wants_sniffer(const struct live *live);

/* Notes that it has no source that works. Call it until it has one. */
void live_note_absence(struct live *live);
/* What was kept from the capture before any filter could judge it. */
struct missed live_missed(const struct live *live);

/* Makes the next poll of the link and the next reading ask the kernel, however recent the last
 * ones. */
void live_expire_readings(struct live *live);
/* Brings the losses and facts of an open source up to date. `final`: the queues have ended. */
void live_read_losses(struct live *live, bool final);

#endif
