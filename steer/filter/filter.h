/*
 * A capture filter: libpcap's language, compiled by libpcap.
 *
 * rcap adds one rule. Unless the text mentions VLAN tags, packets are judged as if they had none,
 * so `tcp port 80` also finds tagged traffic (see compiler_skips_tags()).
 *
 * The caller owns a filter. It is immutable once compiled, so any number of threads may share one.
 */
#ifndef RCAP_STEER_FILTER_FILTER_H
#define RCAP_STEER_FILTER_FILTER_H

#include "base/error.h"
#include "steer/filter/columns.h"
#include "steer/filter/options.h"

struct filter;
struct bpf_program;
struct cover;

/* Whether the text says `inner` or `tunnel id`. Only a classifier can run such a filter. */
bool filter_text_tests_tunnels(const char *text);

/* Empty text accepts everything. Not thread-safe. */
struct filter *filter_compile(const char *text, const struct filter_options *options,
			      struct error *err);
void filter_free(struct filter *filter);

/* Whether the text is blank, and so accepts everything. */
bool filter_text_is_empty(const char *text);

/* One line of static text if the filter is unlikely to mean what its author thinks, or NULL. */
const char *filter_warning(const struct filter *filter);

/*
 * Returns a mask of the batch's packets that match. Each is judged alone: following fragments takes
 * a classifier. It gathers the batch's columns if it needs them and nobody has yet. Their
 * unusual packets then include any fragments that could matter. May use filter_reach() bytes of
 * stack.
 */
uint64_t filter_select(const struct filter *filter, const struct batch *batch,
		       struct columns *columns);

/* Whether the later fragments of a datagram should share the verdict of its first. */
bool filter_follows_fragments(const struct filter *filter);

/*
 * NULL, unless the text says `inbound` or `outbound` on a link whose header has no direction. Then
 * the text is compiled twice. This returns the filter for sent packets, and the cover and the
 * program of `filter` itself are those for all other packets.
 */
const struct filter *filter_for_sent(const struct filter *filter);

/*
 * How many bytes of a packet the verdict can depend on, with up to FILTER_REACH_TAGS tags; at most
 * SNAPLEN_MAX. A plan's socket filter never cuts a frame that has more.
 */
uint32_t filter_reach(const struct filter *filter);

uint32_t filter_linktype(const struct filter *filter);

/* Holds every packet that the filter accepts. Owned by the filter. */
const struct cover *filter_cover(const struct filter *filter);

/* Whether packets are judged as if their VLAN tags were not there. */
bool filter_skips_tags(const struct filter *filter);

/* libpcap's program, owned by the filter. */
const struct bpf_program *filter_program(const struct filter *filter);

#endif
