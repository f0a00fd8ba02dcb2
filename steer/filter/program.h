/*
 * Compiles filter text with libpcap, after writing out the words that libpcap does not know. Also
 * prepares a tagged packet for a program that expects no tags.
 *
 * libpcap's compiler is run only while rules are loaded. The functions on packets have no state, so
 * any thread may call them.
 */
#ifndef RCAP_STEER_FILTER_PROGRAM_H
#define RCAP_STEER_FILTER_PROGRAM_H

#include <pcap/pcap.h>

#include "base/error.h"
#include "base/net/layout.h"
#include "steer/filter/options.h"
#include "steer/filter/traits.h"

/* For one thread at a time. libpcap reads `header` through a stream, so do not move an open one. */
struct compiler {
	struct filter_options options;
	struct layout layout;
	struct pcap_file_header header;
	pcap_t *pcap;
};

int compiler_open(struct compiler *compiler, const struct filter_options *options,
		  struct error *err);
void compiler_close(struct compiler *compiler);

/* Scans the text, and refuses one that is past the FILTER_ limits. */
int compiler_scan(const struct compiler *compiler, const char *text, struct filter_traits *traits,
		  struct error *err);

/*
 * Whether the program should be shown packets with their VLAN tags taken out. Not so if the text
 * itself tests tags, or under --literal-vlan.
 */
bool compiler_skips_tags(const struct compiler *compiler, const struct filter_traits *traits);

/* Whether the text tests bytes that only a first fragment has, so that later ones must follow. */
bool compiler_follows_fragments(const struct compiler *compiler,
				const struct filter_traits *traits);

/*
 * Whether `inbound` and `outbound` are left to rcap, because the link's header does not say. The
 * text is then compiled for each direction, with filter_options.direction set.
 */
bool compiler_needs_direction(struct compiler *compiler, const struct filter_traits *traits);

/*
 * `terms` is the count from compiler_scan(). Free the program with pcap_freecode(). A failure has
 * one of the ERROR_FILTER_ kinds, if any fits.
 */
int compiler_run(struct compiler *compiler, struct bpf_program *program, const char *text,
		 unsigned terms, struct error *err);

/* The same for a single test, when only the error is of interest. */
int compiler_check(struct compiler *compiler, const char *text, struct error *err);

/* What a program that skips tags can read of a frame with up to FILTER_REACH_TAGS of them. */
static inline uint32_t reach_with_tags(const struct layout *layout, uint32_t reach)
{
	return MIN(MAX(reach, layout->header_bytes) + FILTER_REACH_TAGS * TAG_BYTES, SNAPLEN_MAX);
}

/* How large a copy packet_without_tags() may need, for a program that reads `reach` bytes. */
static inline uint32_t untagged_bytes(const struct layout *layout, const struct packet *packet,
				      uint32_t reach)
{
	return layout->header_bytes + MIN(packet->caplen, reach) + 1;
}

/*
 * The packet as it would be with no VLAN tags. Sources lend read-only memory, so if it has tags the
 * result points into `copy`, which gets the link header and up to `reach` bytes after it.
 */
struct packet packet_without_tags(const struct layout *layout, const struct packet *packet,
				  uint32_t reach, uint8_t *copy);

#endif
