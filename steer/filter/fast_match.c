/*
 * A batch takes two passes.
 *
 * 1. Gather. Each packet's fields are copied into columns, with a row for each packet: one word of
 *    small fields (see swar.h), and one or four words of addresses.
 * 2. Judge. Each cube is tried on the whole columns, four rows at a time, which gives a mask of the
 *    packets that it holds. No branch depends on whether a packet matches, so none is mispredicted.
 *
 * IPv4 and IPv6 each have a table of cubes. A table describes either what the filter accepts or
 * what it rejects, whichever is exact or shorter.
 */
#include "steer/filter/fast_match.h"

#include <stdlib.h>

#include "steer/analysis/swar.h"

/* The small fields share one word, the key. These lanes follow those of swar.h. */
enum { AT_ID = 43, AT_KIND = 56, AT_TAGS = 59 };

static const struct fast_match_lane {
	enum field field;
	unsigned shift, bits;
} lanes[] = {
	{ FIELD_DST_PORT, LANE_DST_PORT, 16 }, { FIELD_SRC_PORT, LANE_SRC_PORT, 16 },
	{ FIELD_PROTOCOL, LANE_PROTOCOL, 8 },  { FIELD_OUTER_ID, AT_ID, 12 },
	{ FIELD_OUTER_KIND, AT_KIND, 2 },      { FIELD_TAGS, AT_TAGS, 2 },
};

enum { ADDRESS_WORDS = 4 }; /* source, then destination, as in the packet: IPv4 needs one */

/* A cube, ready for the columns. */
struct packed_cube {
	struct lane_bounds bounds;
	uint64_t spare_bits;
	uint64_t value[ADDRESS_WORDS], mask[ADDRESS_WORDS];
	bool exact, tests_addresses;
};

struct fast_match_table {
	size_t count;
	bool rejects; /* its cubes hold what the filter rejects */
	const struct packed_cube *cubes;
};

struct fast_match {
	struct layout layout;
	bool avx2;
	struct fast_match_table ipv4, ipv6;
	struct packed_cube cubes[];
};

struct columns {
	uint64_t ipv6, unusual; /* bit masks; the other packets are IPv4 */
	_Alignas(32) uint64_t keys[BATCH_MAX];
	uint64_t addresses[ADDRESS_WORDS][BATCH_MAX];
};

/* The cubes of one cover that a table needs. */
struct choice {
	const struct cover *cover;
	enum family family;
	bool rejects;
	size_t count, inexact;
};

/* Fragments and packets with three tags are never gathered, so their cubes are left out. */
static bool cube_applies(const struct cube *cube, enum family family)
{
	return cube->family == family && !cube->ranges[FIELD_FRAGMENT].low &&
	       cube->ranges[FIELD_TAGS].low < TAGS_DEEP;
}

/* The columns have no MAC addresses and no inner tag, so a cube that tests those is widened. */
static bool is_exact_when_packed(const struct cube *cube)
{
	return cube->exact && !cube_limits_any(cube, FIELD_INNER_KIND, FIELD_INNER_ID) &&
	       !cube_limits_addresses(cube, ADDRESS_DST_MAC, 2 * ETH_ALEN);
}

static void count_cubes(struct choice *choice)
{
	for (size_t i = 0; i < choice->cover->count; i++) {
		if (!cube_applies(&choice->cover->cubes[i], choice->family))
			continue;
		choice->count++;
		choice->inexact += !is_exact_when_packed(&choice->cover->cubes[i]);
	}
}

/* The rejected cover is usable only if it is wholly exact. Then use it if it is the better one. */
static struct choice choose(const struct cover *accepted, const struct cover *rejected,
			    enum family family)
{
	struct choice yes = { .cover = accepted, .family = family };
	struct choice no = { .cover = rejected, .family = family, .rejects = true };

	count_cubes(&yes);
	count_cubes(&no);
	return !no.inexact && (yes.inexact || no.count < yes.count) ? no : yes;
}

static struct packed_cube pack_cube(const struct cube *cube)
{
	struct packed_cube packed = {
		.exact = is_exact_when_packed(cube),
		.tests_addresses = cube_limits_addresses(cube, 0, ADDRESS_DST_MAC),
	};

	for (size_t i = 0; i < ARRAY_SIZE(lanes); i++) {
		uint64_t spare = UINT64_C(1) << lanes[i].bits;

		packed.bounds.add |= (spare - cube->ranges[lanes[i].field].low) << lanes[i].shift;
		packed.bounds.subtract_from |= (spare + cube->ranges[lanes[i].field].high)
					       << lanes[i].shift;
		packed.spare_bits |= spare << lanes[i].shift;
	}
	for (size_t side = 0, bytes = cube->family == FAMILY_IPV4 ? 4 : 16; side < 2; side++) {
		size_t address = side ? ADDRESS_DST_IP : ADDRESS_SRC_IP;

		memcpy((uint8_t *)packed.value + side * bytes, cube->value.bytes + address, bytes);
		memcpy((uint8_t *)packed.mask + side * bytes, cube->mask.bytes + address, bytes);
	}
	return packed;
}

static struct fast_match_table table_make(const struct choice *choice, struct packed_cube *cubes)
{
	struct fast_match_table table = { .rejects = choice->rejects, .cubes = cubes };

	for (size_t i = 0; i < choice->cover->count; i++)
		if (cube_applies(&choice->cover->cubes[i], choice->family))
			cubes[table.count++] = pack_cube(&choice->cover->cubes[i]);
	return table;
}

struct fast_match *fast_match_new(struct layout layout, const struct cover *accepted,
				  const struct cover *rejected)
{
	struct choice ipv4 = choose(accepted, rejected, FAMILY_IPV4);
	struct choice ipv6 = choose(accepted, rejected, FAMILY_IPV6);
	struct fast_match *fast_match = malloc(
		sizeof(*fast_match) + (ipv4.count + ipv6.count) * sizeof(struct packed_cube));

	if (!fast_match)
		return NULL;
	*fast_match = (struct fast_match){ .layout = layout };
#ifdef __x86_64__
	fast_match->avx2 = __builtin_cpu_supports("avx2");
#endif
	fast_match->ipv4 = table_make(&ipv4, fast_match->cubes);
	fast_match->ipv6 = table_make(&ipv6, fast_match->cubes + ipv4.count);
	return fast_match;
}

/*
 * Each gather function fills in a row, or returns false for an unusual packet. This one refuses
 * IPv4 options, so that the ports are at a fixed offset, and fragments, which the classifier must
 * hear of. One comparison of the first eight bytes checks both.
 */
static ALWAYS_INLINE bool gather_ipv4(struct columns *columns, size_t row,
				      const struct packet *packet, size_t offset, uint64_t key)
{
	const uint64_t length_and_fragment = htobe64(UINT64_C(0x0f00000000003fff));
	const uint8_t *ip = packet->data + offset;

	if (UNLIKELY(packet->caplen < offset + IPV4_BYTES + PORTS_BYTES ||
		     (load64(ip) & length_and_fragment) != htobe64(UINT64_C(5) << 56)))
		return false;
	columns->keys[row] = key | transport_lanes(ipv4_fields(ip).protocol, ip + IPV4_BYTES);
	columns->addresses[0][row] = load64(ipv4_fields(ip).addresses);
	return true;
}

static ALWAYS_INLINE bool gather_ipv6(struct columns *columns, size_t row,
				      const struct packet *packet, size_t offset, uint64_t key)
{
	const uint8_t *ip = packet->data + offset;

	if (UNLIKELY(packet->caplen < offset + IPV6_BYTES + PORTS_BYTES ||
		     leads_to_fragment_header(ipv6_fields(ip).protocol)))
		return false;
	/* Only IPv6 uses these columns, so a batch of IPv4 never pays for clearing them. */
	if (!columns->ipv6)
		memset(columns->addresses + 1, 0,
		       (ADDRESS_WORDS - 1) * sizeof(*columns->addresses));
	columns->ipv6 |= UINT64_C(1) << row;
	columns->keys[row] = key | transport_lanes(ipv6_fields(ip).protocol, ip + IPV6_BYTES);
	for (size_t word = 0; word < ADDRESS_WORDS; word++)
		columns->addresses[word][row] = load64(ipv6_fields(ip).addresses + 8 * word);
	return true;
}

/* Types and tags are read before the length is checked: at worst they come from the slack. */
static ALWAYS_INLINE bool gather(struct columns *columns, size_t row, const struct packet *packet,
				 struct layout layout)
{
	struct frame_cursor at = frame_start(&layout, packet->data);
	uint64_t key;

	if (LIKELY(at.type == ETH_P_IP))
		return gather_ipv4(columns, row, packet, at.offset, 0);
	if (at.type == ETH_P_IPV6)
		return gather_ipv6(columns, row, packet, at.offset, 0);
	key = (uint64_t)(tag_kind(at.type) & 3) << AT_KIND;
	for (unsigned tags = 1; tags < TAGS_DEEP && frame_at_tag(at); tags++) {
		uint64_t id = frame_pass_tag(&at, packet->data);

		key += UINT64_C(1) << AT_TAGS | (tags == 1 ? id << AT_ID : 0);
		if (at.type == ETH_P_IP)
			return gather_ipv4(columns, row, packet, at.offset, key);
		if (at.type == ETH_P_IPV6)
			return gather_ipv6(columns, row, packet, at.offset, key);
	}
	return false;
}

/* The compiler splits these where the processor's vectors are narrower. */
#define VECTOR __attribute__((vector_size(32), may_alias))
enum { VECTOR_ROWS = 4 };

/* Returns the rows used: the packets, made up to whole vectors. */
static ALWAYS_INLINE size_t gather_batch(struct columns *columns, const struct batch *batch,
					 struct layout layout)
{
	size_t row, count = batch->count;

	columns->ipv6 = columns->unusual = 0;
	for (row = 0; row < count; row++) {
		if (LIKELY(gather(columns, row, &batch->packets[row], layout)))
			continue;
		columns->unusual |= UINT64_C(1) << row;
		columns->keys[row] = columns->addresses[0][row] = 0;
	}
	for (; row % VECTOR_ROWS; row++)
		columns->keys[row] = columns->addresses[0][row] = 0;
	return row;
}

/*
 * A mask of the rows that the cube holds; the bits past `rows` mean nothing. It goes from the last
 * rows to the first, so that each step can shift its result in at the bottom. Element i of `misses`
 * collects rows i, i + 4, i + 8 and so on, and the four are interleaved at the end.
 */
static ALWAYS_INLINE uint64_t rows_in_cube(const struct packed_cube *packed,
					   const struct columns *columns, size_t rows, size_t words)
{
	uint64_t VECTOR misses = { 0 };

	for (size_t row = rows; row;) {
		uint64_t VECTOR key = *(const uint64_t VECTOR *)&columns->keys[row -= VECTOR_ROWS];
		uint64_t VECTOR miss = LANES_MISS(packed->bounds, key, packed->spare_bits);

		for (size_t word = 0; word < words; word++)
			miss |= (*(const uint64_t VECTOR *)&columns->addresses[word][row] &
				 packed->mask[word]) ^
				packed->value[word];
		/* SSE2 cannot compare 64-bit words, but x or -x is negative unless x is zero. */
		misses = misses << VECTOR_ROWS | (miss | -miss) >> 63;
	}
	return ~(misses[0] | misses[1] << 1 | misses[2] << 2 | misses[3] << 3);
}

/* Judges `packets`, which are of the table's family and have `words` of addresses. */
static ALWAYS_INLINE void table_judge(struct fast_verdicts *result,
				      const struct fast_match_table *table,
				      const struct columns *columns, size_t rows, size_t words,
				      uint64_t packets)
{
	uint64_t surely = 0, perhaps = 0;

	if (!packets)
		return;
	for (size_t i = 0; i < table->count; i++) {
		const struct packed_cube *packed = &table->cubes[i];
		uint64_t held = packed->tests_addresses ? rows_in_cube(packed, columns, rows, words)
							: rows_in_cube(packed, columns, rows, 0);

		perhaps |= held;
		surely |= packed->exact ? held : 0;
	}
	result->accepted |= packets & (table->rejects ? ~perhaps : surely);
	result->undecided |= packets & perhaps & ~surely;
}

/* Inlined into both callers below, so that the compiler makes it once for each instruction set. */
static ALWAYS_INLINE struct fast_verdicts run(const struct fast_match *fast_match,
					      const struct batch *batch)
{
	const struct layout ethernet = { .has_type = true,
					 .type_offset = MAC_PAIR_BYTES,
					 .header_bytes = ETH_HLEN };
	const struct layout layout = fast_match->layout;
	uint64_t all = batch_mask(batch->count);
	struct columns columns;
	struct fast_verdicts result;
	size_t rows;

	if (layout.has_macs) /* a copy of the loop with Ethernet's offsets built in */
		rows = gather_batch(&columns, batch, ethernet);
	else if (layout.has_type)
		rows = gather_batch(&columns, batch, layout);
	else
		return (struct fast_verdicts){ .undecided = all, .unusual = all };
	result = (struct fast_verdicts){ .undecided = columns.unusual, .unusual = columns.unusual };
	table_judge(&result, &fast_match->ipv4, &columns, rows, 1,
		    all & ~columns.ipv6 & ~columns.unusual);
	table_judge(&result, &fast_match->ipv6, &columns, rows, ADDRESS_WORDS, columns.ipv6);
	return result;
}

struct fast_verdicts fast_match_run_portable(const struct fast_match *fast_match,
					     const struct batch *batch)
{
	return run(fast_match, batch);
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static struct fast_verdicts
run_avx2(const struct fast_match *fast_match, const struct batch *batch)
{
	return run(fast_match, batch);
}
#endif

struct fast_verdicts fast_match_run(const struct fast_match *fast_match, const struct batch *batch)
{
#ifdef __x86_64__
	if (fast_match->avx2)
		return run_avx2(fast_match, batch);
#endif
	return fast_match_run_portable(fast_match, batch);
}
