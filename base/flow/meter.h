/*
 * The flow meter turns packets into flow records. It samples nothing: every packet that it is given
 * ends up in exactly one record. Its memory is fixed, and its only clock is the packets' own time.
 * For one thread.
 *
 * A record ends at each whole minute, and after FLOW_IDLE_NS of silence. The flow's next record has
 * the same FLOW_SRC, for as long as the table has room to remember it.
 */
#ifndef RCAP_BASE_FLOW_METER_H
#define RCAP_BASE_FLOW_METER_H

#include "base/counter.h"
#include "base/flow/summary.h"

#define FLOW_IDLE_NS (15 * NS_PER_S)

/* Each takes 112 bytes, once it is used. A million short flows a minute fill two thirds. */
enum { FLOW_METER_FLOWS = 1 << 19 };

struct flow_meter_config {
	uint32_t flows;	    /* in the table: a power of two, and at least 16 */
	uint64_t period_ns; /* records also end at each multiple of this; or 0 */
	/* Gets each record as it ends, and must not call the meter. */
	void (*emit)(void *context, const struct flow_record *record);
	void *context;
	struct counter *ended_early; /* records that were ended to make room; may be NULL */
};

struct flow_meter;

/* NULL with errno on failure. */
struct flow_meter *flow_meter_new(const struct flow_meter_config *config);
/* Emits nothing. Accepts NULL. */
void flow_meter_free(struct flow_meter *meter);

/* Takes up to BATCH_MAX packets whose data are summaries, at any alignment. */
void flow_meter_add(struct flow_meter *meter, const struct packet *packets, unsigned count);
/* For a quiet link: ends the records that a packet of this time would. */
void flow_meter_advance(struct flow_meter *meter, uint64_t now_ns);
/* Ends all records now. */
void flow_meter_flush(struct flow_meter *meter);

#endif
