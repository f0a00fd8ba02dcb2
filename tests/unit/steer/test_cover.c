/* A cover holds all that its filter accepts, and its exact cubes hold nothing else. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "steer/analysis/derive.h"
#include "steer/filter/fast_match.h"
#include "tests/unit/support/trial.h"

#include <cmocka.h>

static void pin(struct cube *point, enum field field, unsigned value)
{
	point->ranges[field] = (struct range){ value, value };
}

/* The cube that holds this Ethernet frame alone, as steer/analysis/cube.h defines it; exact if
 * plain. */
static struct cube point_of(const struct frame *frame)
{
	uint8_t data[FRAME_BYTES_MAX + 128] = { 0 }, *ip = data + 14, *ports;
	struct cube point = { .family = FAMILY_OTHER };
	unsigned tags = 0;

	memcpy(data, frame->data, frame->caplen);
	for (; ip <= data + frame->caplen && frame_type_is_tag(load_be16(ip - 2));
	     tags++, ip += 4) {
		if (tags >= 2)
			continue;
		pin(&point, tags ? FIELD_INNER_KIND : FIELD_OUTER_KIND,
		    tag_kind(load_be16(ip - 2)));
		pin(&point, tags ? FIELD_INNER_ID : FIELD_OUTER_ID, load_be16(ip) & 0xfff);
	}
	pin(&point, FIELD_TAGS, MIN(tags, TAGS_DEEP));
	memset(&point.mask, 0xff, sizeof(point.mask));
	memcpy(point.value.bytes + ADDRESS_DST_MAC, data, 12);
	if (load_be16(ip - 2) == ETH_P_IP) {
		point.family = FAMILY_IPV4;
		pin(&point, FIELD_PROTOCOL, ip[9]);
		pin(&point, FIELD_FRAGMENT, load_be16(ip + 6) & 0x1fff);
		memcpy(point.value.bytes + ADDRESS_SRC_IP, ip + 12, 4);
		memcpy(point.value.bytes + ADDRESS_DST_IP, ip + 16, 4);
		ports = ip + (size_t)(ip[0] & 0xf) * 4;
	} else if (load_be16(ip - 2) == ETH_P_IPV6) {
		point.family = FAMILY_IPV6;
		pin(&point, FIELD_PROTOCOL, ip[6]);
		memcpy(point.value.bytes + ADDRESS_SRC_IP, ip + 8, 32);
		ports = ip + 40;
	} else {
		pin(&point, FIELD_ETHERTYPE, load_be16(ip - 2));
		point.exact = ip <= data + frame->caplen;
		return point;
	}
	pin(&point, FIELD_SRC_PORT, load_be16(ports));
	pin(&point, FIELD_DST_PORT, load_be16(ports + 2));
	point.exact = ports >= ip + 20 && ports + 4 <= data + frame->caplen;
	return point;
}

/* Returns how many of the frames an exact cube vouched for. */
static unsigned check_cover(const struct trial *trial, const struct cover *cover,
			    struct random *random)
{
	unsigned vouched = 0;

	for (int i = 0; i < 150; i++) {
		struct frame frame = frame_random(random, LINK_ETHERNET);
		struct cube point = point_of(&frame);
		bool accepted = trial_accepts(trial, &frame);

		if (point.exact && cover_absorbs(cover, &point)) {
			trial_check(trial, &frame, accepted,
				    "a frame in an exact cube is accepted");
			vouched++;
		}
		point.exact = false;
		trial_check(trial, &frame, !accepted || cover_absorbs(cover, &point),
			    "an accepted frame is in the cover");
	}
	return vouched;
}

static void test_cover_is_sound_however_it_is_widened(void **state)
{
	struct random random = random_seeded(4);
	unsigned vouched = 0;

	(void)state;
	for (int round = 0; round < 800; round++) {
		struct derive_options tight = { .layout = layout_of(LINK_ETHERNET),
						.cubes_max = 2 };
		struct cover cover = { 0 };
		struct trial trial;

		trial_start_random(&trial, &random, LINK_ETHERNET);
		vouched += check_cover(&trial, filter_cover(trial.filter), &random);

		tight.skips_tags = trial.strips_tags;
		assert_int_equal(derive_cover(&cover, &trial.judge, &tight), 0);
		check_cover(&trial, &cover, &random);
		cover_free(&cover);

		assert_int_equal(cover_union(&cover, filter_cover(trial.filter)), 0);
		for (unsigned steps = 1 + random_below(&random, 12); steps; steps--)
			cover_widen(&cover);
		check_cover(&trial, &cover, &random);
		while (cover_widen(&cover))
			continue;
		assert_in_range(cover.count, 0, FAMILY_COUNT);
		cover_free(&cover);
		trial_end(&trial);
	}
	assert_true(vouched > 10000);
}

/* Leaves aside IP fragments and packets with IPv6 extension headers. */
static bool cover_is_exact(const struct cover *cover)
{
	for (size_t i = 0; i < cover->count; i++)
		if (!cover->cubes[i].exact &&
		    !cube_holds_only_fragments_or_extensions(&cover->cubes[i]))
			return false;
	return true;
}

static void test_common_filters_have_small_covers(void **state)
{
	static const struct {
		const char *text;
		size_t cubes;
		bool exact;
	} cases[] = {
		{ "", 3, true },
		{ "tcp port 5201", 4, true },
		{ "udp portrange 10000-20000", 4, true },
		{ "src 192.0.2.1 and dst 192.0.2.2 and tcp src port 1 and dst port 80", 1, true },
		{ "ip and tcp and not dst port 22", 3, true },
		{ "tcp", 3, true },
		{ "ip multicast", 1, true },
		{ "vlan 100 and ip and udp dst port 4789", 1, true },
		{ "host 192.0.2.1", 4, false }, /* ARP's addresses are not fields */
		{ "tcp[13] & 2 != 0", 1, false },
		{ "ip and not host 192.0.2.1", 1, false },
		{ "ip and len > 100", 1, false },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct filter *filter = must_compile(cases[i].text, LINK_ETHERNET);
		const struct cover *cover = filter_cover(filter);

		if (cover->count != cases[i].cubes || cover_is_exact(cover) != cases[i].exact)
			fail_msg("%s: %zu cubes, exact: %d", cases[i].text, cover->count,
				 cover_is_exact(cover));
		filter_free(filter);
	}
}

/* Each `and` doubles the cubes: there would be 2^30. */
static void test_exploding_filter_is_widened(void **state)
{
	struct trial trial = { .strips_tags = true };
	struct random random = random_seeded(5);
	size_t length = 0;

	(void)state;
	for (int byte = 9; byte < 24; byte++)
		for (int bit = 1; bit <= 2; bit++)
			length +=
				snprintf(trial.text + length, sizeof(trial.text) - length,
					 "%s(ip6[%d]&%d=0 or ip6[%d]&%d=0)", length ? " and " : "",
					 byte, 16 << bit, byte + 16, 16 << bit);
	trial.filter = must_compile(trial.text, LINK_ETHERNET);
	trial.judge = *filter_program(trial.filter);
	assert_in_range(filter_cover(trial.filter)->count, 1, 2048);
	assert_false(cover_is_exact(filter_cover(trial.filter)));
	check_cover(&trial, filter_cover(trial.filter), &random);
	filter_free(trial.filter);
}

static struct fast_match *fast_match_of(const struct filter *filter)
{
	struct derive_options options = {
		.layout = layout_of(LINK_ETHERNET),
		.skips_tags = filter_skips_tags(filter),
		.rejected = true,
		.cubes_max = 64,
	};
	struct cover rejected = { 0 };
	struct fast_match *fast_match;

	assert_int_equal(derive_cover(&rejected, filter_program(filter), &options), 0);
	fast_match = fast_match_new(filter_cover(filter), &rejected);
	cover_free(&rejected);
	return fast_match;
}

static void test_fast_match_decides_everyday_filters(void **state)
{
	static const char *const texts[] = {
		"tcp port 5201",    "udp dst port 5201 and net 192.0.2.0/24",
		"not port 22",	    "not host 192.0.2.1",
		"host 2001:db8::2", "vlan 100 and udp portrange 5000-6000",
	};
	static const struct frame_recipe recipes[] = {
		{ .dst_port = 5201 },
		{ .dst_port = 5201, .protocol = 6, .ethertype = ETH_P_IPV6 },
		{ .dst_port = 5201, .tags = { { 0x8100, 100 } } },
		{ .dst_port = 22, .protocol = 6, .tags = { { 0x88a8, 1 }, { 0x8100, 2 } } },
	};
	struct batch batch = { .count = ARRAY_SIZE(recipes) };
	struct frame frames[ARRAY_SIZE(recipes)];
	struct layout layout = layout_of(LINK_ETHERNET);
	struct columns columns;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(recipes); i++) {
		frames[i] = frame_make(&recipes[i]);
		batch.packets[i] = frame_packet(&frames[i]);
	}
	columns_gather(isa_best(), &columns, &batch, &layout);
	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		struct filter *filter = must_compile(texts[i], LINK_ETHERNET);
		struct fast_match *fast_match = fast_match_of(filter);

		if (fast_match_run(fast_match, &columns).undecided)
			fail_msg("%s needs the interpreter", texts[i]);
		free(fast_match);
		filter_free(filter);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_cover_is_sound_however_it_is_widened),
		cmocka_unit_test(test_common_filters_have_small_covers),
		cmocka_unit_test(test_exploding_filter_is_widened),
		cmocka_unit_test(test_fast_match_decides_everyday_filters),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
