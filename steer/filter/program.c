#include "steer/filter/program.h"

#include <byteswap.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/net/bpf_fields.h"
#include "steer/filter/lexer.h"
#include "steer/filter/rdma_words.h"
#include "steer/filter/scratch.h"

/* libpcap's optimizer takes cubic time: seconds at this many terms, and minutes beyond. */
enum { OPTIMIZED_TERMS_MAX = 256 };

#define SHORTEN "shorten it with `net` and `portrange`, or put the list in a set: man rcap.rules"

/*
 * libpcap compiles differently for a file than for a dead handle or an interface, and only its file
 * reader maps link types to DLT_ values. So it is given a file in memory, which holds only a
 * header.
 */
int compiler_open(struct compiler *compiler, const struct filter_options *options,
		  struct error *err)
{
	char message[PCAP_ERRBUF_SIZE];
	bool swap = options->swapped;
	FILE *file;

	compiler->options = *options;
	compiler->layout = layout_of(options->linktype);
	compiler->header = (struct pcap_file_header){
		.magic = swap ? bswap_32(0xa1b2c3d4) : 0xa1b2c3d4,
		.version_major = swap ? bswap_16(PCAP_VERSION_MAJOR) : PCAP_VERSION_MAJOR,
		.version_minor = swap ? bswap_16(PCAP_VERSION_MINOR) : PCAP_VERSION_MINOR,
		.snaplen = swap ? bswap_32(SNAPLEN_MAX) : SNAPLEN_MAX,
		.linktype = swap ? bswap_32(options->linktype) : options->linktype,
	};
	file = fmemopen(&compiler->header, sizeof(compiler->header), "r");
	if (!file)
		return fail(err, errno, NULL, "cannot compile the filter");
	compiler->pcap = pcap_fopen_offline(file, message);
	if (compiler->pcap)
		return 0;
	fclose(file);
	return fail(err, 0, NULL, "cannot compile the filter: %s", message);
}

void compiler_close(struct compiler *compiler)
{
	pcap_close(compiler->pcap);
}

int compiler_scan(const struct compiler *compiler, const char *text, struct filter_traits *traits,
		  struct error *err)
{
	if (strnlen(text, FILTER_BYTES_MAX + 1) > FILTER_BYTES_MAX)
		return fail(err, 0, SHORTEN, "the filter is longer than %d bytes",
			    FILTER_BYTES_MAX);
	*traits = traits_of(text, compiler->layout.type_offset);
	if (traits->terms > FILTER_TERMS_MAX)
		return fail(err, 0, SHORTEN, "the filter has %u terms, and the limit is %d",
			    traits->terms, FILTER_TERMS_MAX);
	return 0;
}

bool compiler_skips_tags(const struct compiler *compiler, const struct filter_traits *traits)
{
	return compiler->layout.has_type && !compiler->options.literal_vlan && !traits->names_tags;
}

bool compiler_follows_fragments(const struct compiler *compiler, const struct filter_traits *traits)
{
	return !compiler->options.literal_fragments && traits->tests_transport;
}

bool compiler_needs_direction(struct compiler *compiler, const struct filter_traits *traits)
{
	struct bpf_program program;

	if (!traits->names_direction || compiler->options.direction)
		return false;
	/* libpcap compiles the word only for link types whose header records the direction. */
	if (pcap_compile(compiler->pcap, &program, "inbound", 0, 0))
		return true;
	pcap_freecode(&program);
	return false;
}

/*
 * Overwrites `inbound` and `outbound` with a test that is always or never true. The replacement has
 * the same length as the word, so the rest of the text does not move.
 */
static char *settle_direction(const char *text, enum direction direction)
{
	char *settled = strdup(text);

	for (struct token token = token_at(text); settled && token.length;
	     token = token_next(token)) {
		bool holds = token_is(token, direction == DIRECTION_IN ? "inbound" : "outbound");

		if (token_names_direction(token))
			memcpy(settled + (token.text - text), holds ? "(0 = 0) " : "(0 = 1) ",
			       token.length);
	}
	return settled;
}

/*
 * libpcap has no error codes, so this is the one function that knows the text of its messages.
 * Other code branches on the kind that is set here.
 */
static int explain_refusal(const char *message, struct error *err)
{
	static const struct {
		const char *fragment;
		enum error_kind kind;
		const char *remedy, *instead;
	} known[] = {
		{ "rejects all packets", ERROR_FILTER_REJECTS_ALL,
		  "look for an `and` that should be an `or`", NULL },
		/* Before 1.10, libpcap put other words around this one. */
		{ "syntax error", ERROR_FILTER_SYNTAX, SEE_PCAP_FILTER,
		  "can't parse filter expression: syntax error" },
		{ "ifindex not supported", ERROR_OTHER, "choose an interface with -i",
		  "ifindex not supported: this link type records no interface" },
		{ "Mask syntax for networks only", ERROR_FILTER_MASK_ON_HOST,
		  "write `net` in place of `host`", NULL },
		{ "memory exhausted", ERROR_OTHER, SHORTEN, "the filter is nested too deeply" },
		{ "", ERROR_OTHER, SEE_PCAP_FILTER, NULL },
	};
	size_t i = 0;

	while (!strstr(message, known[i].fragment))
		i++;
	error_set(err, 0, known[i].remedy, "%s", known[i].instead ?: message);
	err->kind = known[i].kind;
	return -1;
}

static int compile_settled(struct compiler *compiler, struct bpf_program *program, const char *text,
			   unsigned terms, struct error *err)
{
	char *expanded;
	int result;

	if (rdma_words_expand(text, &compiler->layout, &expanded, err))
		return -1;
	if (expanded) {
		text = expanded;
		terms = traits_of(text, 0).terms;
	}
	/* The netmask is 0, as in tcpdump -r. */
	result = pcap_compile(compiler->pcap, program, text, terms <= OPTIMIZED_TERMS_MAX, 0);
	free(expanded);
	if (result)
		return explain_refusal(pcap_geterr(compiler->pcap), err);
	if (!scratch_clear_unset(program))
		return 0;
	pcap_freecode(program);
	return fail(err, ENOMEM, NULL, "cannot compile the filter");
}

int compiler_run(struct compiler *compiler, struct bpf_program *program, const char *text,
		 unsigned terms, struct error *err)
{
	char *settled = NULL;
	int result;

	if (compiler->options.direction &&
	    !(settled = settle_direction(text, compiler->options.direction)))
		return fail(err, ENOMEM, NULL, "cannot compile the filter");
	result = compile_settled(compiler, program, settled ?: text, terms, err);
	free(settled);
	return result;
}

int compiler_check(struct compiler *compiler, const char *text, struct error *err)
{
	struct bpf_program program;

	if (compiler_run(compiler, &program, text, 1, err))
		return -1;
	pcap_freecode(&program);
	return 0;
}

struct packet packet_without_tags(const struct layout *layout, const struct packet *packet,
				  uint32_t reach, uint8_t *copy)
{
	uint32_t header = layout->header_bytes, payload;
	struct packet seen = *packet;
	struct frame_cursor at;

	if (packet->caplen < layout->type_offset + 2u)
		return seen;
	at = frame_start(layout, packet->data);
	if (!frame_at_tag(at))
		return seen;
	for (; frame_at_tag(at); frame_pass_tag(&at, packet->data)) {
		/* Cut inside a tag: the real EtherType was not captured. */
		if (packet->caplen < at.offset + TAG_BYTES) {
			seen.caplen = layout->type_offset;
			return seen;
		}
	}
	payload = MIN(packet->caplen - at.offset, reach);
	memcpy(copy, packet->data, header);
	store_be16(copy + layout->type_offset, at.type);
	memcpy(copy + header, packet->data + at.offset, payload);
	seen.data = copy;
	seen.caplen = header + payload;
	return seen;
}
