#include "tests/unit/support/trial.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"

/* cmocka has a fail() of its own, so it comes after base/error.h. */
#include <cmocka.h>

struct author {
	struct random *random;
	FILE *out;
	uint32_t linktype;
	bool may_name_tags, named_tags;
};

static void write_port_term(struct author *author)
{
	static const char *const protocols[] = { "", "tcp ", "tcp ", "udp ", "udp ", "sctp " };
	static const char *const sides[] = { "", "", "src ", "dst ", "src and dst " };
	uint16_t one = random_port(author->random), other = random_port(author->random);

	fputs(RANDOM_PICK(author->random, protocols), author->out);
	fputs(RANDOM_PICK(author->random, sides), author->out);
	if (random_one_in(author->random, 3))
		fprintf(author->out, "portrange %u-%u", MIN(one, other), MAX(one, other));
	else
		fprintf(author->out, "port %u", one);
}

static void write_address_term(struct author *author)
{
	static const char *const sides[] = { "", "src ", "dst " };
	static const char *const addresses[] = {
		"host 192.0.2.1",     "host 192.0.2.2",	    "host 198.51.100.1",
		"net 192.0.2.0/24",   "net 192.0.2.128/25", "net 192.0.0.1 mask 255.0.0.255",
		"host 2001:db8::1",   "host 2001:db8:1::2", "net 2001:db8:1::/48",
		"net 2001:db8::/121",
	};

	fputs(RANDOM_PICK(author->random, sides), author->out);
	fputs(RANDOM_PICK(author->random, addresses), author->out);
}

static void write_comparison(struct author *author)
{
	static const char *const loads[] = {
		"tcp[0:2]",	     "udp[2:2]",	 "udp[2:2] & 0xff00",
		"tcp[0:2] & 0x0fff", "udp[0:2] + 1",	 "ip[9]",
		"ip[6:2]",	     "ip[6:2] & 0x1fff", "ip[15]",
		"ip[19] & 0xfe",     "ip6[6]",		 "ip6[23]",
		"ip6[40:2]",	     "ip[20:2]",	 "tcp[0:4]",
	};
	static const char *const relations[] = { "=", "!=", "<", "<=", ">", ">=" };
	static const uint16_t small[] = { 0, 1, 2, 6, 17, 200, 0x1400 };

	fprintf(author->out, "%s ", RANDOM_PICK(author->random, loads));
	fprintf(author->out, "%s ", RANDOM_PICK(author->random, relations));
	fprintf(author->out, "%u",
		random_one_in(author->random, 2) ? random_port(author->random)
						 : RANDOM_PICK(author->random, small));
}

static void write_term(struct author *author)
{
	static const char *const others[] = {
		"ip",
		"ip6",
		"tcp",
		"udp",
		"icmp",
		"icmp6",
		"igmp",
		"ip proto 47",
		"ip6 proto 60",
		"ip multicast",
		"len > 70",
		"less 66",
		"tcp[tcpflags] & tcp-syn != 0",
		"tcp[((tcp[12] & 0xf0) >> 2)] > 99",
		"udp[300] = 1",
		"ip[2:2] / ip[15] > 9",
		"ip[ip[2:2] - 9] > 9",
		"ip[12:4] = ip[16:4]",
		"ip protochain 17",
		"ip[16] & 32 = 0",
	};
	static const char *const ethernet[] = {
		"arp",
		"rarp",
		"stp",
		"mpls",
		"ether proto 0x88cc",
		"ether broadcast",
		"ether multicast",
		"ether src 2:0:0:0:0:1",
		"ether host 2:0:0:0:0:2",
		"ether[10:2] > 1",
	};
	static const char *const tags[] = {
		"vlan",
		"vlan",
		"vlan 100",
		"vlan 200",
		"vlan 0",
		"ether proto 0x88a8",
		"ether[12:2] = 0x8100",
		"ether[12:2] > 0x8800",
		"ether[14:2] & 0xfff >= 101",
		"ether[16:2] = 0x800",
		"ether[10:4] & 0xffff = 0x9100",
		"ether[14] & 0xe0 != 0",
	};
	unsigned kind = random_below(author->random, 14);
	bool on_ethernet = author->linktype == LINK_ETHERNET;

	if (kind >= 10 && on_ethernet && author->may_name_tags) {
		fputs(RANDOM_PICK(author->random, tags), author->out);
		author->named_tags = true;
	} else if (kind == 9 && on_ethernet) {
		fputs(RANDOM_PICK(author->random, ethernet), author->out);
	} else if (kind == 8) {
		write_comparison(author);
	} else if (kind >= 6 && kind <= 10) {
		fputs(RANDOM_PICK(author->random, others), author->out);
	} else if (kind % 2) {
		write_address_term(author);
	} else {
		write_port_term(author);
	}
}

static void write_expression(struct author *author)
{
	unsigned terms = 1 + random_below(author->random, 6), open = 0;

	for (unsigned term = 0; term < terms; term++) {
		if (term)
			fputs(random_one_in(author->random, 2) ? " and " : " or ", author->out);
		for (; random_one_in(author->random, 3) && open < 4; open++)
			fputs(random_one_in(author->random, 4) ? "not (" : "(", author->out);
		if (random_one_in(author->random, 6))
			fputs("not ", author->out);
		write_term(author);
		for (; open && (term + 1 == terms || random_one_in(author->random, 3)); open--)
			fputc(')', author->out);
	}
}

void trial_start_random(struct trial *trial, struct random *random, uint32_t linktype)
{
	pcap_t *pcap = pcap_open_dead(linktype == LINK_RAW ? DLT_RAW : (int)linktype, SNAPLEN_MAX);
	struct filter_options options = { .linktype = linktype, .literal_fragments = true };
	struct author author;
	struct error err;

	/* Some come out as contradictions, which libpcap refuses. */
	do {
		author = (struct author){
			.random = random,
			.out = fmemopen(trial->text, sizeof(trial->text), "w"),
			.linktype = linktype,
			.may_name_tags = random_one_in(random, 4),
		};
		assert_non_null(author.out);
		write_expression(&author);
		fclose(author.out);
	} while (pcap_compile(pcap, &trial->judge, trial->text, 1, 0));
	pcap_close(pcap);

	trial->names_tags = author.named_tags;
	options.literal_vlan = random_one_in(random, 8);
	trial->strips_tags = linktype != LINK_RAW && !options.literal_vlan && !author.named_tags;
	trial->filter = filter_compile(trial->text, &options, &err);
	if (!trial->filter)
		fail_msg("%s: %s", trial->text, err.what);
}

void trial_end(struct trial *trial)
{
	pcap_freecode(&trial->judge);
	filter_free(trial->filter);
}

void frame_strip_tags(struct frame *frame)
{
	uint32_t type = frame->linktype == LINK_ETHERNET ? 12
			: frame->linktype == LINK_SLL	 ? 14
							 : 0;
	uint32_t tag = frame->linktype == LINK_SLL2 ? 20 : type + 2;

	while (frame->caplen >= type + 2 && frame_type_is_tag(load_be16(frame->data + type))) {
		if (frame->caplen < tag + 4) {
			frame->caplen = type;
			return;
		}
		memcpy(frame->data + type, frame->data + tag + 2, 2);
		frame->caplen -= 4;
		memmove(frame->data + tag, frame->data + tag + 4, frame->caplen - tag);
	}
}

bool trial_accepts(const struct trial *trial, const struct frame *frame)
{
	struct frame seen = *frame;

	if (trial->strips_tags)
		frame_strip_tags(&seen);
	return bpf_filter(trial->judge.bf_insns, seen.data, seen.wirelen, seen.caplen);
}

void trial_check(const struct trial *trial, const struct frame *frame, bool holds,
		 const char *claim)
{
	char hex[3 * FRAME_BYTES_MAX + 1] = "";

	if (holds)
		return;
	for (size_t i = 0; i < frame->caplen; i++)
		snprintf(hex + 3 * i, 4, " %02x", frame->data[i]);
	fail_msg("not true: %s\nfilter%s: %s\nlink type %u, %u of %u bytes:%s", claim,
		 trial->strips_tags ? "" : " (literal)", trial->text, frame->linktype,
		 frame->caplen, frame->wirelen, hex);
}

struct filter *must_compile(const char *text, uint32_t linktype)
{
	struct error err;
	struct filter *filter =
		filter_compile(text, &(struct filter_options){ .linktype = linktype }, &err);

	if (!filter)
		fail_msg("%.200s: %s", text, err.what);
	return filter;
}

bool selects(const struct filter *filter, const struct frame *frame)
{
	struct batch batch = { .count = 1, .linktype = frame->linktype };

	batch.packets[0] = frame_packet(frame);
	return filter_select(filter, &batch, &(struct columns){ 0 });
}

char *long_filter(const char *prefix, unsigned terms, uint32_t first, uint32_t step)
{
	char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	assert_non_null(out);
	for (unsigned i = 0; i < terms; i++)
		fprintf(out, "%s%s%u", i ? " or " : "", prefix, first + i * step);
	fclose(out);
	return text;
}

bool match_any_delivers(const struct match *rules, size_t count, const struct packet *packet)
{
	struct match frame = match_of_frame(packet);

	for (size_t i = 0; i < count; i++)
		if (match_contains(&rules[i], &frame))
			return true;
	return false;
}
