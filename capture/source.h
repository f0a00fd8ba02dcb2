/*
 * A source of packets: an adapter, a kernel interface or files. It owns its queues and lends them
 * to the workers. Everything here is for the control thread, which alone holds CAP_NET_RAW.
 *
 * Life cycle: open (no packet flows yet), steer, service..., stop, the workers drain every queue
 * to RECEIVE_ENDED, losses, close. Closing is legal at any step once no worker runs.
 */
#ifndef RCAP_CAPTURE_SOURCE_H
#define RCAP_CAPTURE_SOURCE_H

#include <linux/filter.h>

#include "base/net/loss.h"
#include "base/net/rss_class.h"
#include "capture/netdev/interface.h"
#include "capture/netdev/phc.h"
#include "capture/queue.h"

enum {
	WORKERS_MAX = 64,
	SOURCE_QUEUES_MAX = 2, /* for each worker: the mirror tap has a ring and a socket */
	SERVICE_PERIOD_MS = 100,
};

/*
 * How an adapter delivers. Mirror: flow rules copy received frames, and a packet socket brings the
 * sent ones. Sniff: one sniffer rule copies the whole port, in both directions. Take: as mirror,
 * but the host does not get the frames that the rules match.
 */
enum tap { TAP_DEFAULT, TAP_MIRROR, TAP_SNIFF, TAP_TAKE };

/* NULL for TAP_DEFAULT. */
const char *tap_name(enum tap tap);

/* How an adapter writes across PCIe. All false is the default. */
struct bus_settings {
	bool no_relaxed_ordering; /* its writes of frames may not pass each other */
	bool no_end_padding;	  /* it does not fill up a frame's last cache line */
	bool cqe_compression;	  /* a run of frames may share one CQE, and so one timestamp */
};

/* What a live source is opened with. It keeps no pointer but the notifier. */
struct live_config {
	struct interface interface;
	uint16_t link; /* for struct packet */
	unsigned workers;
	uint8_t worker_groups[WORKERS_MAX]; /* see struct match; adapters only */
	enum tap tap;
	struct bus_settings bus; /* as wanted; adapters only */
	size_t buffer_bytes;	 /* all its rings together; 0 for the default */
	bool may_shrink;	 /* to the locked-memory limit, as the default always may */
	enum direction direction;
	bool promiscuous;
	bool adapter_stamps; /* take the card's stamps on the kernel path too */
	struct phc phc;	     /* borrowed: the card's clock, if it may be needed */
	int stamp_keeper_fd; /* borrowed: see capture/stamps/setting.h */
	bool adapter_time;   /* stamp by the adapter's own time of day, and not by UTC */
	bool immediate;	     /* deliver each packet soon, at a cost in CPU */
	const struct notifier *notifier;
};

/* What to deliver. Both parts may err only by delivering too much. The source copies them. */
struct steering {
	const struct match *rules; /* adapters only */
	size_t rule_count;
	struct sock_fprog socket_filter; /* on an adapter, for what the rules cannot see */
	enum rss_class main_class;	 /* the one for a sniffer to spread */
};

/* Totals since the source was opened. */
struct losses {
	struct loss_count adapter; /* steered to us and dropped by the card */
	uint64_t adapter_gaps; /* times that it may have dropped some, and nothing counted them */
	uint64_t kernel;       /* passed the socket filter and found the ring full */

	/* These stand outside the sums. Any may be LOSS_UNKNOWN. */
	uint64_t discarded;	 /* by drop rules */
	uint64_t out_of_buffer;	 /* found a full queue of any verbs program on the adapter */
	uint64_t offload_frames; /* no loss: a socket delivered them, longer than the link's */
	uint64_t misnumbered;	 /* no loss: their CQEs named another WQE than was expected */
	uint64_t compressed;	 /* no loss: CQEs that came in compressed blocks */
};

/* A sum is unknown if a part of it is. */
void loss_add(uint64_t *total, uint64_t count);
void losses_add(struct losses *total, const struct losses *more);

/* What the statistics say of an adapter. */
struct adapter_facts {
	char device[64]; /* the RDMA device */
	unsigned port;
	struct bus_settings bus; /* in force */
	bool stamps_packets;	 /* or else they are stamped as rcap reads them */
	bool keeps_own_time;	 /* see adapter_time */
	bool parses_tunnels;	 /* so that it can spread one by the flows inside */
	bool knows_clock_offset;
	int64_t clock_offset_ns;    /* its time of day less UTC */
	size_t locked_bytes_wanted; /* by this many rings of the default size */
};

struct source {
	const struct source_ops *ops;
	struct queue *queues[WORKERS_MAX][SOURCE_QUEUES_MAX]; /* by worker; unused ones are NULL */
	const uint64_t *socket_drops; /* losses.kernel by worker, as last read; NULL for files */
	const uint64_t *ring_drops; /* as much of losses.adapter as each worker can tell; or NULL */
};

struct source_ops {
	/*
	 * Starts delivery, or changes it under traffic, which may take a tenth of a second. A
	 * packet that both steerings want is delivered once throughout. On failure nothing has
	 * changed.
	 */
	int (*steer)(struct source *source, const struct steering *steering, struct error *err);
	/* Clocks and events; called every SERVICE_PERIOD_MS. -1: the source is gone. */
	int (*service)(struct source *source, struct error *err);
	/* Ends delivery. What has arrived stays in the queues, which end once it has been read. */
	void (*stop)(struct source *source);
	/* Final once the queues have ended; before that, never more than then. */
	void (*losses)(struct source *source, struct losses *losses);
	void (*close)(struct source *source);
	/* Brings an adapter's facts up to date. NULL for any other source. */
	void (*describe)(struct source *source, struct adapter_facts *facts);
};

#endif
