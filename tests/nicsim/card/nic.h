/*
 * The adapter: one port between the wire and the host, and the way of a frame through it.
 *
 * One thread runs the whole model, apart from its clock. Frames move in batches. Each batch is
 * flushed before any command is served, so objects never change under one.
 */
#ifndef NICSIM_CARD_NIC_H
#define NICSIM_CARD_NIC_H

#include "tests/nicsim/card/device.h"
#include "tests/nicsim/card/faults.h"
#include "tests/nicsim/card/steering.h"
#include "tests/nicsim/host/netdev.h"
#include "tests/nicsim/host/sysfs.h"
#include "tests/nicsim/host/wire.h"
#include "tests/nicsim/journal.h"

struct port_counters {
	uint64_t received; /* the sum of the next ten */
	uint64_t down, crc, oversize, discards, trapped, dropped, foreign, roce, host_full, to_host;
	uint64_t sent, roce_sent; /* the second is a part of the first */
};

struct delivery {
	struct rq *rq;
	struct arrival arrival;
};

struct nic {
	struct wire wire;
	struct netdev netdev;
	struct sysfs sysfs;
	struct device device;
	struct clock clock;
	struct steering steering;
	TAILQ_HEAD(, context) contexts;
	TAILQ_HEAD(, cq) cqs;
	TAILQ_HEAD(, rq) rqs;
	uint32_t last_number; /* of a queue or a key */

	bool is_held;	  /* frames stay on the wire */
	bool is_lossless; /* a frame waits for a WQE instead of being dropped */
	bool is_traced;
	int64_t switches[SWITCHES];
	struct faults faults;

	struct frames from_wire, from_host, to_wire, scratch;
	struct delivery *deliveries;
	size_t delivery_capacity;
	uint64_t batch_frames, last_stamp_ticks, copies;

	struct port_counters port;
	uint32_t out_of_buffer, shown_out_of_buffer;
	struct journal commands, violations, old_queues;
};

/* Sets up the lists of a zeroed nic. */
void nic_init(struct nic *nic);

/* Brings the clock into line with the switches. */
void nic_tune_clock(struct nic *nic);

/* Reads frames in from both sides. Returns whether any are waiting to move. */
bool nic_fetch(struct nic *nic);

/* Moves one batch of the frames fetched. Returns how many moved. */
uint64_t nic_move(struct nic *nic);

/* Moves up to that many frames from the wire as one batch. Returns how many there were. */
uint64_t nic_move_burst(struct nic *nic, uint64_t limit);

/* Ends the batch: writes frames, stamps and shows their CQEs, and only then passes them on. */
void nic_flush(struct nic *nic);

#endif
