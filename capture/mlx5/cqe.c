/*
 * Two decoders that give the same result: a plain one, which is the one to read first, and one that
 * does four CQEs at a time with AVX2. The second leaves whatever is unusual to the first.
 */
#include "capture/mlx5/cqe.h"

#include <endian.h>

#include "base/macros.h"

unsigned cqes_decode_portable(struct wqe_cursor *restrict cursor, const struct mlx5_cqe64 *cqes,
			      unsigned count, struct packet *restrict packets)
{
	const struct mlx5_cqe64 *cqe = cqes;
	struct packet *packet = packets;
	uint32_t stride = cursor->stride, dropped = 0;

	for (; packet < packets + count; packet++, cqe++) {
		uint32_t word = be32toh(cqe->byte_cnt), length = COUNT_LENGTH(word);
		uint32_t drops_and_tag = be32toh(cqe->sop_drop_qpn);
		/* With its flag, a filler's count is more than any WQE has. */
		uint32_t strides =
			(word & (COUNT_FILLER | COUNT_STRIDES_MASK)) >> COUNT_STRIDES_SHIFT;

		/*
		 * Nothing that the card says is used as an address. The frame must end within the
		 * WQE, have a length above 0 that fits its strides, and start at the stride and in
		 * the WQE that we expect (Linux mlx5/device.h:mpwrq_get_cqe_stride_index).
		 */
		if (UNLIKELY(stride + strides > cursor->strides ||
			     length - 1 >= strides << cursor->log_stride_bytes ||
			     be16toh(cqe->wqe_counter) != stride ||
			     (be16toh(cqe->wqe_id) ^ cursor->id) & cursor->id_bits))
			break;
		*packet = (struct packet){
			.data = cursor->buffer + (stride << cursor->log_stride_bytes),
			.time_ns = be64toh(cqe->timestamp),
			.caplen = length,
			.wirelen = length,
			.link = cursor->link,
			.direction = cursor->direction,
			.trapped = (drops_and_tag & FLOW_TAG_MASK) == FLOW_TAG_TRAPPED,
		};
		/*
		 * The filter reads the frame's headers next, and they are not yet in this core's
		 * cache.
		 */
		__builtin_prefetch(packet->data);
		__builtin_prefetch(cqe + cursor->prefetch_cqes);
		stride += strides;
		dropped += drops_and_tag >> DROP_COUNT_SHIFT;
	}
	cursor->dropped += dropped;
	cursor->stride = stride;
	return (unsigned)(packet - packets);
}

#ifdef __x86_64__
#include <immintrin.h>

/*
 * A column is a vector with the same field of four CQEs, each widened to 64 bits. The checks are
 * made on columns, and four of them are then transposed into four struct packets.
 */
#define AVX2 __attribute__((target("avx2")))
#define COLUMN long long __attribute__((vector_size(32)))
#define CQE_AT(field) offsetof(struct mlx5_cqe64, field)

enum { COLUMN_ROWS = 4, NO_BYTE = 0x80, BITS_TO_DIRECTION = 16, BITS_TO_TRAPPED = 24 };

_Static_assert(sizeof(struct packet) == 32 && offsetof(struct packet, time_ns) == 8 &&
		       offsetof(struct packet, caplen) == 16 &&
		       offsetof(struct packet, link) == 24 &&
		       offsetof(struct packet, direction) == 26 &&
		       offsetof(struct packet, trapped) == 27,
	       "store_packets() writes a packet as four words");

/* The word that holds each CQE's byte `at`. */
static AVX2 ALWAYS_INLINE COLUMN load_column(const struct mlx5_cqe64 *cqes, size_t at)
{
	__m128i parts[COLUMN_ROWS];
	COLUMN even, odd;

#pragma GCC unroll 4
	for (size_t row = 0; row < COLUMN_ROWS; row++)
		parts[row] = _mm_loadu_si128((const __m128i *)&cqes[row] + at / 16);
	even = _mm256_inserti128_si256(_mm256_castsi128_si256(parts[0]), parts[2], 1);
	odd = _mm256_inserti128_si256(_mm256_castsi128_si256(parts[1]), parts[3], 1);
	return at % 16 < 8 ? _mm256_unpacklo_epi64(even, odd) : _mm256_unpackhi_epi64(even, odd);
}

/* Each byte of `picks` names the byte of that word to put there, or is NO_BYTE for a zero. */
static AVX2 ALWAYS_INLINE COLUMN load_picked(const struct mlx5_cqe64 *cqes, size_t at,
					     uint64_t picks)
{
	uint64_t next = picks + UINT64_C(0x0808080808080808);

	return _mm256_shuffle_epi8(
		load_column(cqes, at),
		(COLUMN){ (long long)picks, (long long)next, (long long)picks, (long long)next });
}

/* The big-endian field of `bytes` bytes at `at` in each CQE. */
static AVX2 ALWAYS_INLINE COLUMN load_field(const struct mlx5_cqe64 *cqes, size_t at, size_t bytes)
{
	uint64_t picks = UINT64_C(0x0101010101010101) * NO_BYTE;

#pragma GCC unroll 8
	for (size_t i = 0; i < bytes; i++)
		picks = picks << 8 | (at % 8 + i);
	return load_picked(cqes, at, picks);
}

/* The drop count in the high half and the flow tag in the low one, for the price of one field. */
static AVX2 ALWAYS_INLINE COLUMN load_drops_and_tags(const struct mlx5_cqe64 *cqes)
{
	_Static_assert(CQE_AT(sop_drop_qpn) % 8 == 0, "the picks count from the start of a word");
	return load_picked(cqes, CQE_AT(sop_drop_qpn), UINT64_C(0x8080800080010203));
}

/* Transposes four columns, so that each row becomes one packet. */
static AVX2 ALWAYS_INLINE void store_packets(struct packet *packets, COLUMN data, COLUMN ticks,
					     COLUMN lengths, COLUMN rest)
{
	COLUMN even_front = _mm256_unpacklo_epi64(data, ticks);
	COLUMN odd_front = _mm256_unpackhi_epi64(data, ticks);
	COLUMN even_back = _mm256_unpacklo_epi64(lengths, rest);
	COLUMN odd_back = _mm256_unpackhi_epi64(lengths, rest);
	__m256i *to = (__m256i *)packets;

	_mm256_storeu_si256(to, _mm256_permute2x128_si256(even_front, even_back, 0x20));
	_mm256_storeu_si256(to + 1, _mm256_permute2x128_si256(odd_front, odd_back, 0x20));
	_mm256_storeu_si256(to + 2, _mm256_permute2x128_si256(even_front, even_back, 0x31));
	_mm256_storeu_si256(to + 3, _mm256_permute2x128_si256(odd_front, odd_back, 0x31));
}

/* Takes only whole fours in which every CQE is sound. */
static AVX2 unsigned decode_fours(struct wqe_cursor *cursor, const struct mlx5_cqe64 *cqes,
				  unsigned count, struct packet *packets)
{
	const struct wqe_cursor wqe = *cursor;
	const COLUMN shift = _mm256_set1_epi64x(wqe.log_stride_bytes);
	COLUMN earlier_ends = _mm256_set1_epi64x(wqe.stride), sums = { 0 };
	unsigned done = 0;

	for (; done + COLUMN_ROWS <= count; done += COLUMN_ROWS, cqes += COLUMN_ROWS) {
		COLUMN lengths = load_field(cqes, CQE_AT(byte_cnt) + 2, 2);
		COLUMN strides = load_field(cqes, CQE_AT(byte_cnt), 2) &
				 (COUNT_FILLER | COUNT_STRIDES_MASK) >> COUNT_STRIDES_SHIFT;
		COLUMN starts = load_field(cqes, CQE_AT(wqe_counter), 2);
		COLUMN ids = load_field(cqes, CQE_AT(wqe_id), 2);
		COLUMN drops_and_tags = load_drops_and_tags(cqes);
		COLUMN trapped =
			_mm256_cmpeq_epi32(drops_and_tags, _mm256_set1_epi64x(FLOW_TAG_TRAPPED));
		/* Rotated by one row, so that each end lies beside the start that must equal it. */
		COLUMN ends = _mm256_permute4x64_epi64(starts + strides, _MM_SHUFFLE(2, 1, 0, 3));
		/*
		 * The plain decoder's checks. The first start is compared with the previous four's
		 * end.
		 */
		COLUMN faults = (ends > wqe.strides) | (lengths == 0) |
				(lengths > _mm256_sllv_epi64(strides, shift)) |
				(starts ^ _mm256_blend_epi32(ends, earlier_ends, 3)) |
				((ids ^ wqe.id) & wqe.id_bits);

		if (UNLIKELY(!_mm256_testz_si256(faults, faults)))
			break;
		store_packets(packets + done,
			      _mm256_sllv_epi64(starts, shift) + (long long)wqe.buffer,
			      load_field(cqes, CQE_AT(timestamp), 8), lengths | lengths << 32,
			      (trapped & 1 << BITS_TO_TRAPPED) |
				      (wqe.link | wqe.direction << BITS_TO_DIRECTION));
#pragma GCC unroll 4
		for (unsigned row = 0; row < COLUMN_ROWS; row++) {
			__builtin_prefetch(packets[done + row].data);
			__builtin_prefetch(cqes + row + wqe.prefetch_cqes);
		}
		earlier_ends = ends;
		sums = _mm256_add_epi32(sums, drops_and_tags);
	}
	if (UNLIKELY(!_mm256_testz_si256(sums, _mm256_set1_epi64x(-(1LL << 32)))))
		cursor->dropped += (uint32_t)((sums[0] >> 32) + (sums[1] >> 32) + (sums[2] >> 32) +
					      (sums[3] >> 32));
	cursor->stride = (uint32_t)earlier_ends[0];
	return done;
}
#endif

unsigned cqes_decode(struct wqe_cursor *cursor, const struct mlx5_cqe64 *cqes, unsigned count,
		     struct packet *packets)
{
	unsigned done = 0;

#ifdef __x86_64__
	if (__builtin_cpu_supports("avx2"))
		done = decode_fours(cursor, cqes, count, packets);
#endif
	return done + cqes_decode_portable(cursor, cqes + done, count - done, packets + done);
}
