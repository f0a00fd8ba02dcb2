/*
 * An extract is an output of -r that goes to files. This is what it takes over from its inputs and
 * cannot know at the start: the link type and the snapshot length of a pcap header, and pcapng's
 * annotations.
 *
 * The file source owns it. The worker calls extract_admit(), and the writers call the rest.
 */
#ifndef RCAP_FORMAT_PCAP_EXTRACT_H
#define RCAP_FORMAT_PCAP_EXTRACT_H

#include "format/pcap/annotations.h"
#include "format/pcap/pcapng.h"

struct extract_request {
	bool pcapng;
	bool unfiltered;	/* its rules give it every packet */
	bool cuts;		/* it has a snapshot length of its own */
	bool headers_only;	/* it must hold no payload, which any annotation might quote */
	bool stripped;		/* its frames may be out of tunnels, and so lack the inputs' FCS */
	bool limited;		/* it may end before the inputs do, or overwrite its own files */
	bool budgeted;		/* it counts its bytes, and has none to spare for other blocks */
	const char *use_pcapng; /* the remedy for packets of two link types; static text */
};

enum { EXTRACT_NO_LINK = -1 };

struct extract {
	struct extract_request request;
	const struct link_table *links;
	_Atomic int link; /* of the pcap header: that of the first packet */
	/* No packet read so far is longer, and no input has declared more. */
	const _Atomic uint32_t *snaplen;
	bool snaplen_is_final;
	const struct annotations *annotations; /* NULL if there are none to write */
	bool complete;			       /* it gets every packet, uncut */
	struct extract *next;
};

/* For the worker, before it gives the output packets of this link's type. */
int extract_admit(struct extract *extract, unsigned link, struct error *err);

/* The rest is for the writers. Each takes NULL, for an output that is no extract. */

/* Whether the header has to wait for the first packet, or for the end. */
bool extract_awaits_packet(const struct extract *extract);
unsigned extract_link(const struct extract *extract);
/*
 * For a pcap header: the inputs' snapshot length if the file's packets are known to keep within
 * it, and else `most`. libpcap cuts what it reads to the header's, and some files understate it.
 */
uint32_t extract_snaplen(const struct extract *extract, uint32_t most, bool file_is_written);

/* Whether what the inputs say of an FCS still holds. */
static inline bool extract_keeps_fcs(const struct extract *extract)
{
	return !extract || !extract->request.stripped;
}

/* These add the inputs' options to a block of rcap's, and return its new size. */
size_t extract_annotate_section(const struct extract *extract, uint8_t block[PCAPNG_BLOCK_MAX],
				size_t bytes);
size_t extract_annotate_interface(const struct extract *extract, unsigned link,
				  uint8_t block[PCAPNG_BLOCK_MAX], size_t bytes);

/*
 * Builds a section with no packets, for the comments that came too late for the first, and returns
 * its size. 0 if there are none. It must be the file's last block.
 */
size_t extract_closing_section(const struct extract *extract, uint8_t block[PCAPNG_BLOCK_MAX]);

/* The block that follows `previous`, which is NULL at first. NULL if there is none yet. */
const struct annotation *extract_next_block(const struct extract *extract,
					    const struct annotation *previous);
/*
 * Builds the statistics block that follows *last, moves that on, and returns the size. 0 if there
 * is none yet, or its link is not among the first `links`.
 */
size_t extract_next_statistics(const struct extract *extract, const struct annotation **last,
			       unsigned links, uint64_t tick_ns, uint8_t block[PCAPNG_BLOCK_MAX]);

#endif
