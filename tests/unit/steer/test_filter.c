/* A filter means what it does to tcpdump -r, plus the VLAN rule. libpcap is the judge. */
#include <byteswap.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/bytes.h"
#include "tests/unit/support/trial.h"

#include <cmocka.h>

static void test_selects_what_libpcap_accepts(void **state)
{
	static const uint32_t links[] = { LINK_ETHERNET, LINK_ETHERNET, LINK_ETHERNET,
					  LINK_RAW,	 LINK_SLL,	LINK_SLL2 };
	struct random random = random_seeded(1);
	unsigned accepted = 0, judged = 0;
	struct frame frames[BATCH_MAX];

	(void)state;
	for (int round = 0; round < 1500; round++) {
		struct batch batch = { .linktype = RANDOM_PICK(&random, links) };
		struct trial trial;

		trial_start_random(&trial, &random, batch.linktype);
		for (int batches = 0; batches < 6; batches++) {
			uint64_t selected;

			batch.count = batches ? BATCH_MAX : random_below(&random, BATCH_MAX);
			for (unsigned i = 0; i < batch.count; i++) {
				frames[i] = frame_random(&random, batch.linktype);
				batch.packets[i] = frame_packet(&frames[i]);
			}
			selected = filter_select(trial.filter, &batch, &(struct columns){ 0 });
			assert_int_equal(selected & ~batch_mask(batch.count), 0);
			for (unsigned i = 0; i < batch.count; i++)
				trial_check(&trial, &frames[i],
					    (selected >> i & 1) ==
						    trial_accepts(&trial, &frames[i]),
					    "the verdict is libpcap's");
			accepted += __builtin_popcountll(selected);
			judged += batch.count;
		}
		trial_end(&trial);
	}
	assert_in_range(accepted, judged / 10, judged * 9 / 10);
}

static void test_reads_nothing_past_the_slack(void **state)
{
	static const uint32_t links[] = { LINK_ETHERNET, LINK_SLL, LINK_SLL2 };
	size_t page = sysconf(_SC_PAGESIZE);
	uint8_t *memory =
		mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct random random = random_seeded(2);

	(void)state;
	assert_int_equal(mprotect(memory + page, page, PROT_NONE), 0);
	for (size_t link = 0; link < ARRAY_SIZE(links); link++) {
		struct filter *filter = must_compile("udp port 5201", links[link]);

		for (int round = 0; round < 20000; round++) {
			struct frame frame = frame_random(&random, links[link]);
			size_t bytes = frame.caplen + PACKET_SLACK;
			struct batch batch = { .count = 1, .packets = { frame_packet(&frame) } };

			batch.packets[0].data = memcpy(memory + page - bytes, frame.data, bytes);
			assert_int_equal(filter_select(filter, &batch, &(struct columns){ 0 }),
					 selects(filter, &frame));
		}
		filter_free(filter);
	}
	munmap(memory, 2 * page);
}

static void test_bytes_past_the_reach_change_nothing(void **state)
{
	struct random random = random_seeded(3);
	unsigned cut = 0;

	(void)state;
	for (int round = 0; round < 400; round++) {
		struct trial trial;

		trial_start_random(&trial, &random, LINK_ETHERNET);
		for (int i = 0; i < 200; i++) {
			struct frame frame = frame_random(&random, LINK_ETHERNET);
			size_t next_tag = 12 + 4 * FILTER_REACH_TAGS;
			bool verdict = trial_accepts(&trial, &frame);

			if (frame.caplen <= filter_reach(trial.filter) ||
			    frame_type_is_tag(load_be16(frame.data + next_tag)))
				continue;
			frame.caplen = filter_reach(trial.filter);
			trial_check(&trial, &frame, trial_accepts(&trial, &frame) == verdict,
				    "cutting at the reach keeps the verdict");
			cut++;
		}
		trial_end(&trial);
	}
	assert_true(cut > 1000);
}

/* Of 15 frames: 1 untagged, 2 in VLAN 100, 4 in VLAN 200 and 8 with two tags. */
static unsigned count_in_vlan_mix(const struct filter *filter)
{
	static const struct frame_recipe mix[] = {
		{ .dst_port = 5201 },
		{ .dst_port = 5201, .tags = { { 0x8100, 100 } } },
		{ .dst_port = 5201, .tags = { { 0x8100, 200 } } },
		{ .dst_port = 5201, .tags = { { 0x88a8, 300 }, { 0x8100, 400 } } },
	};
	unsigned count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(mix); i++) {
		struct frame frame = frame_make(&mix[i]);

		count += selects(filter, &frame) << i;
	}
	return count;
}

static void test_text_decides_whether_tags_are_seen(void **state)
{
	static const struct {
		const char *text;
		unsigned matches;
		bool warns;
	} cases[] = {
		{ "", 15, false },
		{ "udp port 5201", 15, false },
		{ "not udp port 5201", 0, false },
		{ "len = 66", 6, false },
		{ "udp and ether[11] = 1 and link [8 : 4] = 1", 15, false },
		{ "udp and not port 33024", 15, false },
		{ "ether proto 0x806 or port 5201 or 0x8100", 15, false },
		{ "udp and ether[10:4] != 0", 1, false },
		{ "udp and link[0xc] != 0", 1, false },
		{ "udp and ether[ether[0]] = 0", 1, false },
		{ "ether[12:2] = 0x8100", 6, false },
		{ "ether proto 0x88a8", 8, false },
		{ "link proto 33024", 6, false },
		{ "ether proto \\arp or (0x806 or 0x8100)", 6, false },
		{ "ether proto 0x806 or (icmp) or 0x8100", 6, false },
		{ "vlan and udp port 5201", 6, false },
		{ "vlan and (tcp or udp)", 6, false },
		{ "vlan and vlan and udp", 8, false },
		{ "udp port 5201 or (vlan and udp port 5201)", 7, false },
		{ "udp and not vlan", 1, false },
		{ "vlan and (ether[14:2] & 0xfff = 100 or ether[14:2] & 0xfff = 200)", 6, false },
		{ "(vlan and udp port 5201) or udp port 5201", 6, true },
		{ "vlan 100 or vlan 200", 2, true },
		{ "(vlan 100)||(vlan 200)", 2, true },
		{ "not vlan and udp", 0, true },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct filter *filter = must_compile(cases[i].text, LINK_ETHERNET);

		if (count_in_vlan_mix(filter) != cases[i].matches ||
		    !!filter_warning(filter) != cases[i].warns)
			fail_msg("%s: %u matches, warning: %d", cases[i].text,
				 count_in_vlan_mix(filter), !!filter_warning(filter));
		filter_free(filter);
	}
}

static void test_warns_where_libpcap_surprises(void **state)
{
	static const char ipv4[] = "to IPv4 only";
	static const struct {
		const char *text, *warning;
	} cases[] = {
		{ "mpls or udp", "`mpls` makes" },
		{ "(mpls 7 and tcp) || tcp", "`mpls` makes" },
		{ "not mpls and udp", "`mpls` makes" },
		{ "pppoes or udp port 53", "`pppoes` makes" },
		{ "not (len > 99 and pppoes) and udp", "`pppoes` makes" },
		{ "udp or pppoes and udp", "`pppoes` makes" },
		{ "geneve or tcp", "`geneve` makes" },
		{ "(udp or vlan) and udp", "each `vlan`" },
		{ "udp or (mpls and udp)", NULL },
		{ "udp and not pppoes", NULL },
		{ "not not mpls and udp", NULL },
		{ "pppoed or udp", NULL },
		{ "pppoes and (tcp or udp)", NULL },
		{ "mpls and src or dst port 53", NULL },
		{ "tcp[tcpflags] & tcp-syn != 0", ipv4 },
		{ "(udp [8] & 1) = 0", ipv4 },
		{ "tcp and not sctp[0] = 1 and not tcp[13] = 2", ipv4 },
		{ "(ip or ip6) and tcp[13] = 2", ipv4 },
		{ "host 192.0.2.1 or tcp[13] = 2", ipv4 },
		{ "not host 192.0.2.1 and tcp[13] = 2", ipv4 },
		{ "mpls or tcp[13] = 2", ipv4 },
		{ "mpls or tcp[13] = 2", "`mpls` makes" },
		{ "ip and tcp[13] = 2", NULL },
		{ "not ip6 and tcp[13] = 2", NULL },
		{ "(tcp[13] = 2 or udp[8] = 1) and net 192.0.2.0/24", NULL },
		{ "tcp[13] = 2 or (ip6[6] = 6 and ip6[40 + 13] & tcp-syn != 0)", NULL },
		{ "icmp[icmptype] = icmp-echo", NULL },
		{ "roce opcode nak", NULL },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct filter *filter = must_compile(cases[i].text, LINK_ETHERNET);
		const char *warning = filter_warning(filter);

		if (cases[i].warning ? !warning || !strstr(warning, cases[i].warning) : !!warning)
			fail_msg("%s: %s", cases[i].text, warning ?: "no warning");
		filter_free(filter);
	}
}

static void test_loopback_header_follows_the_byte_order_of_the_file(void **state)
{
	enum { LINK_NULL = 0, FAMILY_INET = 2 };
	struct frame frame = { .linktype = LINK_NULL, .caplen = 24, .wirelen = 24 };
	struct error err;

	(void)state;
	for (int swapped = 0; swapped < 2; swapped++) {
		struct filter_options options = { .linktype = LINK_NULL, .swapped = swapped };
		struct filter *filter = filter_compile("ip", &options, &err);

		assert_non_null(filter);
		store32(frame.data, FAMILY_INET);
		assert_int_equal(selects(filter, &frame), !swapped);
		store32(frame.data, bswap_32(FAMILY_INET));
		assert_int_equal(selects(filter, &frame), swapped);
		filter_free(filter);
	}
}

static void test_header_chain_that_loops_is_rejected(void **state)
{
	enum { AUTHENTICATION = 51, OPTIONS = 60 };
	struct filter *filter = must_compile("ip6 protochain 17", LINK_ETHERNET);
	struct frame frame = frame_make(&(struct frame_recipe){
		.ethertype = 0x86dd, .extended = true, .extension = OPTIONS });

	(void)state;
	assert_true(selects(filter, &frame));
	/* libpcap takes this header's length, 40 bytes, for the offset of the next: its own. */
	frame.data[14 + 6] = frame.data[14 + 40] = AUTHENTICATION;
	frame.data[14 + 41] = 8;
	assert_false(selects(filter, &frame));
	filter_free(filter);
}

/* libpcap's program starts here with every scratch word full, as the stack might leave them. */
static void test_verdict_owes_nothing_to_unset_scratch_words(void **state)
{
	struct filter *filter = must_compile("geneve or ip", LINK_ETHERNET);
	const struct bpf_program *program = filter_program(filter);
	struct frame frame = frame_make(&(struct frame_recipe){ 0 });
	struct bpf_insn code[BPF_MEMWORDS + 2 + program->bf_len];

	(void)state;
	for (unsigned word = 0; word < BPF_MEMWORDS; word++)
		code[1 + word] = (struct bpf_insn)BPF_STMT(BPF_ST, word);
	code[BPF_MEMWORDS + 1] = (struct bpf_insn)BPF_STMT(BPF_LD | BPF_IMM, 0);
	memcpy(code + BPF_MEMWORDS + 2, program->bf_insns, program->bf_len * sizeof(*code));
	for (uint32_t left_over = 0; left_over < frame.caplen; left_over++) {
		code[0] = (struct bpf_insn)BPF_STMT(BPF_LD | BPF_IMM, left_over);
		assert_int_equal(bpf_filter(code, frame.data, frame.wirelen, frame.caplen), 0);
	}
	filter_free(filter);
}

static void expect_refusal(const char *text, const char *what, const char *remedy)
{
	struct error err;

	assert_null(
		filter_compile(text, &(struct filter_options){ .linktype = LINK_ETHERNET }, &err));
	if (!strstr(err.what, what) || !strstr(err.remedy, remedy))
		fail_msg("%.80s: %s (%s)", text, err.what, err.remedy);
}

static void test_refusals_name_cause_and_remedy(void **state)
{
	(void)state;
	expect_refusal("tcp port", "can't parse filter expression: syntax error", "pcap-filter");
	expect_refusal("ether[", "syntax error", "pcap-filter");
	expect_refusal(")) \\", "syntax error", "pcap-filter");
	expect_refusal("ip and ip6", "expression rejects all packets", "`or`");
	expect_refusal("inbound and outbound", "expression rejects all packets", "`or`");
	filter_free(must_compile("outbound", LINK_SLL2));
}

static void test_syntax_error_names_the_word_that_slipped(void **state)
{
	static const struct {
		const char *filter, *what, *remedy;
	} cases[] = {
		{ "tcp prot 80", "at 'prot'; did you mean 'port'?", "pcap-filter" },
		{ "TCP port 80", "at 'TCP'; did you mean 'tcp'?", "pcap-filter" },
		{ "hots 192.0.2.1", "at 'hots'; did you mean 'host'?", "pcap-filter" },
		{ "rocee qp 1", "did you mean 'roce'?", "pcap-filter" },
		{ "PFC or ROCE OPCODE NAK or tpc 1", "at 'tpc'; did you mean 'tcp'?",
		  "pcap-filter" },
		{ "port ssh or http AND tcp", "at 'AND'; did you mean 'and'?", "pcap-filter" },
		{ "http", "at 'http'", "put `host`, `net` or `port` before" },
		{ "2001:db8::1", "at '2001:db8::1'", "put `host`, `net` or `port` before" },
		{ "ip.addr == 192.0.2.1", "at 'ip.addr'", "not Wireshark's" },
		{ "port 80,443", "at ','", "`or`" },
		{ "any", "at 'any'", "give no filter" },
		{ "\u2018tcp port 80\u2019", "at '\u2018tcp'", "retype" },
		{ "host 192.0.2.0/24", "Mask syntax", "write `net`" },
		/* Names and addresses before the error are not pointed at. */
		{ "port ssh or (not http) or tcp prot 1", "at 'prot'", "pcap-filter" },
		{ "ether src aa:bb:cc:dd:ee:ff and dst fe80::a and tcp prot 1", "at 'prot'",
		  "pcap" },
		{ "tcp[tcpflags] = tcp-syn or roce opcode nak or tcp prot 1", "at 'prot'", "pcap" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		expect_refusal(cases[i].filter, cases[i].what, cases[i].remedy);
}

static void test_length_is_limited(void **state)
{
	char *most = long_filter("ip proto ", FILTER_TERMS_MAX, 17, 0);
	char *more = long_filter("ip proto ", FILTER_TERMS_MAX + 1, 17, 0);
	char *blanks = calloc(1, FILTER_BYTES_MAX + 2);
	struct filter *filter = must_compile(most, LINK_ETHERNET);

	(void)state;
	assert_int_equal(count_in_vlan_mix(filter), 15);
	expect_refusal(more, "513 terms, and the limit is 512", "shorten");
	for (size_t i = 0; i < FILTER_TERMS_MAX; i++)
		snprintf(blanks + 6 * i, 7, "ip[1]+");
	expect_refusal(blanks, "513 terms", "shorten");
	filter_free(must_compile(memset(blanks, ' ', FILTER_BYTES_MAX), LINK_ETHERNET));
	expect_refusal(memset(blanks, ' ', FILTER_BYTES_MAX + 1), "65536 bytes", "shorten");
	filter_free(filter);
	free(blanks);
	free(more);
	free(most);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_selects_what_libpcap_accepts),
		cmocka_unit_test(test_reads_nothing_past_the_slack),
		cmocka_unit_test(test_bytes_past_the_reach_change_nothing),
		cmocka_unit_test(test_text_decides_whether_tags_are_seen),
		cmocka_unit_test(test_warns_where_libpcap_surprises),
		cmocka_unit_test(test_loopback_header_follows_the_byte_order_of_the_file),
		cmocka_unit_test(test_header_chain_that_loops_is_rejected),
		cmocka_unit_test(test_verdict_owes_nothing_to_unset_scratch_words),
		cmocka_unit_test(test_refusals_name_cause_and_remedy),
		cmocka_unit_test(test_syntax_error_names_the_word_that_slipped),
		cmocka_unit_test(test_length_is_limited),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
