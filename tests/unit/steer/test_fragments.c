/*
 * Fragments follow their datagram, and filters may test the direction. The reference knows each
 * datagram as it was before it was cut up, and asks libpcap about that.
 */
#include <netinet/in.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "steer/classify/datagrams.h"
#include "tests/unit/support/delivery.h"
#include "tests/unit/support/rule_trial.h"

#include <cmocka.h>

enum { PIECES = 3, PIECE_BYTES = 24, MORE_FRAGMENTS = 0x2000, STREAM = 256, RULES = 8 };

/* A packet of a stream, and what the twin knows of it. */
struct event {
	struct frame frame;
	struct frame whole; /* of a first fragment */
	uint64_t time_ns;
	enum direction direction;
	bool is_fragment, is_first, is_ipv6;
	unsigned datagram; /* the same for fragments whose addresses, tags, protocol and ID are */
};

static size_t network_offset(const struct frame *frame)
{
	size_t at = 12;

	while (frame_type_is_tag(load_be16(frame->data + at)))
		at += 4;
	return at + 2;
}

/* Cuts the recipe's frame down to one piece, or fills it with other bytes for a later one. */
static struct event piece_of(const struct frame_recipe *recipe, uint32_t id, unsigned piece)
{
	struct event event = { .whole = frame_make(recipe), .direction = DIRECTION_IN };
	struct frame *frame = &event.frame, *whole = &event.whole;
	size_t ip = network_offset(whole), data;
	bool more = piece + 1 < PIECES;

	event.is_fragment = true;
	event.is_first = !piece;
	event.is_ipv6 = recipe->ethertype == ETH_P_IPV6;
	data = ip + (event.is_ipv6 ? 40 + 8 * recipe->extended : 20 + 4 * recipe->option_words);
	whole->caplen = whole->wirelen = data + PIECE_BYTES;
	if (piece)
		memset(whole->data + data, 0xa0 + piece, PIECE_BYTES);
	if (!event.is_ipv6) {
		store_be16(whole->data + ip + 2, whole->caplen - ip);
		store_be16(whole->data + ip + 4, id);
		*frame = *whole;
		store_be16(frame->data + ip + 6, more * MORE_FRAGMENTS | piece * PIECE_BYTES / 8);
		return event;
	}
	store_be16(whole->data + ip + 4, whole->caplen - ip - 40);
	whole->wirelen += 8; /* `len` is always the length on the wire */
	*frame = *whole;
	frame->caplen += 8;
	store_be16(frame->data + ip + 4, frame->caplen - ip - 40);
	frame->data[recipe->extended ? ip + 40 : ip + 6] = IPPROTO_FRAGMENT;
	store_be16(frame->data + data, (recipe->protocol ?: IPPROTO_UDP) << 8);
	store_be16(frame->data + data + 2, piece * PIECE_BYTES | more);
	store_be32(frame->data + data + 4, id);
	memcpy(frame->data + data + 8, whole->data + data, PIECE_BYTES);
	return event;
}

/* Few enough kinds that IDs are reused, and pieces come twice, late, early or never. */
static struct event random_event(struct random *random)
{
	static const uint8_t protocols[] = { IPPROTO_UDP, IPPROTO_TCP };
	unsigned kind = random_below(random, 32), version = kind & 1, id = kind >> 2 & 1;
	unsigned tags = kind >> 3, protocol = kind >> 1 & 1;
	struct frame_recipe recipe = {
		.ethertype = version ? ETH_P_IPV6 : ETH_P_IP,
		.protocol = protocols[version ? 0 : protocol],
		.option_words = random_one_in(random, 4),
		.extended = version && protocol,
		.src_port = random_port(random),
		.dst_port = random_port(random),
		.tags = { { tags ? 0x8100 : 0, tags == 2 ? 200 : 100 },
			  { tags == 3 ? 0x8100 : 0, 7 } },
	};
	struct event event = { .frame = frame_make(&recipe) };

	if (!random_one_in(random, 4))
		event = piece_of(&recipe, 2 * id + recipe.extended, random_below(random, PIECES));
	event.datagram = kind;
	/* A datagram's pieces all go one way. */
	event.direction = id ? DIRECTION_OUT : DIRECTION_IN;
	return event;
}

struct twin_rule {
	struct trial trial;
	bool follows, captures, stops;
	enum direction only, always;
};

static void write_rule(FILE *out, struct twin_rule *rule, struct random *random)
{
	static const char *const headers[] = { "capture a", "capture b stop", "count c", "ignore" };
	static const char *const transport[] = {
		"port", "tcp[", "udp[", "ip[20", "ip6[40", "ip[ip"
	};
	static const char *const words[] = {
		[DIRECTION_IN] = "inbound", [DIRECTION_OUT] = "outbound"
	};
	const char *header = RANDOM_PICK(random, headers);
	unsigned directed = random_below(random, 24);

	*rule = (struct twin_rule){ .captures = strstr(header, "capture"),
				    .stops = strstr(header, "stop") || strstr(header, "ignore") };
	/* libpcap 1.10 can loop for ever in protochain. */
	for (;; trial_end(&rule->trial)) {
		trial_start_random(&rule->trial, random, LINK_ETHERNET);
		if (!strstr(rule->trial.text, "protochain"))
			break;
	}
	rule->trial.strips_tags = !rule->trial.names_tags;
	for (size_t i = 0; i < ARRAY_SIZE(transport); i++)
		rule->follows |= strstr(rule->trial.text, transport[i]) != NULL;
	fprintf(out, "%s: ", header);
	if (directed < 2)
		fprintf(out, "%s and ", words[rule->only = DIRECTION_IN + directed]);
	else if (directed < 4)
		fprintf(out, "not %s or ", words[3 - (rule->always = directed - 1)]);
	fprintf(out, "(%s)\n", rule->trial.text);
}

static const struct event *first_of(const struct event *events, size_t at)
{
	for (size_t i = at + 1; events[at].is_fragment && i--;)
		if (events[i].is_first && events[i].datagram == events[at].datagram)
			return events[at].time_ns - events[i].time_ns <= DATAGRAM_SECONDS * NS_PER_S
				       ? &events[i]
				       : NULL;
	return NULL;
}

static bool twin_matches(const struct twin_rule *rule, const struct event *events, size_t at)
{
	const struct event *event = &events[at], *first = first_of(events, at);

	if (rule->only && event->direction != rule->only)
		return false;
	if (event->direction == rule->always || trial_accepts(&rule->trial, &event->frame))
		return true;
	return rule->follows && first && trial_accepts(&rule->trial, &first->whole) &&
	       (first->is_ipv6 || trial_accepts(&rule->trial, &first->frame));
}

static struct packet packet_of(const struct event *event)
{
	struct packet packet = frame_packet(&event->frame);

	packet.time_ns = event->time_ns;
	packet.direction = event->direction;
	return packet;
}

/* Gives a bit for each rule that acts on each event. A frame with no bytes was not delivered. */
static void classify(const struct classifier *classifier, struct classifier_scratch *scratch,
		     const struct event *events, size_t count, unsigned batch_max, uint64_t *acting)
{
	memset(acting, 0, count * sizeof(*acting));
	for (size_t at = 0; at < count;) {
		struct batch batch = { .linktype = LINK_ETHERNET };
		const struct rule_hit *hits;
		size_t numbers[BATCH_MAX];

		for (; at < count && batch.count < batch_max; at++) {
			numbers[batch.count] = at;
			batch.packets[batch.count] = packet_of(&events[at]);
			batch.count += events[at].frame.caplen > 0;
		}
		for (size_t i = classifier_run(classifier, scratch, &batch, &hits); i--;) {
			assert_true(hits[i].packets &&
				    !(hits[i].packets & ~batch_mask(batch.count)));
			for (unsigned row = 0; row < batch.count; row++)
				acting[numbers[row]] |= (hits[i].packets >> row & 1)
							<< hits[i].rule;
		}
	}
}

static void classify_afresh(const struct classifier *classifier, const struct event *events,
			    unsigned batch_max, uint64_t acting[STREAM])
{
	struct classifier_scratch *scratch = classifier_scratch_new(classifier);

	assert_non_null(scratch);
	classify(classifier, scratch, events, STREAM, batch_max, acting);
	classifier_scratch_free(scratch);
}

static void deliver(struct event *event, const struct plan *plan)
{
	struct passage passage = { .sent = event->direction == DIRECTION_OUT };
	uint32_t kept = socket_delivers(&plan->socket_filter, &event->frame, passage);
	struct packet packet = packet_of(event);
	bool by_card = !passage.sent && card_delivers(plan->rules, plan->rule_count, &event->frame);

	if (!passage.sent && match_any_delivers(plan->rules, plan->rule_count, &packet))
		kept = 0;
	assert_false(by_card && kept);
	if (!by_card)
		event->frame.caplen = kept;
}

/* What the flow rules and the socket filter let through must be recorded as from a file. */
static void check_live(const struct classifier *classifier, const struct event *events,
		       const uint64_t *from_file, uint64_t recording, bool mirror, const char *text)
{
	struct plan_options options = { .mirror = mirror, .snaplen = 1 };
	static struct event delivered[STREAM];
	uint64_t acting[STREAM];
	struct plan plan;
	struct error err;

	assert_int_equal(classifier_plan(&plan, classifier, &options, &err), 0);
	for (size_t i = 0; i < STREAM; i++) {
		delivered[i] = events[i];
		deliver(&delivered[i], &plan);
	}
	classify_afresh(classifier, delivered, BATCH_MAX, acting);
	for (size_t i = 0; i < STREAM; i++)
		if (events[i].is_fragment && (acting[i] ^ from_file[i]) & recording)
			fail_msg("packet %zu differs live, mirror %d:\n%s", i, mirror, text);
	plan_free(&plan);
}

/* Returns how many times a rule acted for a datagram's sake. */
static unsigned check_against_twin(const struct twin_rule *rules, unsigned count,
				   const struct event *events, const uint64_t *acting,
				   const char *text)
{
	unsigned followed = 0;

	for (size_t at = 0; at < STREAM; at++) {
		uint64_t expected = 0;

		for (unsigned i = 0; i < count; i++) {
			if (!twin_matches(&rules[i], events, at))
				continue;
			expected |= UINT64_C(1) << i;
			followed += !rules[i].always &&
				    !trial_accepts(&rules[i].trial, &events[at].frame);
			if (rules[i].stops)
				break;
		}
		if (acting[at] != expected)
			fail_msg("packet %zu: rules %#x act, not %#x:\n%s", at,
				 (unsigned)acting[at], (unsigned)expected, text);
	}
	return followed;
}

static void test_random_rules_follow_as_the_twin_does(void **state)
{
	static struct event events[STREAM];
	struct random random = random_seeded(15);
	unsigned followed = 0;

	for (int round = 0; round < 300; round++) {
		unsigned count = round % 2 ? 1 : 1 + random_below(&random, RULES);
		uint64_t acting[STREAM], recording = 0, time_ns = 0;
		struct classifier *classifier;
		struct twin_rule rules[RULES];
		struct rules_text *files = *state;
		char text[RULES * 2100];
		FILE *out = fmemopen(text, sizeof(text), "w");

		for (unsigned i = 0; i < count; i++) {
			write_rule(out, &rules[i], &random);
			recording |= (uint64_t)(rules[i].captures || !rules[i].stops) << i;
		}
		fclose(out);
		for (size_t i = 0; i < STREAM; i++) {
			events[i] = random_event(&random);
			events[i].time_ns = time_ns += random_below(&random, 400) * NS_PER_MS;
		}
		classifier = classifier_build(rules_text_read(files, text),
					      &(struct filter_options){ .linktype = LINK_ETHERNET },
					      &files->diagnostics);
		assert_non_null(classifier);
		classify_afresh(classifier, events, 1 + random_below(&random, BATCH_MAX), acting);
		followed += check_against_twin(rules, count, events, acting, text);
		check_live(classifier, events, acting, recording, false, text);
		check_live(classifier, events, acting, recording, true, text);
		classifier_free(classifier);
		while (count)
			trial_end(&rules[--count].trial);
	}
	assert_true(followed > 500);
}

/* Before Linux 6.9 a live capture has a third of 19 KiB for its socket filter. */
static void test_socket_filter_fits_an_old_kernel(void **state)
{
	struct plan_options options = { .mirror = true,
					.snaplen = 96,
					.socket_memory_bytes = PLAN_SOCKET_MEMORY_BYTES / 3 };
	struct filter *filter = must_compile("port 53 or (vlan 5 and tcp port 80)", LINK_ETHERNET);
	struct plan plan;
	struct error err;

	(void)state;
	assert_int_equal(plan_build(&plan, filter, &options, &err), 0);
	plan_free(&plan);
	filter_free(filter);
}

struct rig {
	struct classifier *classifier;
	struct classifier_scratch *scratch;
};

static struct rig rig_of(struct rules_text *files, const char *text)
{
	struct filter_options options = { .linktype = LINK_ETHERNET };
	struct rig rig = { .classifier = classifier_build(rules_text_read(files, text), &options,
							  &files->diagnostics) };

	assert_non_null(rig.classifier);
	rig.scratch = classifier_scratch_new(rig.classifier);
	assert_non_null(rig.scratch);
	return rig;
}

static void rig_free(struct rig *rig)
{
	classifier_scratch_free(rig->scratch);
	classifier_free(rig->classifier);
}

/* The rules that act on one piece of an IPv6 datagram, whose IDs are many. */
static uint64_t offer(struct rig *rig, uint16_t port, uint32_t id, unsigned piece, unsigned second)
{
	struct frame_recipe recipe = { .ethertype = ETH_P_IPV6, .dst_port = port };
	struct event event = piece_of(&recipe, id, piece);
	uint64_t acting;

	event.time_ns = (1000 + second) * NS_PER_S;
	classify(rig->classifier, rig->scratch, &event, 1, 1, &acting);
	return acting;
}

enum { FLOOD = 60000 }; /* several times what the table holds */

static void test_full_table_errs_towards_recording(void **state)
{
	struct rig rig = rig_of(*state, "ignore: port 22\n"
					"capture other: port 80\n"
					"capture dns: port 53\n"
					"capture rest: any\n");

	for (uint32_t id = 0; id < FLOOD; id++)
		offer(&rig, id % 2 ? 53 : 22, id, 0, 0);
	for (uint32_t id = 0; id < FLOOD; id++) {
		uint64_t acting = offer(&rig, 0, id, 1, 1);

		assert_false(acting & 2);
		assert_true(id % 2 ? acting == 12 : acting == 1 || acting & 8);
	}
	/* The doubt ends when those datagrams would have. */
	for (uint32_t id = 0; id < 100; id++)
		assert_int_equal(offer(&rig, 0, id, 1, DATAGRAM_SECONDS + 1), 8);
	rig_free(&rig);
}

static void test_unwanted_and_complete_datagrams_make_room_first(void **state)
{
	struct rig rig = rig_of(*state, "capture dns: port 53\n");

	assert_int_equal(offer(&rig, 53, 2 * FLOOD, 0, 0), 1);
	for (uint32_t id = 0; id < FLOOD; id++) {
		assert_int_equal(offer(&rig, 80, id, 0, 1), 0);
		for (unsigned piece = 0; piece < PIECES; piece++)
			assert_int_equal(offer(&rig, 53, FLOOD + id, piece, 1), 1);
	}
	for (uint32_t id = 0; id < FLOOD; id++)
		assert_int_equal(offer(&rig, 0, id, 1, 2), 0);
	assert_int_equal(offer(&rig, 0, 2 * FLOOD, 1, 2), 1);
	rig_free(&rig);
}

static void test_new_rules_judge_the_datagrams_that_old_ones_saw(void **state)
{
	struct rig old = rig_of(*state, "capture dns: port 53\n"), new;
	struct classifier_scratch *earlier = old.scratch;

	offer(&old, 53, 1, 0, 0);
	offer(&old, 80, 2, 0, 0);
	classifier_free(old.classifier); /* its rules go with the next reading */
	new = rig_of(*state, "count web: port 80\ncapture dns: port 53\n");
	classifier_scratch_inherit(new.scratch, earlier);
	classifier_scratch_free(earlier);
	assert_int_equal(offer(&new, 0, 1, 1, 0), 2);
	assert_int_equal(offer(&new, 0, 2, 1, 0), 1);
	rig_free(&new);
}

static void test_take_and_drop_judge_each_packet_alone(void **state)
{
	struct rig rig = rig_of(*state, "drop: udp dst port 53\n"
					"take t: udp dst port 80\n"
					"capture c: udp dst port 53 or udp dst port 80\n");

	for (unsigned piece = 0; piece < PIECES; piece++) {
		assert_int_equal(offer(&rig, 53, 1, piece, 0), 4);
		assert_int_equal(offer(&rig, 80, 2, piece, 0), 4);
	}
	rig_free(&rig);
}

/* Under a sanitizer this also shows that nothing past a packet's end is read. */
static void test_damaged_fragments_do_no_harm(void **state)
{
	struct random random = random_seeded(16);
	struct layout layout = layout_of(LINK_ETHERNET);
	unsigned found = 0;

	(void)state;
	for (int round = 0; round < 100000; round++) {
		struct event event = random_event(&random);
		struct packet packet = packet_of(&event);
		struct fragment fragment;
		uint8_t whole[64], *data;

		for (int i = 0; i < 3; i++)
			event.frame.data[random_below(&random, packet.caplen)] =
				random_next(&random);
		packet.caplen = 1 + random_below(&random, packet.caplen);
		packet.data = data = malloc(packet.caplen);
		assert_non_null(data);
		memcpy(data, event.frame.data, packet.caplen);
		if (fragment_find(&fragment, &packet, LINK_ETHERNET, &layout)) {
			assert_in_range(
				fragment_copy_as_whole(whole, sizeof(whole), &fragment, &packet),
				20, packet.caplen - fragment.link_bytes);
			found++;
		}
		free(data);
	}
	assert_true(found > 10000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_random_rules_follow_as_the_twin_does),
		cmocka_unit_test(test_socket_filter_fits_an_old_kernel),
		cmocka_unit_test(test_full_table_errs_towards_recording),
		cmocka_unit_test(test_unwanted_and_complete_datagrams_make_room_first),
		cmocka_unit_test(test_new_rules_judge_the_datagrams_that_old_ones_saw),
		cmocka_unit_test(test_take_and_drop_judge_each_packet_alone),
		cmocka_unit_test(test_damaged_fragments_do_no_harm),
	};

	return cmocka_run_group_tests(tests, rules_text_open, rules_text_close);
}
