/* The state of the all-reduce that tests/tools/allreduce.c runs, and what its parts share. */
#ifndef TESTS_TOOLS_RING_SIMULATION_H
#define TESTS_TOOLS_RING_SIMULATION_H

#include <sys/param.h>

#include "tests/tools/support/agenda.h"
#include "tests/tools/support/roce_capture.h"

#define US 1000ULL
#define MS (1000 * US)
#define EPOCH_NS (1790000000000 * MS)
#define CAPTURE_NS (10000 * MS)
#define NEVER UINT64_MAX

enum { HOSTS_MAX = 4096, HOSTS_PER_LEAF = 8, SPINES = 4, CHANNELS = 2, SPLIT_MAX = 2 };
enum { FIFO_SLICES = 4, CHUNK_SLICES = 2, CLEAR_TO_SEND_BYTES = 64 };
enum { MTU = 4096, OVERHEAD_BYTES = 82, RETRIES = 7, CNP_DSCP = 48, PPM = 1000000 };
/* A capture that is shorter than the slow host's answers would hold nothing to find. */
enum { TRIPS_MIN = 8 };
enum { CABLE_NS = 300, SWITCH_NS = 600, GAP_PATIENCE_NS = 150 * US, CNP_INTERVAL_NS = 50 * US };

enum fault { NONE, LOSSY_LINK, SLOW_RECEIVER, WRONG_PRIORITY, DEAD_PEER, FAULTS };

/* One end of a connection. PSNs do not wrap here. */
struct qp {
	struct host *host;
	struct qp *peer;
	struct channel *channel;
	uint32_t number;
	bool sends_data; /* or else clear-to-send */
	/* As the requester. */
	uint64_t posted, next, acked, deadline_ns, arrival_ns;
	unsigned retries;
	bool has_timer;
	/* As the responder. Bit n of `early` is PSN expected + n. */
	uint64_t expected, early, gap_ns, cnp_ns;
	bool has_refused;
};

/* Counts are of slices. */
struct channel {
	struct qp out[SPLIT_MAX], in[SPLIT_MAX];
	uint64_t posted, received, reduced, reduced_ns;
};

struct host {
	unsigned number, turn;
	struct channel channels[CHANNELS];
	uint64_t latency_ns, delivered_ns;
	uint64_t uplink_ns, downlink_ns; /* when each is next free */
	uint64_t paused_ns, pausing_ns;	 /* until when it is paused, and pauses its switch port */
	unsigned uplink_loss_ppm, downlink_loss_ppm, mark_ppm;
	bool is_sending, is_dead;
	struct roce_capture capture;
	uint64_t epoch_ns; /* its clock */
	uint64_t late_ns;  /* how long after the others it starts to capture */
};

/* A packet on its way. Whoever drops or receives it frees it. */
struct flight {
	struct roce_packet packet;
	struct qp *to;
};

struct simulation_plan {
	enum fault fault;
	unsigned hosts, split, data_packets, gbits;
	unsigned dscp, fifo_dscp, wrong_dscp, pause_ppm, burst_ppm;
	bool is_exact, is_in_order, has_one_port, hosts_capture, copies;
	bool slow_host_pauses, both_ways_wrong, dies_before;
	uint64_t packets, skipped, death; /* in packets that passed the mirror */
	uint64_t spread_ns, compute_ns, first_timeout_ns, timeout_ns;
	struct host *culprit;
};

/* Of what is in the file, but for `passed` and `dropped`. */
struct simulation_tally {
	uint64_t passed, packets, copies, naks, cnps, marks, pauses, dropped, timeouts;
};

extern struct host hosts[HOSTS_MAX];
extern struct simulation_plan plan;
extern struct simulation_tally tally;
extern struct agenda agenda;
extern struct roce_capture capture;
extern uint64_t random_state, end_ns;

/* From low to high inclusive. */
uint64_t draw(uint64_t low, uint64_t high);
/* Each doubling from `low` is as likely as the others. */
uint64_t draw_scale(uint64_t low, unsigned doublings);
bool one_in(unsigned count);
bool happens(unsigned ppm);
void at(uint64_t time_ns, void (*happen)(void *), void *subject);

/* From fabric.c. */
bool is_capturing(void);
void transmit(struct qp *qp, struct roce_packet packet);

/* From host.c. The subject is a flight. */
void receive(void *subject);
unsigned slice_packets(const struct qp *qp);
void ring_doorbell(struct host *host);

/* From plan.c. Draws all that the options have left open, and starts the hosts. */
void draw_plan(void);

#endif
