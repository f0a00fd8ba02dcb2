/*
 * Bytes are wanted in three ways. Lookups, such as an index's pages, are all asked for at once and
 * kept. A stream, such as a capture's extents, is asked for a window ahead of its reader and
 * dropped behind it. A read that was not expected is fetched by its reader, in pieces that grow
 * with the offset, since it is then either a look at a file's head or a pass over all of it.
 */
#include "fleet/s3/cache.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "format/index/index.h"

/* The first holds all of a small index. Most captures are opened only to check theirs. */
#define OPENING_BYTES (16 * KIB)
#define CAPTURE_OPENING_BYTES (4 * KIB)
#define HEAD_BYTES (256 * KIB) /* holds the first block of a compressed file */
#define PIECE_BYTES_MAX (4 * MIB)
#define WINDOW_BYTES_MIN (128 * KIB)
#define WINDOW_BYTES_MAX (32 * MIB)
/* A gap of this size costs less to move than another request does. */
#define GAP_BYTES (8 * KIB)
/* With very many ranges, the requests are what takes the time. */
#define WIDE_GAP_BYTES (64 * KIB)
enum { MANY_RANGES = 2048 };

struct object_cache {
	struct piece_pool pool;
	void *objects; /* a tree, by URL */
	uint64_t object_count;
};

struct object_cache *cache_new(s3_getter *get, size_t bytes_max)
{
	struct object_cache *cache = calloc(1, sizeof(*cache));

	if (cache)
		pool_start(&cache->pool, get, bytes_max);
	return cache;
}

static void object_free(void *node)
{
	struct cached_object *object = node;

	if (!object)
		return;
	for (size_t i = 0; i < object->count; i++) {
		free(object->pieces[i]->data);
		free(object->pieces[i]);
	}
	free(object->pieces);
	free(object->stream);
	free(object->failure);
	free(object->url);
	free(object);
}

void cache_free(struct object_cache *cache)
{
	if (!cache)
		return;
	pool_stop(&cache->pool);
	tdestroy(cache->objects, object_free);
	free(cache);
}

static int compare_urls(const void *left, const void *right)
{
	return strcmp(((const struct cached_object *)left)->url,
		      ((const struct cached_object *)right)->url);
}

static struct cached_object *add_object(struct object_cache *cache, const char *url)
{
	struct cached_object *object = malloc(sizeof(*object));

	if (object)
		*object = (struct cached_object){ .url = strdup(url),
						  .number = ++cache->object_count,
						  .changed = PTHREAD_COND_INITIALIZER };
	if (object && object->url && tsearch(object, &cache->objects, compare_urls))
		return object;
	object_free(object);
	return NULL;
}

struct cached_object *cache_object(struct object_cache *cache, const char *url)
{
	struct cached_object wanted = { .url = (char *)url }, **found, *object;

	pthread_mutex_lock(&cache->pool.lock);
	found = tfind(&wanted, &cache->objects, compare_urls);
	object = found ? *found : add_object(cache, url);
	pthread_mutex_unlock(&cache->pool.lock);
	return object;
}

uint64_t cache_object_number(const struct cached_object *object)
{
	return object->number;
}

static bool is_unknown(const struct cached_object *object)
{
	return !*object->facts.etag && !object->code;
}

/* Until its size is known, an object has only this piece. */
static struct object_piece *opening_of(struct piece_pool *pool, struct cached_object *object)
{
	const char *name = basename(object->url);
	bool is_capture = strstr(name, ".pcap") && !strstr(name, INDEX_SUFFIX);
	struct byte_range range = { 0, is_capture ? CAPTURE_OPENING_BYTES : OPENING_BYTES };

	return object->count ? object->pieces[0] : piece_add(pool, object, range, false);
}

void cache_prefetch(struct object_cache *cache, struct cached_object *object)
{
	pthread_mutex_lock(&cache->pool.lock);
	if (is_unknown(object) && opening_of(&cache->pool, object))
		pool_wake(&cache->pool);
	pthread_mutex_unlock(&cache->pool.lock);
}

void cache_note_missing(struct object_cache *cache, struct cached_object *object)
{
	pthread_mutex_lock(&cache->pool.lock);
	if (is_unknown(object) && !object->count)
		object->code = ENOENT;
	pthread_mutex_unlock(&cache->pool.lock);
}

int cache_open(struct object_cache *cache, struct cached_object *object, struct s3_object *facts)
{
	struct piece_pool *pool = &cache->pool;
	struct object_piece *piece;
	int code;

	pthread_mutex_lock(&pool->lock);
	while (is_unknown(object) && (piece = opening_of(pool, object)))
		piece_await(pool, piece);
	*facts = object->facts;
	code = object->code ?: ENOMEM;
	pthread_mutex_unlock(&pool->lock);
	if (*facts->etag)
		return 0;
	errno = code;
	return -1;
}

/*
 * Asks for the start of the range, as far as the next piece, unless a piece has it already. Returns
 * the piece that has it, or NULL if memory is short.
 */
static struct object_piece *want(struct piece_pool *pool, struct cached_object *object,
				 struct byte_range range, bool is_streamed)
{
	size_t place = piece_place(object, range.start);
	struct object_piece *next = place < object->count ? object->pieces[place] : NULL;

	if (next && next->start <= range.start)
		return next;
	range.end = MIN(range.end, next ? next->start : object->facts.size_bytes);
	range.end = MIN(range.end, range.start + PIECE_BYTES_MAX);
	return piece_add(pool, object, range, is_streamed);
}

/* The first range of the stream that ends after `offset`, or NULL. */
static const struct byte_range *stream_at(const struct cached_object *object, uint64_t offset)
{
	size_t low = 0, high = object->stream_count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (object->stream[middle].end <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low < object->stream_count ? &object->stream[low] : NULL;
}

/*
 * What is read ahead must not be dropped before its turn. Streams share only an eighth of the
 * cache, because those that began while there were fewer still hold their larger shares.
 */
static size_t window_bytes(const struct piece_pool *pool)
{
	size_t share = pool->bytes_max / 8 / MAX(pool->streaming_objects, 1);

	return MIN(MAX(share, WINDOW_BYTES_MIN), WINDOW_BYTES_MAX);
}

/* Several fit in the window, so that one comes while another is read. */
static size_t stream_piece_bytes(const struct piece_pool *pool)
{
	return MIN(window_bytes(pool) / 2, PIECE_BYTES_MAX);
}

static void stream_on(struct piece_pool *pool, struct cached_object *object)
{
	const struct byte_range *range;
	size_t count_before = object->count;

	while (!object->code && object->streamed_count < FETCHERS_MAX &&
	       object->streamed_bytes < window_bytes(pool) &&
	       (range = stream_at(object, object->streamed_to))) {
		uint64_t start = MAX(range->start, object->streamed_to);
		uint64_t end = MIN(range->end, start + stream_piece_bytes(pool));
		struct object_piece *piece =
			want(pool, object, (struct byte_range){ start, end }, true);

		if (!piece)
			break;
		object->streamed_to = piece->end;
	}
	if (object->count > count_before)
		pool_wake(pool);
}

/* Drops the streamed pieces that end at or before `offset`. */
static void drop_streamed(struct piece_pool *pool, struct cached_object *object, uint64_t offset)
{
	for (size_t i = piece_place(object, offset); i-- && object->streamed_count;)
		if (object->pieces[i]->is_streamed)
			piece_drop(pool, object->pieces[i]);
}

/* Gives the piece that a read needs next. */
static struct object_piece *demand(struct piece_pool *pool, struct cached_object *object,
				   uint64_t offset, size_t bytes)
{
	const struct byte_range *range = stream_at(object, offset);
	uint64_t end = offset + bytes;

	if (range && range->start <= offset)
		end = MIN(range->end, offset + stream_piece_bytes(pool));
	else if (bytes <= INPUT_WHOLE_READ_MAX)
		return want(pool, object, (struct byte_range){ offset, end }, false);
	else
		end = offset + MIN(MAX(offset, OPENING_BYTES), stream_piece_bytes(pool));
	return want(pool, object, (struct byte_range){ offset, end },
		    object->stream_count || offset >= HEAD_BYTES);
}

/* Copies from one piece. Returns how many bytes, or -errno. */
static ssize_t read_piece(struct piece_pool *pool, struct cached_object *object, uint8_t *to,
			  size_t bytes, uint64_t offset)
{
	struct object_piece *piece;

	while ((piece = demand(pool, object, offset, bytes)) && piece->state != PIECE_READY) {
		if (object->code && piece->state == PIECE_QUEUED) {
			piece_drop(pool, piece);
			return -object->code;
		}
		piece_await(pool, piece);
	}
	if (!piece)
		return -ENOMEM;
	bytes = MIN(bytes, piece->end - offset);
	memcpy(to, piece->data + (offset - piece->start), bytes);
	piece_touch(pool, piece);
	if (piece->is_streamed) {
		object->streamed_to = MAX(object->streamed_to, piece->end);
		drop_streamed(pool, object, offset + bytes);
	}
	stream_on(pool, object);
	return (ssize_t)bytes;
}

ssize_t cache_read(struct object_cache *cache, struct cached_object *object, void *to, size_t bytes,
		   uint64_t offset)
{
	size_t done = 0, least = bytes <= INPUT_WHOLE_READ_MAX ? bytes : 1;
	ssize_t got = 0;

	pthread_mutex_lock(&cache->pool.lock);
	while (done < least && offset + done < object->facts.size_bytes &&
	       (got = read_piece(&cache->pool, object, (uint8_t *)to + done, bytes - done,
				 offset + done)) > 0)
		done += (size_t)got;
	pthread_mutex_unlock(&cache->pool.lock);
	if (got >= 0)
		return (ssize_t)done;
	errno = (int)-got;
	return -1;
}

static int compare_starts(const void *left, const void *right)
{
	return COMPARE(((const struct byte_range *)left)->start,
		       ((const struct byte_range *)right)->start);
}

/* Sorts the ranges, cuts them to the object, and joins those that are close. Returns how many. */
static size_t join_ranges(struct byte_range *ranges, size_t count, uint64_t size_bytes)
{
	uint64_t gap_bytes = count > MANY_RANGES ? WIDE_GAP_BYTES : GAP_BYTES;
	size_t joined = 0;

	qsort(ranges, count, sizeof(*ranges), compare_starts);
	for (size_t i = 0; i < count; i++) {
		struct byte_range range = { ranges[i].start, MIN(ranges[i].end, size_bytes) };

		if (range.start >= range.end)
			continue;
		if (joined && range.start <= ranges[joined - 1].end + gap_bytes)
			ranges[joined - 1].end = MAX(ranges[joined - 1].end, range.end);
		else
			ranges[joined++] = range;
	}
	return joined;
}

static void look_up(struct piece_pool *pool, struct cached_object *object, struct byte_range range)
{
	struct object_piece *piece;

	while (!object->code && range.start < range.end &&
	       (piece = want(pool, object, range, false)))
		range.start = piece->end;
}

void cache_expect(struct object_cache *cache, struct cached_object *object,
		  const struct byte_range *ranges, size_t count, enum expectation manner)
{
	struct byte_range *joined = count ? calloc(count, sizeof(*joined)) : NULL;
	struct piece_pool *pool = &cache->pool;

	pthread_mutex_lock(&pool->lock);
	count = joined ? join_ranges(memcpy(joined, ranges, count * sizeof(*joined)), count,
				     object->facts.size_bytes)
		       : 0;
	if (manner == EXPECT_STREAM) {
		drop_streamed(pool, object, UINT64_MAX);
		free(object->stream);
		object->stream = joined;
		object->stream_count = count;
		object->streamed_to = 0;
		stream_on(pool, object);
	} else {
		for (size_t i = 0; i < count; i++)
			look_up(pool, object, joined[i]);
		pool_wake(pool);
		free(joined);
	}
	pthread_mutex_unlock(&pool->lock);
}

bool cache_explain(struct object_cache *cache, const struct cached_object *object,
		   struct error *err)
{
	int code;

	pthread_mutex_lock(&cache->pool.lock);
	if ((code = object->code))
		fail(err, code, object->remedy, "%s", object->failure ?: object->url);
	pthread_mutex_unlock(&cache->pool.lock);
	return code;
}
