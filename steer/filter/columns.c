/*
 * Each packet's fields are copied into a row of eight words, and eight such rows are transposed
 * into a stretch of eight columns. Only the test has code of its own for AVX2: the rest is written
 * for 16-byte vectors, which the compiler makes SSE2 or NEON.
 */
#include "steer/filter/columns.h"

#include "base/net/bpf_fields.h"
#include "steer/analysis/cube.h"

enum { WORDS = 8, TTL_OFFSET = 8 };

#define VECTOR uint16_t __attribute__((vector_size(2 * WORDS), may_alias))

#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (VECTOR){ __VA_ARGS__ })
#endif

/* Eight packets, a row for each. */
struct header_rows {
	VECTOR common[WORDS];
	VECTOR ipv6[IPV6_COLUMNS / WORDS][WORDS];
	VECTOR tags;
	uint64_t is_ipv6, is_unusual;
};

/*
 * This refuses IPv4 options, so that the ports are at a fixed offset, and fragments, which the
 * classifier must hear of. One comparison of the first eight bytes checks both.
 */
static ALWAYS_INLINE bool read_ipv4(struct header_rows *rows, size_t row,
				    const struct packet *packet, size_t offset)
{
	const uint64_t length_and_fragment = htobe64(UINT64_C(0x0f00000000003fff));
	const uint8_t *ip = packet->data + offset;

	if (UNLIKELY(packet->caplen < offset + IPV4_BYTES + PORTS_BYTES ||
		     (load64(ip) & length_and_fragment) != htobe64(UINT64_C(5) << 56)))
		return false;
	memcpy(&rows->common[row], ip + TTL_OFFSET, sizeof(VECTOR));
	return true;
}

static ALWAYS_INLINE bool read_ipv6(struct header_rows *rows, size_t row,
				    const struct packet *packet, size_t offset)
{
	const uint8_t *ip = packet->data + offset;
	struct ip_fields fields = ipv6_fields(ip);
	VECTOR common;

	if (UNLIKELY(packet->caplen < offset + IPV6_BYTES + PORTS_BYTES ||
		     leads_to_fragment_header(fields.protocol)))
		return false;
	memcpy(&common, ip + IPV6_BYTES + PORTS_BYTES - sizeof(common), sizeof(common));
	common[COLUMN_PROTOCOL] = htobe16(fields.protocol);
	rows->common[row] = common;
	memcpy(&rows->ipv6[0][row], fields.addresses, sizeof(VECTOR));
	memcpy(&rows->ipv6[1][row], fields.addresses + sizeof(VECTOR), sizeof(VECTOR));
	rows->is_ipv6 |= UINT64_C(1) << row;
	return true;
}

/* Types and tags are read before the length is checked: at worst they come from the slack. */
static ALWAYS_INLINE bool read_packet(struct header_rows *rows, size_t row,
				      const struct packet *packet, struct layout layout)
{
	struct frame_cursor at = frame_start(&layout, packet->data);
	unsigned tags = 0;

	if (LIKELY(at.type == ETH_P_IP))
		return read_ipv4(rows, row, packet, at.offset);
	for (unsigned count = 1; count < TAGS_DEEP && frame_at_tag(at); count++) {
		unsigned tag = (unsigned)tag_kind(at.type) << TAGS_AT_OUTER_KIND;

		tag |= frame_pass_tag(&at, packet->data);
		tags += 1 << TAGS_AT_COUNT | (count == 1 ? tag : 0);
	}
	rows->tags[row] = (uint16_t)tags;
	if (at.type == ETH_P_IP)
		return read_ipv4(rows, row, packet, at.offset);
	return at.type == ETH_P_IPV6 && read_ipv6(rows, row, packet, at.offset);
}

/* Interleaving the two halves, three times over, transposes eight rows. */
static ALWAYS_INLINE void transpose(VECTOR columns[WORDS], const VECTOR rows[WORDS])
{
	VECTOR last[WORDS];

#pragma GCC unroll 3
	for (size_t round = 0; round < 3; round++, rows = columns) {
#pragma GCC unroll 8
		for (size_t i = 0; i < WORDS; i++)
			last[i] = rows[i];
#pragma GCC unroll 4
		for (size_t i = 0; i < WORDS / 2; i++) {
			columns[2 * i] = SHUFFLE(last[i], last[i + 4], 0, 8, 1, 9, 2, 10, 3, 11);
			columns[2 * i + 1] =
				SHUFFLE(last[i], last[i + 4], 4, 12, 5, 13, 6, 14, 7, 15);
		}
	}
}

static ALWAYS_INLINE VECTOR in_host_order(VECTOR words)
{
	if (BYTE_ORDER == BIG_ENDIAN)
		return words;
	return words << 8 | words >> 8;
}

static ALWAYS_INLINE void store_columns(struct columns *columns, size_t first, size_t row,
					const VECTOR words[WORDS])
{
#pragma GCC unroll 8
	for (size_t i = 0; i < WORDS; i++)
		*(VECTOR *)&columns->of[first + i][row] = words[i];
}

static ALWAYS_INLINE void store_common(struct columns *columns, size_t row,
				       const VECTOR rows[WORDS], VECTOR tags)
{
	VECTOR words[WORDS];

	transpose(words, rows);
	words[COLUMN_TAGS] = tags;
	words[COLUMN_SRC_PORT] = in_host_order(words[COLUMN_SRC_PORT]);
	words[COLUMN_DST_PORT] = in_host_order(words[COLUMN_DST_PORT]);
	store_columns(columns, 0, row, words);
}

/* Up to eight packets of any kind, from `row` on. */
static ALWAYS_INLINE void gather_any(struct columns *columns, const struct batch *batch, size_t row,
				     struct layout layout)
{
	struct header_rows rows;
	VECTOR words[WORDS];

	rows.tags = (VECTOR){ 0 };
	rows.is_ipv6 = rows.is_unusual = 0;
	for (size_t i = 0; i < MIN(batch->count - row, WORDS); i++)
		if (UNLIKELY(!read_packet(&rows, i, &batch->packets[row + i], layout)))
			rows.is_unusual |= UINT64_C(1) << i;
	store_common(columns, row, rows.common, rows.tags);
	for (size_t i = 0; rows.is_ipv6 && i < ARRAY_SIZE(rows.ipv6); i++) {
		transpose(words, rows.ipv6[i]);
		store_columns(columns, COLUMN_IPV6 + i * WORDS, row, words);
	}
	columns->ipv6 |= rows.is_ipv6 << row;
	columns->unusual |= rows.is_unusual << row;
}

/*
 * The same with no branch, if all eight are untagged IPv4 on Ethernet. The sixteen bytes before the
 * TTL hold all that read_ipv4() checks.
 */
static ALWAYS_INLINE bool gather_usual(struct columns *columns, const struct packet *packets,
				       size_t row)
{
	const VECTOR checked = { 0, 0, 0, 0xffff, 0x0f00, 0, 0, 0x3fff };
	const VECTOR expected = { 0, 0, 0, ETH_P_IP, 0x0500, 0, 0, 0 };
	VECTOR rows[WORDS], odd = { 0 };
	uint32_t shortest = UINT32_MAX;
	uint64_t halves[2];

#pragma GCC unroll 8
	for (size_t i = 0; i < WORDS; i++) {
		const uint8_t *ttl = packets[i].data + ETH_HLEN + TTL_OFFSET;
		VECTOR before;

		memcpy(&before, ttl - sizeof(before), sizeof(before));
		memcpy(&rows[i], ttl, sizeof(*rows));
		odd |= before ^ in_host_order(expected);
		shortest = MIN(shortest, packets[i].caplen);
	}
	odd &= in_host_order(checked);
	memcpy(halves, &odd, sizeof(halves));
	if (halves[0] | halves[1] || shortest < ETH_HLEN + IPV4_BYTES + PORTS_BYTES)
		return false;
	store_common(columns, row, rows, (VECTOR){ 0 });
	return true;
}

static ALWAYS_INLINE void gather_ethernet(struct columns *columns, const struct batch *batch)
{
	const struct layout ethernet = { .has_type = true,
					 .type_offset = MAC_PAIR_BYTES,
					 .header_bytes = ETH_HLEN };
	size_t row = 0;

	while (row + WORDS <= batch->count && gather_usual(columns, batch->packets + row, row))
		row += WORDS;
	/* After one packet of another kind, more are likely. */
	for (; row < batch->count; row += WORDS)
		gather_any(columns, batch, row, ethernet);
}

#ifdef __x86_64__
/* The vectors are as narrow, but the instructions take three operands and unaligned memory. */
TARGET_AVX2 static void gather_ethernet_avx2(struct columns *columns, const struct batch *batch)
{
	gather_ethernet(columns, batch);
}
#endif

void columns_gather(enum isa isa, struct columns *columns, const struct batch *batch,
		    const struct layout *layout)
{
	columns->ipv6 = columns->unusual = 0;
	if (!layout->has_type)
		columns->unusual = batch_mask(batch->count);
	else if (!layout->has_macs)
		for (size_t row = 0; row < batch->count; row += WORDS)
			gather_any(columns, batch, row, *layout);
#ifdef __x86_64__
	else if (isa >= ISA_AVX2)
		gather_ethernet_avx2(columns, batch);
#endif
	else
		gather_ethernet(columns, batch);
	(void)isa;
	columns->ipv4 = batch_mask(batch->count) & ~columns->ipv6 & ~columns->unusual;
	columns->gathered = true;
}

static ALWAYS_INLINE uint64_t test_rows(const uint16_t *column, struct column_test test)
{
	const VECTOR bits = { 1, 2, 4, 8, 16, 32, 64, 128 };
	uint64_t rows = 0;

#pragma GCC unroll 4
	for (size_t row = 0; row < BATCH_MAX; row += 2 * WORDS) {
		const VECTOR *words = (const VECTOR *)&column[row];
		VECTOR held =
			((VECTOR)((words[0] & test.mask) - test.low <= test.span) & bits) |
			((VECTOR)((words[1] & test.mask) - test.low <= test.span) & bits << 8);
		uint64_t halves[2];

		/* The multiplication adds up four words, which have no bit in common. */
		memcpy(halves, &held, sizeof(halves));
		rows |= (halves[0] | halves[1]) * UINT64_C(0x0001000100010001) >> 48 << row;
	}
	return rows;
}

#ifdef __x86_64__
TARGET_AVX2 static ALWAYS_INLINE uint64_t test_rows_avx2(const uint16_t *column,
							 struct column_test test)
{
	const __m256i *words = (const __m256i *)column;
	__m256i held[4];

#pragma GCC unroll 4
	for (size_t i = 0; i < ARRAY_SIZE(held); i++) {
		__m256i past = _mm256_sub_epi16(words[i] & _mm256_set1_epi16((short)test.mask),
						_mm256_set1_epi16((short)test.low));

		held[i] = _mm256_cmpeq_epi16(
			_mm256_min_epu16(past, _mm256_set1_epi16((short)test.span)), past);
	}
	/* Packing interleaves the halves of its two inputs, and the permutation undoes that. */
#pragma GCC unroll 2
	for (size_t i = 0; i < 2; i++)
		held[i] = _mm256_permute4x64_epi64(_mm256_packs_epi16(held[2 * i], held[2 * i + 1]),
						   _MM_SHUFFLE(3, 1, 2, 0));
	return (uint32_t)_mm256_movemask_epi8(held[0]) |
	       (uint64_t)(uint32_t)_mm256_movemask_epi8(held[1]) << 32;
}

TARGET_AVX2 static uint64_t select_avx2(const struct columns *columns,
					const struct column_test *tests, size_t count,
					uint64_t rows)
{
	for (size_t i = 0; i < count && rows; i++)
		rows &= test_rows_avx2(columns->of[tests[i].column], tests[i]);
	return rows;
}
#endif

uint64_t columns_select(enum isa isa, const struct columns *columns,
			const struct column_test *tests, size_t count, uint64_t rows)
{
#ifdef __x86_64__
	if (isa >= ISA_AVX2)
		return select_avx2(columns, tests, count, rows);
#endif
	(void)isa;
	for (size_t i = 0; i < count && rows; i++)
		rows &= test_rows(columns->of[tests[i].column], tests[i]);
	return rows;
}
