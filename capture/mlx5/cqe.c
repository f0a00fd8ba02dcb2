/*
 * Two decoders that give the same result: a plain one, which is the one to read first, and one that
 * does eight CQEs at a time with AVX2. The second leaves whatever is unusual to the first.
 */
#include "capture/mlx5/cqe.h"

#include <endian.h>

#include "base/vector/prefetch.h"

static unsigned decode_plainly(struct wqe_cursor *restrict cursor, const struct mlx5_cqe64 *cqes,
			       unsigned count, struct packet *restrict packets)
{
	const struct mlx5_cqe64 *cqe = cqes;
	struct packet *packet = packets;

	for (; packet < packets + count; packet++, cqe++) {
		uint32_t word = be32toh(cqe->byte_cnt), length = COUNT_LENGTH(word);
		uint32_t drops_and_tag = be32toh(cqe->sop_drop_qpn), stride = cursor->stride;
		uint64_t span = be64toh(cqe->timestamp) - cursor->anchor;
		/* With its flag, a filler's count is more than any WQE has. */
		uint32_t strides =
			(word & (COUNT_FILLER | COUNT_STRIDES_MASK)) >> COUNT_STRIDES_SHIFT;

		/*
		 * Nothing that the card says is used as an address. The frame must end within the
		 * WQE, have a length above 0 that fits its strides, and start at the stride that
		 * we expect (Linux mlx5/device.h:mpwrq_get_cqe_stride_index).
		 */
		if (UNLIKELY((cqe->op_own & ALL_BUT_SOLICITED) != cursor->op_own ||
			     stride + strides > cursor->strides ||
			     length - 1 >= strides << cursor->log_stride_bytes ||
			     be16toh(cqe->wqe_counter) != stride || span < cursor->last_span ||
			     span >= cursor->line.span_limit))
			break;
		*packet = (struct packet){
			.data = cursor->buffer + (stride << cursor->log_stride_bytes),
			.time_ns = tick_line_apply(&cursor->line, span),
			.caplen = length,
			.wirelen = length,
			.link = cursor->link,
			.direction = cursor->direction,
			.trapped = (drops_and_tag & FLOW_TAG_MASK) == FLOW_TAG_TRAPPED,
		};
		if (cursor->has_backlog)
			prefetch_ahead_of(cqe);
		cursor->stride += strides;
		cursor->last_span = span;
		cursor->dropped += drops_and_tag >> DROP_COUNT_SHIFT;
		cursor->misnumbered += ((be16toh(cqe->wqe_id) ^ cursor->id) & cursor->id_bits) != 0;
	}
	return (unsigned)(packet - packets);
}

#ifdef __x86_64__
/*
 * A column is a vector with the same 32-bit word of eight CQEs. The checks are made on columns,
 * and the results are then transposed into eight struct packets.
 */
#define COLUMN uint32_t __attribute__((vector_size(32)))
#define CQE_AT(field) offsetof(struct mlx5_cqe64, field)
#define AVX2_INLINE static TARGET_AVX2 ALWAYS_INLINE

enum { ROWS = 8, BITS_TO_DIRECTION = 16, BITS_TO_TRAPPED = 24 };

_Static_assert(sizeof(struct packet) == 32 && offsetof(struct packet, time_ns) == 8 &&
		       offsetof(struct packet, caplen) == 16 &&
		       offsetof(struct packet, link) == 24 &&
		       offsetof(struct packet, direction) == 26 &&
		       offsetof(struct packet, trapped) == 27,
	       "store_packets() writes a packet as eight words");

/* Within each half of the vectors, four rows of four words become four columns, or the reverse. */
AVX2_INLINE void transpose(__m256i to[4], const __m256i from[4])
{
	__m256i low01 = _mm256_unpacklo_epi32(from[0], from[1]);
	__m256i low23 = _mm256_unpacklo_epi32(from[2], from[3]);
	__m256i high01 = _mm256_unpackhi_epi32(from[0], from[1]);
	__m256i high23 = _mm256_unpackhi_epi32(from[2], from[3]);

	to[0] = _mm256_unpacklo_epi64(low01, low23);
	to[1] = _mm256_unpackhi_epi64(low01, low23);
	to[2] = _mm256_unpacklo_epi64(high01, high23);
	to[3] = _mm256_unpackhi_epi64(high01, high23);
}

/* Each CQE's word at byte `at`, as it lies. The compiler shares the work between neighbours. */
AVX2_INLINE COLUMN load_column(const struct mlx5_cqe64 *cqes, size_t at)
{
	__m256i rows[4], columns[4];

#pragma GCC unroll 4
	for (size_t i = 0; i < 4; i++)
		rows[i] = _mm256_inserti128_si256(
			_mm256_castsi128_si256(_mm_load_si128((const __m128i *)&cqes[i] + at / 16)),
			_mm_load_si128((const __m128i *)&cqes[i + 4] + at / 16), 1);
	transpose(columns, rows);
	return (COLUMN)columns[at % 16 / 4];
}

/* The big-endian field of `bytes` bytes at `at`, in each CQE. */
AVX2_INLINE COLUMN load_field(const struct mlx5_cqe64 *cqes, size_t at, size_t bytes)
{
	const COLUMN word_starts = (COLUMN){ 0, 4, 8, 12, 0, 4, 8, 12 } * 0x01010101;
	uint32_t picks = 0x80808080; /* each names a byte of the word, or gives a zero */

#pragma GCC unroll 4
	for (size_t i = 0; i < bytes; i++)
		picks = picks << 8 | (uint32_t)(at % 4 + i);
	return (COLUMN)_mm256_shuffle_epi8((__m256i)load_column(cqes, at),
					   (__m256i)(word_starts + picks));
}

/* Moves each value to the next row, and the last to the first. */
AVX2_INLINE COLUMN rotate(COLUMN column)
{
	return (COLUMN)_mm256_permutevar8x32_epi32((__m256i)column,
						   _mm256_setr_epi32(7, 0, 1, 2, 3, 4, 5, 6));
}

/* From the rotated columns of these eight and of those before: each CQE's predecessor's value. */
AVX2_INLINE COLUMN predecessors(COLUMN these, COLUMN earlier)
{
	return (COLUMN)_mm256_blend_epi32((__m256i)these, (__m256i)earlier, 1);
}

/* Not 0 in the rows where `value` is above `limit`. */
AVX2_INLINE COLUMN excess(COLUMN value, COLUMN limit)
{
	return (COLUMN)_mm256_max_epu32((__m256i)value, (__m256i)limit) ^ limit;
}

/* As tick_line_apply(), less the line's start. The fraction's products need 64 bits. */
AVX2_INLINE COLUMN times_on_line(const struct tick_line *line, COLUMN spans)
{
	__m256i slope = _mm256_set1_epi64x((long long)line->slope);
	__m256i even = _mm256_mul_epu32((__m256i)spans, slope) + (long long)line->fraction;
	__m256i odd = _mm256_mul_epu32(_mm256_srli_epi64((__m256i)spans, 32), slope) +
		      (long long)line->fraction;

	return spans * (uint32_t)(line->slope >> TICK_FRACTION_BITS) +
	       (COLUMN)_mm256_blend_epi32(_mm256_srli_epi64(even, 32), odd, 0xaa);
}

/* Each packet is `base`, plus its row of the four columns. */
AVX2_INLINE void store_packets(struct packet *packets, __m256i base, COLUMN offsets, COLUMN times,
			       COLUMN lengths, COLUMN flags)
{
	const __m256i spread = _mm256_setr_epi32(0, 0, 1, 0, 2, 2, 3, 0);
	const __m256i used = _mm256_setr_epi32(-1, 0, -1, 0, -1, -1, -1, 0);
	__m256i rows[4];

	transpose(rows, (__m256i[]){ (__m256i)offsets, (__m256i)times, (__m256i)lengths,
				     (__m256i)flags });
#pragma GCC unroll 8
	for (size_t i = 0; i < ROWS; i++) {
		__m256i words = _mm256_add_epi32(spread, _mm256_set1_epi32(i < 4 ? 0 : 4));

		_mm256_storeu_si256(
			(__m256i *)&packets[i],
			base + (_mm256_permutevar8x32_epi32(rows[i % 4], words) & used));
	}
}

/* Takes only whole eights in which every CQE is sound, and has nothing to count. */
static TARGET_AVX2 unsigned decode_eights(struct wqe_cursor *restrict cursor,
					  const struct mlx5_cqe64 *cqes, unsigned count,
					  struct packet *restrict packets)
{
	const __m256i base = { (long long)cursor->buffer, (long long)cursor->line.time_ns, 0,
			       cursor->link | cursor->direction << BITS_TO_DIRECTION };
	const COLUMN zero = { 0 };
	/* A line that ends before the low half of the stamp wraps needs no 64-bit subtraction. */
	const COLUMN span_max =
		zero + (uint32_t)MIN(cursor->line.span_limit - 1, ~(uint32_t)cursor->anchor);
	COLUMN earlier_ends = zero + cursor->stride,
	       earlier_spans = zero + (uint32_t)cursor->last_span;
	unsigned done = 0;

	for (; done + ROWS <= count; done += ROWS, cqes += ROWS) {
		COLUMN lengths = load_field(cqes, CQE_AT(byte_cnt) + 2, 2);
		COLUMN strides = load_field(cqes, CQE_AT(byte_cnt), 2) &
				 (COUNT_FILLER | COUNT_STRIDES_MASK) >> COUNT_STRIDES_SHIFT;
		COLUMN starts = load_field(cqes, CQE_AT(wqe_counter), 2);
		COLUMN spans =
			load_field(cqes, CQE_AT(timestamp) + 4, 4) - (uint32_t)cursor->anchor;
		COLUMN drops_and_tags = load_field(cqes, CQE_AT(sop_drop_qpn), 4);
		COLUMN ends = rotate(starts + strides), next_spans = rotate(spans);
		/* The plain decoder's checks. */
		COLUMN faults =
			((load_field(cqes, CQE_AT(op_own), 1) & ALL_BUT_SOLICITED) ^
			 cursor->op_own) |
			excess(ends, zero + cursor->strides) |
			excess((lengths - 1) >> cursor->log_stride_bytes, strides - 1) |
			(COLUMN)(strides == 0) | (starts ^ predecessors(ends, earlier_ends)) |
			(load_column(cqes, CQE_AT(timestamp)) ^ htobe32(cursor->anchor >> 32)) |
			excess(spans, span_max) |
			excess(predecessors(next_spans, earlier_spans), spans) |
			((load_field(cqes, CQE_AT(wqe_id), 2) ^ cursor->id) & cursor->id_bits) |
			drops_and_tags >> DROP_COUNT_SHIFT;

		if (cursor->has_backlog) {
			prefetch_ahead_of_four(cqes);
			prefetch_ahead_of_four(cqes + 4);
		}
		if (UNLIKELY(!_mm256_testz_si256((__m256i)faults, (__m256i)faults)))
			break;
		store_packets(packets + done, base, starts << cursor->log_stride_bytes,
			      times_on_line(&cursor->line, spans), lengths,
			      (COLUMN)(drops_and_tags == FLOW_TAG_TRAPPED) & 1 << BITS_TO_TRAPPED);
		earlier_ends = ends;
		earlier_spans = next_spans;
	}
	cursor->stride = earlier_ends[0];
	cursor->last_span = earlier_spans[0];
	return done;
}
#endif

unsigned cqes_decode(enum isa isa, struct wqe_cursor *cursor, const struct mlx5_cqe64 *cqes,
		     unsigned count, struct packet *packets)
{
	unsigned done = 0;

#ifdef __x86_64__
	if (isa >= ISA_AVX2)
		done = decode_eights(cursor, cqes, count, packets);
#endif
	(void)isa;
	return done + decode_plainly(cursor, cqes + done, count - done, packets + done);
}
