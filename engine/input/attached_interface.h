/*
 * One captured interface over time: which workers serve it, and whether it has traffic.
 *
 *	AWAITED --attach--> ATTACHED --failure, stop--> LEAVING --queues ended--> AWAITED
 *
 * While it is leaving, its source is stopped but still open, because workers are reading what is
 * left in the queues. For the control thread, which calls through netns_run() whatever may ask the
 * kernel about the interface: all but init, preopen, destroy and the statistics.
 */
#ifndef RCAP_ENGINE_INPUT_ATTACHED_INTERFACE_H
#define RCAP_ENGINE_INPUT_ATTACHED_INTERFACE_H

#include "engine/input/live.h"
#include "engine/process/netns.h"
#include "engine/process/stamp_keeper.h"
#include "engine/stats/stats.h"
#include "engine/workers.h"

/* Whose timestamps were asked for. By default only the mlx5 back end takes the adapter's. */
enum clock_choice { CLOCK_BY_DEFAULT, CLOCK_OF_HOST, CLOCK_OF_ADAPTER, CLOCK_OF_ADAPTER_UNSYNCED };

/* The names must outlive the session. */
struct interface_config {
	const char *name;
	const char *netns; /* as netns_open() takes it */
	enum backend backend;
	enum tap tap;
	struct bus_settings bus;
	uint32_t linktype; /* one of the interface's own; 0 for its default */
	size_t buffer_bytes;
	enum direction direction;
	bool promiscuous;
	enum clock_choice clock;
	bool unfiltered;	  /* as in struct live */
	struct team_request team; /* if requested, it has workers of its own */
};

enum attached_interface_state { INTERFACE_AWAITED, INTERFACE_ATTACHED, INTERFACE_LEAVING };

struct attached_interface {
	const struct interface_config *config;
	struct netns *netns;
	bool netns_has_ended;
	struct notifier notifier; /* says which namespace a notice is about, to the next one */
	const struct notifier *next_notifier;
	struct live live;
	struct stamp_keeper stamp_keeper;
	uint8_t workers[WORKERS_MAX]; /* the session's number for each worker of the source */
	enum attached_interface_state state;
	struct attachment attachment;
	unsigned attachments; /* so far */
	uint64_t retry_ns;
	char told[ERROR_TEXT_MAX]; /* the last reason given for waiting */
};

/* Finds the interface and adds its link. One that may be late is taken to be Ethernet. */
int attached_interface_init(struct attached_interface *attached,
			    const struct interface_config *config, struct link_table *links,
			    uint32_t snaplen, bool may_be_late, const struct notifier *notifier,
			    struct error *err);

/* Gets what the card's timestamps will need, while the process is still privileged. */
int attached_interface_preopen(struct attached_interface *attached, const struct identity *identity,
			       struct error *err);
/* Once no worker reads its queues. */
void attached_interface_destroy(struct attached_interface *attached);

/* Lets a team serve one group of its flow rules. */
void attached_interface_add_team(struct attached_interface *attached, struct team team,
				 unsigned group);

/* Starts the traffic, and puts the queues in the workers' orders. */
int attached_interface_attach(struct attached_interface *attached, struct workers *workers,
			      struct planner planner, struct error *err);
/* Ends the traffic, if it has not been ended. */
void attached_interface_stop(struct attached_interface *attached);

/*
 * Sees whether its namespace has ended, and leaves that once the queues are closed. False from then
 * on, when the interface can never come back. Not through netns_run().
 */
bool attached_interface_follow_netns(struct attached_interface *attached);
/* Fails if the interface or one of its queues has. It is then leaving. */
int attached_interface_check(struct attached_interface *attached, struct error *err);
/* If another tap would now see more, leaves, so that the recovery attaches with that one. */
bool attached_interface_reconsider_tap(struct attached_interface *attached);
/* Says why the interface has no traffic, unless that is what it said last. */
void attached_interface_tell_waiting(struct attached_interface *attached,
				     const struct error *reason);
/* Takes an interface that is not attached one step towards that. Call it periodically. */
void attached_interface_recover(struct attached_interface *attached, struct workers *workers,
				struct planner planner);

struct source_stats attached_interface_stats(const struct attached_interface *attached);
void attached_interface_stats_queues(const struct attached_interface *attached,
				     struct queue_stats *queues);

#endif
