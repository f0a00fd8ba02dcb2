/*
 * A capture filter: libpcap's language, compiled by libpcap, with rcap's rule for VLAN tags.
 * Immutable once compiled, so any number of threads may share one.
 */
#ifndef RCAP_STEER_FILTER_H
#define RCAP_STEER_FILTER_H

#include <stdbool.h>

#include "base/error.h"
#include "base/packet.h"

struct filter;
struct bpf_program;

struct filter_options {
	uint32_t linktype;
	bool literal_vlan; /* judge the wire bytes even if the text says nothing about tags */
};

/* Empty text accepts everything. Not thread-safe. */
struct filter *filter_compile(const char *text, const struct filter_options *options,
			      struct error *err);
void filter_free(struct filter *filter);

/* Bit i is set if packet i matches. */
uint64_t filter_select(const struct filter *filter, const struct batch *batch);

/* How many bytes of a packet the verdict can depend on, tags included; at most SNAPLEN_MAX. */
uint32_t filter_reach(const struct filter *filter);

/* libpcap's program, owned by the filter. */
const struct bpf_program *filter_program(const struct filter *filter);

#endif
