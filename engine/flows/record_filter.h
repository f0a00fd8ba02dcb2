/*
 * Applies a capture filter to flow records. Each direction of a record is made into a packet, which
 * libpcap's program judges, so the language and its meaning are those of every other filter. The
 * caller owns it. Once it is open, any number of threads may share it.
 */
#ifndef RCAP_ENGINE_FLOWS_RECORD_FILTER_H
#define RCAP_ENGINE_FLOWS_RECORD_FILTER_H

#include "base/flow/ids.h"
#include "format/flow/reader.h"
#include "steer/analysis/cover.h"
#include "steer/filter/filter.h"

/* What a record does not hold reads as this, so ARP is about a reserved address. */
enum { RECORD_FILLER = 0xf0 };

struct record_filter {
	struct filter *filter;	    /* NULL for none */
	const struct flow_ids *ids; /* borrowed; with a count of 0, any flow */
	struct cover cover;	    /* unlike the filter's own, it knows the addresses of ARP */
};

/* Whether the text tests only addresses, ports, protocols and VLANs. */
bool filter_suits_records(const char *text);

/* For such a text. */
int record_filter_open(struct record_filter *filter, const char *text, const struct flow_ids *ids,
		       struct error *err);
void record_filter_close(struct record_filter *filter);

/*
 * Takes up to BATCH_MAX records, and zeroes the counts of each direction that does not match. It
 * returns a mask of those that still have packets.
 */
uint64_t record_filter_select(const struct record_filter *filter, struct flow_record *records,
			      unsigned count);
/* The same, but those move to the front, and it returns how many they are. */
unsigned record_filter_apply(const struct record_filter *filter, struct flow_record *records,
			     unsigned count);

/* Sets needles of which every matching line has one, if there are such. */
void record_filter_needles(const struct record_filter *filter, struct flow_reading *reading);

/* A filter for packets that passes all of both directions of every flow that matches. */
enum { PACKET_FILTER_BYTES = NEEDLES_MAX * 64 };
void record_filter_for_packets(const struct record_filter *filter, char text[PACKET_FILTER_BYTES]);

#endif
