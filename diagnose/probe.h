/*
 * One of the self-test's observers in the adapter: a set of copying rules, with rings of its own.
 * It is made of the parts that a capture uses, and owns them; the device is borrowed. One thread
 * does everything.
 */
#ifndef RCAP_DIAGNOSE_PROBE_H
#define RCAP_DIAGNOSE_PROBE_H

#include "capture/mlx5/steering/flow_rules.h"
#include "diagnose/sightings.h"

enum { PROBE_RINGS = 4 };

struct probe_ring {
	struct queue *queue;
	uint64_t complete_ns;  /* up to when it has lost nothing, and been read */
	int armed_fd;	       /* or -1 */
	uint64_t event_due_ns; /* when a frame came after arming; or 0 */
};

/* Starts as all zeroes. */
struct probe {
	struct mlx5_rings *rings;
	struct mlx5_rss rss;
	struct flow_rules *flow_rules;
	struct probe_ring each[PROBE_RINGS];
	unsigned ring_count;

	bool is_live;
	const char *why_needless; /* if it was not tried */
	struct error refusal;	  /* if it was */
	size_t rule_count;
	uint64_t insertion_ns;
	uint64_t events; /* that came after arming */
	bool is_broken, skipped_filler;
	struct error fault; /* why it is broken */

	/* Set by probe_count(). */
	uint64_t matched; /* or LOSS_UNKNOWN */
	uint64_t received, fillers, wqes, misnumbered, compressed;
};

/* Needs CAP_NET_RAW. Close it even after a failure, whose code is ENOMEM if memory was short. */
int probe_open(struct probe *probe, struct mlx5_device *device,
	       const struct mlx5_rings_config *config, struct error *err);
void probe_close(struct probe *probe);

/* The rest accept a probe that is not open. */

/* Installs the observer's rules, or notes why the adapter refuses them. Needs CAP_NET_RAW. */
void probe_start(struct probe *probe, enum observer observer);
void probe_stop(struct probe *probe);

/* Before probe_start(): fills a table with flow groups that match no frame, and empties it. */
int probe_try_flow_groups(struct probe *probe, unsigned groups, struct error *err);

enum probe_result {
	PROBE_SOUND,
	PROBE_OVERRUN, /* a ring may have been full, or the sightings are */
	PROBE_BROKEN,  /* a ring cannot be read on */
};

/* Empties the rings, and arms them. Unless sound, it lowers *complete_ns to when it last was. */
enum probe_result probe_read(struct probe *probe, enum observer observer,
			     struct sightings *sightings, uint64_t *complete_ns);

/* After probe_stop(), and the last read if there is any. */
void probe_count(struct probe *probe);

#endif
