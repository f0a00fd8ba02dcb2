#include "steer/filter.h"

#include <byteswap.h>
#include <errno.h>
#include <pcap/pcap.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "steer/derive.h"
#include "steer/loops.h"
#include "steer/sieve.h"
#include "steer/wording.h"

/* libpcap's optimizer takes cubic time: seconds at this many terms, and minutes beyond. */
enum { OPTIMIZED_TERMS_MAX = 256 };

/* What is rejected is only of use to the sieve, and only while it is short and exact. */
enum { COVER_CUBES_MAX = 2048, REJECTED_CUBES_MAX = 256 };

#define SHORTEN "shorten it: `net` and `portrange` cover many addresses or ports in one term"

struct filter {
	struct bpf_program program;
	struct bpf_insn *code; /* the program as it is run */
	uint32_t linktype;
	struct layout layout;
	struct cover cover;
	struct sieve *sieve;
	uint32_t reach; /* of the program, so without skipped tags */
	bool accepts_all, skips_tags, shift_trap;
};

/*
 * libpcap compiles differently for a file than for a dead handle or an interface, and only its
 * file reader maps link types to DLT_ values. So it is given a file, of a header alone.
 */
static pcap_t *open_empty_file(struct pcap_file_header *header,
			       const struct filter_options *options, struct error *err)
{
	char message[PCAP_ERRBUF_SIZE];
	bool swap = options->swapped;
	pcap_t *pcap;
	FILE *file;

	*header = (struct pcap_file_header){
		.magic = swap ? bswap_32(0xa1b2c3d4) : 0xa1b2c3d4,
		.version_major = swap ? bswap_16(PCAP_VERSION_MAJOR) : PCAP_VERSION_MAJOR,
		.version_minor = swap ? bswap_16(PCAP_VERSION_MINOR) : PCAP_VERSION_MINOR,
		.snaplen = swap ? bswap_32(SNAPLEN_MAX) : SNAPLEN_MAX,
		.linktype = swap ? bswap_32(options->linktype) : options->linktype,
	};
	file = fmemopen(header, sizeof(*header), "r");
	if (!file) {
		fail(err, errno, NULL, "cannot compile the filter");
		return NULL;
	}
	pcap = pcap_fopen_offline(file, message);
	if (!pcap) {
		fail(err, 0, NULL, "cannot compile the filter: %s", message);
		fclose(file);
	}
	return pcap;
}

static int explain_refusal(const char *message, struct error *err)
{
	if (strstr(message, "inbound/outbound not supported"))
		return fail(err, 0, "choose a direction with -Q in or -Q out",
			    "inbound/outbound not supported: this link type records no direction");
	if (strstr(message, "ifindex not supported"))
		return fail(err, 0, "choose an interface with -i, and a direction with -Q",
			    "ifindex not supported: this link type records no interface");
	if (strstr(message, "rejects all packets"))
		return fail(err, 0, "look for an `and` that should be an `or`", "%s", message);
	if (strstr(message, "memory exhausted"))
		return fail(err, 0, SHORTEN, "the filter is nested too deeply");
	/* Before 1.10 libpcap worded this differently. */
	if (strstr(message, "syntax error"))
		message = "can't parse filter expression: syntax error";
	return fail(err, 0, "pcap-filter(7) describes the language", "%s", message);
}

static int compile_program(struct bpf_program *program, const char *text, bool optimize,
			   const struct filter_options *options, struct error *err)
{
	struct pcap_file_header header;
	pcap_t *pcap = open_empty_file(&header, options, err);
	int result = 0;

	if (!pcap)
		return -1;
	/* The netmask is 0, as in tcpdump -r. */
	if (pcap_compile(pcap, program, text, optimize, 0))
		result = explain_refusal(pcap_geterr(pcap), err);
	pcap_close(pcap);
	return result;
}

static int analyse_program(struct filter *filter)
{
	struct derive_options options = {
		.layout = filter->layout,
		.skips_tags = filter->skips_tags,
		.cubes_max = COVER_CUBES_MAX,
	};
	struct cover rejected = { 0 };

	if (derive_reach(&filter->reach, &filter->program) ||
	    derive_cover(&filter->cover, &filter->program, &options))
		return -1;
	options.rejected = true;
	options.cubes_max = REJECTED_CUBES_MAX;
	if (!derive_cover(&rejected, &filter->program, &options))
		filter->sieve = sieve_new(filter->layout, &filter->cover, &rejected);
	cover_free(&rejected);
	return filter->sieve ? 0 : -1;
}

static int filter_init(struct filter *filter, const char *text,
		       const struct filter_options *options, struct error *err)
{
	size_t bytes = strnlen(text, FILTER_BYTES_MAX + 1);
	const struct bpf_insn *first;
	struct wording wording;
	bool optimize;

	if (bytes > FILTER_BYTES_MAX)
		return fail(err, 0, SHORTEN, "the filter is longer than %d bytes",
			    FILTER_BYTES_MAX);
	filter->linktype = options->linktype;
	filter->layout = layout_of(options->linktype);
	wording = wording_scan(text, filter->layout.type_offset);
	if (wording.terms > FILTER_TERMS_MAX)
		return fail(err, 0, SHORTEN, "the filter has %u terms, and the limit is %d",
			    wording.terms, FILTER_TERMS_MAX);
	optimize = wording.terms <= OPTIMIZED_TERMS_MAX;
	if (compile_program(&filter->program, text, optimize, options, err))
		return -1;

	first = filter->program.bf_insns;
	filter->accepts_all = first->code == (BPF_RET | BPF_K) && first->k;
	filter->skips_tags =
		filter->layout.has_type && !options->literal_vlan && !wording.names_tags;
	filter->shift_trap = wording.shift_trap;
	filter->code = loops_unroll(&filter->program);
	if (!filter->code || analyse_program(filter))
		return fail(err, ENOMEM, NULL, "cannot compile the filter");
	return 0;
}

struct filter *filter_compile(const char *text, const struct filter_options *options,
			      struct error *err)
{
	struct filter *filter = calloc(1, sizeof(*filter));

	if (!filter) {
		fail(err, errno, NULL, "cannot compile the filter");
		return NULL;
	}
	if (filter_init(filter, text, options, err)) {
		filter_free(filter);
		return NULL;
	}
	return filter;
}

void filter_free(struct filter *filter)
{
	if (!filter)
		return;
	pcap_freecode(&filter->program);
	free(filter->code);
	cover_free(&filter->cover);
	free(filter->sieve);
	free(filter);
}

const char *filter_warning(const struct filter *filter)
{
	if (!filter->shift_trap)
		return NULL;
	return "each `vlan` moves the rest of the filter 4 bytes on, even across `or` and `not`; "
	       "for several IDs write `vlan and (ether[14:2] & 0xfff = 100 or "
	       "ether[14:2] & 0xfff = 200)`, and put tests of untagged frames first";
}

static bool interpret(const struct filter *filter, const uint8_t *data, uint32_t caplen,
		      uint32_t wirelen)
{
	return bpf_filter(filter->code, data, wirelen, caplen);
}

/* Sources lend read-only memory, so the part that the program can read is copied. */
static bool interpret_without_tags(const struct filter *filter, const struct packet *packet,
				   uint32_t tags)
{
	const struct layout *layout = &filter->layout;
	uint32_t header = layout->header_bytes, network = header + tags * TAG_BYTES;
	uint32_t payload = MIN(packet->caplen - network, filter->reach);
	uint8_t copy[header + payload];

	memcpy(copy, packet->data, header);
	memcpy(copy + layout->type_offset, packet->data + network - 2, 2);
	memcpy(copy + header, packet->data + network, payload);
	return interpret(filter, copy, header + payload, packet->wirelen);
}

static bool judge(const struct filter *filter, const struct packet *packet)
{
	const struct layout *layout = &filter->layout;
	uint32_t tags = 0;

	if (!filter->skips_tags || packet->caplen < layout->type_offset + 2u)
		return interpret(filter, packet->data, packet->caplen, packet->wirelen);
	while (tag_kind(load_be16(packet->data + layout_type_offset(layout, tags))) >= 0) {
		tags++;
		/* Cut inside a tag: the real EtherType was not captured. */
		if (packet->caplen < layout->header_bytes + tags * TAG_BYTES)
			return interpret(filter, packet->data, layout->type_offset,
					 packet->wirelen);
	}
	if (tags)
		return interpret_without_tags(filter, packet, tags);
	return interpret(filter, packet->data, packet->caplen, packet->wirelen);
}

uint64_t filter_select(const struct filter *filter, const struct batch *batch)
{
	struct sieved sieved;

	if (filter->accepts_all)
		return batch_mask(batch->count);
	sieved = sieve_run(filter->sieve, batch);
	for (; sieved.undecided; sieved.undecided &= sieved.undecided - 1) {
		int i = __builtin_ctzll(sieved.undecided);

		sieved.accepted |= (uint64_t)judge(filter, &batch->packets[i]) << i;
	}
	return sieved.accepted;
}

uint32_t filter_reach(const struct filter *filter)
{
	if (filter->accepts_all || !filter->skips_tags)
		return filter->reach;
	return MIN(MAX(filter->reach, filter->layout.header_bytes) + FILTER_REACH_TAGS * TAG_BYTES,
		   SNAPLEN_MAX);
}

uint32_t filter_linktype(const struct filter *filter)
{
	return filter->linktype;
}

const struct cover *filter_cover(const struct filter *filter)
{
	return &filter->cover;
}

bool filter_skips_tags(const struct filter *filter)
{
	return filter->skips_tags;
}

const struct bpf_program *filter_program(const struct filter *filter)
{
	return &filter->program;
}
