/*
 * Appends to memory with non-temporal stores, which bypass the cache. An ordinary store first reads
 * the cache line that it writes to, and that is wasted on data that will not be read again soon.
 *
 * Only whole lines gain. So small pieces gather in a window, which stays in the cache, and go out a
 * line at a time. The last, partial line is kept back until more follows or the stream is closed.
 *
 * A stream is for one thread, which calls stream_resume(), then stream_room() or stream_append()
 * for each piece, then stream_suspend(); and at the very end stream_close().
 */
#ifndef RCAP_BASE_VECTOR_STREAMING_H
#define RCAP_BASE_VECTOR_STREAMING_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/bytes.h"
#include "base/vector/isa.h"
#include "base/vector/prefetch.h"

enum {
	STREAM_PIECE_MAX = 512, /* the room that stream_room() guarantees */
	STREAM_WINDOW_BYTES = 1024,
	STREAM_NEAR_PREFETCH_BYTES = 2048,
};

/* Within one page: a store that straddles two waits for all the streaming stores before it. */
struct stream_window {
	_Alignas(2 * STREAM_WINDOW_BYTES)
		uint8_t bytes[STREAM_WINDOW_BYTES + STREAM_PIECE_MAX + CACHE_LINE];
};

/* What a stream has kept back between two uses: the line that holds its end. */
struct stream_tail {
	_Alignas(CACHE_LINE) uint8_t line[CACHE_LINE];
};

/* Small enough to live in registers. */
struct streamer {
	uint8_t *window, *at;
	uint8_t *to;  /* where the window's first byte belongs */
	enum isa isa; /* it is fast only as a constant, in a function that is compiled for it */
	bool prefetches_far; /* see prefetch_ahead_of() */
};

#ifdef __x86_64__
TARGET_AVX2 static inline void stream_line_avx2(uint8_t *to, const uint8_t *from)
{
	__m256i a = _mm256_loadu_si256((const __m256i *)from),
		b = _mm256_loadu_si256((const __m256i *)from + 1);

	_mm256_stream_si256((__m256i *)to, a);
	_mm256_stream_si256((__m256i *)to + 1, b);
}

TARGET_AVX512 static inline void stream_line_avx512(uint8_t *to, const uint8_t *from)
{
	_mm512_stream_si512((__m512i *)to, _mm512_loadu_si512(from));
}
#endif

/* Stores one cache line. `to` must be aligned to it. */
static ALWAYS_INLINE void stream_line(uint8_t *to, const uint8_t *from)
{
#if defined(__x86_64__)
	__m128i a = _mm_loadu_si128((const __m128i *)from),
		b = _mm_loadu_si128((const __m128i *)from + 1);
	__m128i c = _mm_loadu_si128((const __m128i *)from + 2),
		d = _mm_loadu_si128((const __m128i *)from + 3);

	_mm_stream_si128((__m128i *)to, a);
	_mm_stream_si128((__m128i *)to + 1, b);
	_mm_stream_si128((__m128i *)to + 2, c);
	_mm_stream_si128((__m128i *)to + 3, d);
#elif defined(__aarch64__)
	__asm__ volatile("ldp q0, q1, [%1]\n\tldp q2, q3, [%1, 32]\n\t"
			 "stnp q0, q1, [%0]\n\tstnp q2, q3, [%0, 32]"
			 :
			 : "r"(to), "r"(from)
			 : "v0", "v1", "v2", "v3", "memory");
#else
	memcpy(to, from, CACHE_LINE);
#endif
}

static ALWAYS_INLINE void stream_next_line(struct streamer *stream, enum isa isa,
					   const uint8_t *from)
{
#ifdef __x86_64__
	if (isa == ISA_AVX512)
		stream_line_avx512(stream->to, from);
	else if (isa == ISA_AVX2)
		stream_line_avx2(stream->to, from);
	else
#endif
		stream_line(stream->to, from);
	stream->to += CACHE_LINE;
	(void)isa;
}

/*
 * Continues the stream that ends at `end`. A new stream may overwrite the bytes before `end` in the
 * same cache line.
 */
static ALWAYS_INLINE struct streamer stream_resume(struct stream_window *window,
						   const struct stream_tail *tail, uint8_t *end)
{
	size_t kept = (uintptr_t)end % CACHE_LINE;

	memcpy(window->bytes, tail->line, CACHE_LINE);
	return (struct streamer){ .window = window->bytes,
				  .at = window->bytes + kept,
				  .to = end - kept };
}

/* Stores the window's whole lines, and moves the partial one to its front. */
static ALWAYS_INLINE void stream_drain_window(struct streamer *stream)
{
	const uint8_t *line = stream->window;

	/* A 512-bit load of what narrower stores have just written would wait for them. */
	for (; line + CACHE_LINE <= stream->at; line += CACHE_LINE)
		stream_next_line(stream, MIN(stream->isa, ISA_AVX2), line);
	copy64(stream->window, line);
	stream->at = stream->window + (stream->at - line);
}

/* Where to write up to STREAM_PIECE_MAX bytes. The caller then moves `at` past those that count. */
static ALWAYS_INLINE uint8_t *stream_room(struct streamer *stream)
{
	if (UNLIKELY(stream->at > stream->window + STREAM_WINDOW_BYTES))
		stream_drain_window(stream);
	return stream->at;
}

static ALWAYS_INLINE void stream_prefetch(const struct streamer *stream, const uint8_t *line)
{
	if (stream->prefetches_far)
		prefetch_ahead_of(line);
	else
		__builtin_prefetch(line + STREAM_NEAR_PREFETCH_BYTES);
}

/*
 * Appends a piece of at least CACHE_LINE bytes, after which CACHE_LINE more must be readable. Only
 * its two ends go through the window.
 */
static ALWAYS_INLINE void stream_append(struct streamer *stream, const uint8_t *from, size_t bytes)
{
	size_t to_boundary = -(uintptr_t)stream_room(stream) % CACHE_LINE;
	const uint8_t *end = from + bytes;

	copy64(stream->at, from);
	stream->at += to_boundary;
	stream_drain_window(stream);
	stream_prefetch(stream, from + CACHE_LINE - 1);
	for (from += to_boundary; from + CACHE_LINE <= end; from += CACHE_LINE) {
		stream_prefetch(stream, from + CACHE_LINE);
		stream_next_line(stream, stream->isa, from);
	}
	stream_prefetch(stream, end - 1);
	copy64(stream->at, from);
	stream->at += end - from;
}

static ALWAYS_INLINE void stream_suspend(struct streamer *stream, struct stream_tail *tail)
{
	stream_drain_window(stream);
	memcpy(tail->line, stream->window, CACHE_LINE);
}

/* Stores what was kept back, up to the end of its line. Other threads may then read it all. */
static inline void stream_close(const struct stream_tail *tail, uint8_t *end)
{
	stream_line(end - (uintptr_t)end % CACHE_LINE, tail->line);
#ifdef __x86_64__
	_mm_sfence(); /* non-temporal stores are not ordered with later ones */
#endif
}

#endif
