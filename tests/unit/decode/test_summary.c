#include <arpa/inet.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "decode/summary/summary.h"
#include "decode/summary/text.h"
#include "tests/unit/support/frames.h"

#include <cmocka.h>

#define MACS "020000000001 020000000002 "
#define FROM_TO "02:00:00:00:00:02 > 02:00:00:00:00:01: "
#define ENDS4 " c0000202 c0000201 "
#define ENDS6 " 20010db8000000000000000000000002 20010db8000000000000000000000001 "
#define UDP " 9c40 0035 000a 0000 abcd "
#define UDP4 "4500001e 00070000 40110000" ENDS4 UDP
#define UDP6 "60000000 000a1140" ENDS6 UDP
#define SAYS_UDP4 "IP 192.0.2.2.40000 > 192.0.2.1.53: UDP, length 2"
#define SAYS_UDP6 "IP6 2001:db8::2.40000 > 2001:db8::1.53: UDP, length 2"
#define SAYS_ICMP6 "IP6 2001:db8::2 > 2001:db8::1: ICMP6, "
#define ONE6 " 20010db8000000000000000000000001 "
#define IPOIB_ADDRESS "0000004800000000 0000000000000000 00000001 "

static const struct row {
	const char *why;
	uint32_t linktype;
	uint32_t uncaptured;
	const char *hex, *line;
} rows[] = {
	{ "padding is not payload", LINK_ETHERNET, 0, MACS "0800" UDP4 "00000000", SAYS_UDP4 },
	{ "tags are for -e", LINK_ETHERNET, 0, MACS "88a8 e064 8100 0005 86dd" UDP6, SAYS_UDP6 },
	{ "tags without end", LINK_ETHERNET, 0,
	  MACS "8100 0001 8100 0002 8100 0003 8100 0004 8100 0005 0800",
	  FROM_TO "802.1Q, length 4" },
	{ "SLL", LINK_SLL, 0, "0004 0001 0006 0200000000020000 0800" UDP4, SAYS_UDP4 },
	{ "SLL2", LINK_SLL2, 0, "86dd 0000 00000003 0001 00 06 0200000000020000" UDP6, SAYS_UDP6 },
	{ "raw IPv4", LINK_RAW, 0, UDP4, SAYS_UDP4 },
	{ "raw IPv6", LINK_RAW, 0, UDP6, SAYS_UDP6 },
	{ "little-endian loopback", LINK_NULL, 0, "02000000" UDP4, SAYS_UDP4 },
	{ "big-endian loopback", LINK_NULL, 0, "0000001c" UDP6, SAYS_UDP6 },
	{ "IPoIB", LINK_IPOIB, 0, IPOIB_ADDRESS IPOIB_ADDRESS "0800 0000" UDP4, SAYS_UDP4 },
	{ "an unknown link", 9, 10, "ff03", "link-type 9, length 12" },
	{ "an unknown type", LINK_ETHERNET, 0, MACS "88b5 00",
	  FROM_TO "ethertype 0x88b5, length 1" },
	{ "a length for a type", LINK_ETHERNET, 0, MACS "0003 424203", FROM_TO "802.3, length 3" },
	{ "ARP request", LINK_ETHERNET, 0,
	  MACS "0806 0001 0800 0604 0001 020000000002 c0000202 000000000000 c0000201",
	  "ARP, Request who-has 192.0.2.1 tell 192.0.2.2, length 28" },
	{ "ARP reply", LINK_ETHERNET, 0,
	  MACS "0806 0001 0800 0604 0002 020000000002 c0000202 020000000001 c0000201",
	  "ARP, Reply 192.0.2.2 is-at 02:00:00:00:00:02, length 28" },
	{ "options in IP and TCP, and a payload that was not captured", LINK_RAW, 100,
	  "46000094 00000000 40060000" ENDS4
	  "01010101 9c401451 ffffffff 00000002 60180200 00000000 01010402",
	  "IP 192.0.2.2.40000 > 192.0.2.1.5201: Flags [P.], seq 4294967295:99, ack 2, win 512, "
	  "options [nop,nop,sackOK], length 100" },
	{ "offload leaves no IP length", LINK_RAW, 80000,
	  "45000000 00000000 40060000" ENDS4 "9c401451 00000001 00000000 50020200 00000000",
	  "IP 192.0.2.2.40000 > 192.0.2.1.5201: Flags [S], seq 1:80001, win 512, length 80000" },
	{ "a cut header keeps its ports", LINK_RAW, 16,
	  "45000028 00000000 40060000" ENDS4 "9c401451",
	  "IP 192.0.2.2.40000 > 192.0.2.1.5201:  [|tcp]" },
	{ "a packet that ends in its header", LINK_RAW, 0, "45000016 00000000 40110000" ENDS4 UDP,
	  "IP 192.0.2.2 > 192.0.2.1: UDP [malformed]" },
	{ "an impossible IP header", LINK_RAW, 0, "4400001e 00000000 40110000" ENDS4 UDP,
	  "IP  [malformed]" },
	{ "a first fragment", LINK_RAW, 0,
	  "4500001e 00072000 40110000" ENDS4 "9c400035 05000000abcd",
	  "IP 192.0.2.2.40000 > 192.0.2.1.53: UDP, length 1272" },
	{ "a later fragment has no ports", LINK_RAW, 0, "4500001e 00070003 40110000" ENDS4 UDP,
	  "IP 192.0.2.2 > 192.0.2.1: ip-proto-17" },
	{ "hop-by-hop, routing and authentication headers", LINK_RAW, 0,
	  "60000000 002e0040" ENDS6 "2b00000000000000 3301000000000000 0000000000000000"
	  "1101000000000000 00000000" UDP,
	  "IP6 2001:db8::2 > 2001:db8::1: HBH RT6 (len=1, type=0 [Deprecated], segleft=0) "
	  "AH(spi=0x00000000,seq=0x0,icv=0x): 40000 > 53: UDP, length 2" },
	{ "a later IPv6 fragment", LINK_RAW, 0, "60000000 00122c40" ENDS6 "11000041 00010000" UDP,
	  "IP6 2001:db8::2 > 2001:db8::1: frag (64|10)" },
	{ "ping", LINK_RAW, 0, "4500001d 00000000 40010000" ENDS4 "08000000 00050006 ff",
	  "IP 192.0.2.2 > 192.0.2.1: ICMP echo request, id 5, seq 6, length 9" },
	{ "an ICMP error", LINK_RAW, 0, "4500003a 00000000 40010000" ENDS4 "03030000 00000000" UDP4,
	  "IP 192.0.2.2 > 192.0.2.1: ICMP 192.0.2.1 udp port 53 unreachable, length 38" },
	{ "an ICMPv6 error", LINK_RAW, 0, "60000000 003a3a40" ENDS6 "01040000 00000000" UDP6,
	  SAYS_ICMP6
	  "destination unreachable, unreachable port, 2001:db8::1 udp port 53, length 58" },
	{ "an ICMPv6 error that quotes nothing", LINK_RAW, 0,
	  "60000000 00083a40" ENDS6 "01040000 00000000",
	  SAYS_ICMP6 "destination unreachable [malformed]" },
	{ "neighbor discovery", LINK_RAW, 0,
	  "60000000 00403a40" ENDS6 "86000000 40000000 00000000 00000000 0101020000000002 "
	  "0304400000000001 0000000100000000" ONE6 "0501000000000500",
	  SAYS_ICMP6 "router advertisement, length 64" },
	{ "listeners", LINK_RAW, 0, "60000000 002c3a40" ENDS6 "8f000000 00000001 01000001" ENDS6,
	  SAYS_ICMP6 "multicast listener report v2, 1 group record(s), length 44" },
	{ "SCTP", LINK_RAW, 0,
	  "45000024 00000000 40840000" ENDS4 "0b590b5a 0000000000000000 0b000004",
	  "IP 192.0.2.2.2905 > 192.0.2.1.2906: SCTP COOKIE ACK, length 4" },
	{ "an unknown protocol", LINK_RAW, 0, "45000015 00000000 40fd0000" ENDS4 "00",
	  "IP 192.0.2.2 > 192.0.2.1:  ip-proto-253 1" },
};

static struct frame frame_of(const struct row *row)
{
	struct frame frame = { .linktype = row->linktype };

	for (const char *hex = row->hex; *(hex += strspn(hex, " ")); hex += 2)
		frame.data[frame.caplen++] =
			(uint8_t)strtoul((char[]){ hex[0], hex[1], 0 }, NULL, 16);
	frame.wirelen = frame.caplen + row->uncaptured;
	return frame;
}

/* The state is the start of a page that cannot be read. */
static int map_fence(void **state)
{
	size_t page = (size_t)getpagesize();
	uint8_t *pages =
		mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	*state = pages + page;
	return pages == MAP_FAILED || mprotect(*state, page, PROT_NONE);
}

static void summarise(char line[2 * SUMMARY_MAX], const struct frame *frame, uint8_t *fence,
		      struct summary_style style)
{
	struct packet packet = frame_packet(frame);
	struct headers headers;

	packet.data = memcpy(fence - frame->caplen, frame->data, frame->caplen);
	headers_parse(&headers, frame->linktype, &packet);
	*summary_write(line, &style, frame->linktype, &packet, &headers) = '\0';
	assert_in_range(strlen(line), 1, SUMMARY_MAX);
	for (; *line; line++)
		if (!style.verbosity || (*line != '\n' && *line != '\t'))
			assert_in_range(*line, ' ', '~');
}

static void test_lines(void **state)
{
	char line[2 * SUMMARY_MAX];

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		struct frame frame = frame_of(&rows[i]);

		summarise(line, &frame, *state, (struct summary_style){ 0 });
		if (strcmp(line, rows[i].line) != 0)
			print_error("%s\n", rows[i].why);
		assert_string_equal(line, rows[i].line);
	}
}

static void test_a_cut_changes_nothing_or_is_marked(void **state)
{
	char line[2 * SUMMARY_MAX];

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		for (struct frame frame = frame_of(&rows[i]); frame.caplen--;) {
			summarise(line, &frame, *state, (struct summary_style){ 0 });
			if (!strstr(line, "[truncated]") && !strstr(line, " [|"))
				assert_string_equal(line, rows[i].line);
		}
	}
}

static void test_damaged_packets_are_not_read_past_their_end(void **state)
{
	struct conversations *conversations = conversations_new();
	struct random random = random_seeded(1);
	char line[2 * SUMMARY_MAX];

	for (unsigned round = 0; round < 100000; round++) {
		struct frame frame = round % 2 ? frame_of(&RANDOM_PICK(&random, rows))
					       : frame_random(&random, LINK_ETHERNET);

		for (unsigned i = random_below(&random, 4); i && frame.caplen; i--)
			random_fill(&random, frame.data + random_below(&random, frame.caplen), 1);
		if (random_one_in(&random, 2))
			frame.caplen = random_below(&random, frame.caplen + 1);
		if (random_one_in(&random, 4))
			frame.wirelen = (uint32_t)random_next(&random) >> random_below(&random, 32);
		summarise(line, &frame, *state,
			  (struct summary_style){ .verbosity = random_below(&random, 3),
						  .link_header = random_one_in(&random, 2),
						  .quiet = random_one_in(&random, 8),
						  .conversations = conversations });
	}
	free(conversations);
}

/* The largest packets, of nothing but the items that make most text of fewest bytes. */
static void test_endless_lists_stay_within_the_line(void **state)
{
	static const struct {
		const char *head, *item;
	} lists[] = {
		{ "60000000 ffff3c40" ENDS6, "3c000000 00000000" },
		{ "60000000 ffff2b40" ENDS6, "2bfe0000 00000000" },
		{ "60000000 ffff3340" ENDS6, "33fe0000 00000000" },
		{ "60000000 ffff3a40" ENDS6 "85000000 00000000", "01010000 00000000" },
		{ "60000000 ffff3a40" ENDS6 "85000000 00000000", "01300000 00000000" },
		{ "60000000 ffff3a40" ENDS6 "8f000000 0000ffff", "01000000" ONE6 },
		{ "60000000 ffff3a40" ENDS6 "8f000000 00000001 01000ff0", ONE6 },
	};
	static uint8_t data[40 + 0xffff];
	static char line[64 * SUMMARY_MAX];

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		struct frame head = frame_of(&(struct row){ .hex = lists[i].head });
		struct frame item = frame_of(&(struct row){ .hex = lists[i].item });
		struct packet packet = { .data = data, .caplen = sizeof(data) };
		struct headers headers;
		char *end;

		memcpy(data, head.data, head.caplen);
		for (size_t at = head.caplen; at < sizeof(data); at++)
			data[at] = item.data[(at - head.caplen) % item.caplen];
		if (data[6] != IPPROTO_ICMPV6) /* the chain ends at a header near the end */
			data[40 + 31 * 2040 + (data[6] == IPPROTO_AH) * 248] = IPPROTO_NONE;
		headers_parse(&headers, LINK_RAW, &packet);
		end = summary_write(line, &(struct summary_style){ .verbosity = 2 }, LINK_RAW,
				    &packet, &headers);
		assert_in_range(end - line, SUMMARY_MAX / 64, SUMMARY_MAX);
		assert_non_null(memmem(line, (size_t)(end - line), "...", 3));
	}
}

static void test_numbers_and_addresses_read_as_the_c_library_writes_them(void **state)
{
	struct random random = random_seeded(2);
	char ours[INET6_ADDRSTRLEN], theirs[INET6_ADDRSTRLEN];

	(void)state;
	for (unsigned round = 0; round < 20000; round++) {
		uint32_t number = (uint32_t)random_next(&random) >> random_below(&random, 32);
		uint16_t groups[8];

		snprintf(theirs, sizeof(theirs), "%u", number);
		*text_decimal(ours, number) = '\0';
		assert_string_equal(ours, theirs);
		*text_ipv4(ours, (uint8_t *)&number) = '\0';
		assert_string_equal(ours, inet_ntop(AF_INET, &number, theirs, sizeof(theirs)));

		for (size_t i = 0; i < ARRAY_SIZE(groups); i++)
			groups[i] = htons((uint16_t)(0xffffU >> random_below(&random, 32)));
		*text_ipv6(ours, (uint8_t *)groups) = '\0';
		inet_ntop(AF_INET6, groups, theirs, sizeof(theirs));
		if (groups[5] || !strchr(theirs, '.')) /* it keeps the obsolete ::192.0.2.1 */
			assert_string_equal(ours, theirs);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_lines),
		cmocka_unit_test(test_a_cut_changes_nothing_or_is_marked),
		cmocka_unit_test(test_damaged_packets_are_not_read_past_their_end),
		cmocka_unit_test(test_endless_lists_stay_within_the_line),
		cmocka_unit_test(test_numbers_and_addresses_read_as_the_c_library_writes_them),
	};

	return cmocka_run_group_tests(tests, map_fence, NULL);
}
