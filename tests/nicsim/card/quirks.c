#include "tests/nicsim/card/quirks.h"

#include <linux/if_ether.h>
#include <netinet/in.h>
#include <string.h>

enum { TAG_BYTES = 4, TYPE_OFFSET = 2 * ETH_ALEN, IPV6_NEXT_HEADER = 6, FCS_BYTE = 0xfc };

static unsigned tags_count(const struct headers *headers)
{
	return (headers->l3_offset - ETH_HLEN) / TAG_BYTES;
}

static void ports_hide(struct fields *fields, uint8_t protocol)
{
	fields->protocol = protocol;
	fields->has_ports = 0;
	memset(fields->src_port, 0, sizeof(fields->src_port));
	memset(fields->dst_port, 0, sizeof(fields->dst_port));
}

static void ip_hide(struct fields *fields, const uint8_t *ether_type)
{
	struct fields seen = { .has_c_tag = fields->has_c_tag };

	memcpy(&seen, fields, offsetof(struct fields, src_ip));
	memcpy(seen.ether_type, ether_type, sizeof(seen.ether_type));
	*fields = seen;
}

void quirks_misread(const int64_t switches[SWITCHES], const struct frame *frame,
		    struct headers *headers)
{
	struct fields *fields = &headers->fields;

	if (switches[SW_FRAGMENTS_MATCH_PORTS] && headers->is_fragment && !headers->is_continuation)
		headers_read_ports(headers, frame->data, frame->length);
	if (switches[SW_FRAGMENTS_MISS_PROTOCOL] && headers->is_fragment)
		ports_hide(fields, IPPROTO_FRAGMENT);
	if (switches[SW_EXTENSIONS_HIDE_PORTS] && headers->has_extensions)
		ports_hide(fields, frame->data[headers->l3_offset + IPV6_NEXT_HEADER]);
	if (tags_count(headers) > switches[SW_PARSED_TAGS])
		ip_hide(fields, frame->data + TYPE_OFFSET + switches[SW_PARSED_TAGS] * TAG_BYTES);
}

const struct frame *quirks_alter(const int64_t switches[SWITCHES], const struct frame *frame,
				 const struct headers *headers, struct frames *scratch)
{
	unsigned cut = switches[SW_STRIPS_TAG] && tags_count(headers) ? TAG_BYTES : 0;
	unsigned added = switches[SW_KEEPS_FCS] ? ETH_FCS_LEN : 0, kept = frame->length - cut;
	const struct frame *altered;
	uint8_t *copy;

	if (!cut && !added && !switches[SW_CORRUPTS_BYTES])
		return frame;
	copy = frames_add(scratch, kept + added);
	memcpy(copy, frame->data, TYPE_OFFSET);
	memcpy(copy + TYPE_OFFSET, frame->data + TYPE_OFFSET + cut, kept - TYPE_OFFSET);
	memset(copy + kept, FCS_BYTE, added);
	copy[kept - 1] ^= switches[SW_CORRUPTS_BYTES];
	altered = frames_first(scratch);
	frames_remove_first(scratch);
	return altered;
}
