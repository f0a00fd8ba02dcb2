#include "steer/filter/program.h"

#include <byteswap.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "steer/filter/rdma_words.h"
#include "steer/filter/scratch.h"

/* libpcap's optimizer takes cubic time: seconds at this many terms, and minutes beyond. */
enum { OPTIMIZED_TERMS_MAX = 256 };

#define SHORTEN "shorten it with `net` and `portrange`, or put the list in a set: man rcap.rules"

/*
 * libpcap compiles differently for a file than for a dead handle or an interface, and only its
 * file reader maps link types to DLT_ values. So it is given a file, of a header alone.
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
	if (pcap_compile(compiler->pcap, &program, "inbound", 0, 0))
		return true;
	pcap_freecode(&program);
	return false;
}

/* Writes a test that is always or never true over each of the two words, in as many bytes. */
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

static enum compile_result explain_refusal(const char *message, struct error *err)
{
	if (strstr(message, "rejects all packets")) {
		error_set(err, 0, "look for an `and` that should be an `or`", "%s", message);
		return COMPILE_CONTRADICTION;
	}
	/* Before 1.10 libpcap worded this differently. */
	if (strstr(message, "syntax error")) {
		error_set(err, 0, SEE_PCAP_FILTER, "can't parse filter expression: syntax error");
		return COMPILE_BAD_SYNTAX;
	}
	if (strstr(message, "ifindex not supported"))
		error_set(err, 0, "choose an interface with -i",
			  "ifindex not supported: this link type records no interface");
	else if (strstr(message, "Mask syntax for networks only"))
		error_set(err, 0, "write `net` in place of `host`", "%s", message);
	else if (strstr(message, "memory exhausted"))
		error_set(err, 0, SHORTEN, "the filter is nested too deeply");
	else
		error_set(err, 0, SEE_PCAP_FILTER, "%s", message);
	return COMPILE_FAILED;
}

static enum compile_result compile_settled(struct compiler *compiler, struct bpf_program *program,
					   const char *text, unsigned terms, struct error *err)
{
	char *expanded;
	int result;

	if (rdma_words_expand(text, &compiler->layout, &expanded, err))
		return COMPILE_FAILED;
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
		return COMPILED;
	pcap_freecode(program);
	error_set(err, ENOMEM, NULL, "cannot compile the filter");
	return COMPILE_FAILED;
}

enum compile_result compiler_run(struct compiler *compiler, struct bpf_program *program,
				 const char *text, unsigned terms, struct error *err)
{
	enum compile_result result;
	char *settled;

	if (!compiler->options.direction)
		return compile_settled(compiler, program, text, terms, err);
	settled = settle_direction(text, compiler->options.direction);
	if (!settled) {
		error_set(err, ENOMEM, NULL, "cannot compile the filter");
		return COMPILE_FAILED;
	}
	result = compile_settled(compiler, program, settled, terms, err);
	free(settled);
	return result;
}

struct packet packet_without_tags(const struct layout *layout, const struct packet *packet,
				  uint32_t reach, uint8_t *copy)
{
	uint32_t header = layout->header_bytes, network = header, tags = 0, payload;
	struct packet seen = *packet;

	if (packet->caplen < layout->type_offset + 2u)
		return seen;
	while (tag_kind(load_be16(packet->data + layout_type_offset(layout, tags))) >= 0) {
		tags++;
		network += TAG_BYTES;
		/* Cut inside a tag: the real EtherType was not captured. */
		if (packet->caplen < network) {
			seen.caplen = layout->type_offset;
			return seen;
		}
	}
	if (!tags)
		return seen;
	payload = MIN(packet->caplen - network, reach);
	memcpy(copy, packet->data, header);
	memcpy(copy + layout->type_offset, packet->data + network - 2, 2);
	memcpy(copy + header, packet->data + network, payload);
	seen.data = copy;
	seen.caplen = header + payload;
	return seen;
}
