/*
 * The pieces of objects that are in memory or on their way there, and the threads that fetch them.
 * cache.c decides which bytes are wanted. Unless it says otherwise, each call needs pool->lock.
 */
#ifndef RCAP_FLEET_S3_PIECES_H
#define RCAP_FLEET_S3_PIECES_H

#include <pthread.h>
#include <sys/queue.h>

#include "fleet/s3/s3.h"
#include "format/input_ops.h"

/* s3_get(), or a test's stand-in. */
typedef ssize_t s3_getter(const char *url, struct s3_object *object, void *to, size_t bytes,
			  uint64_t offset, struct error *err);

enum { FETCHERS_MAX = 32 };

enum piece_state { PIECE_QUEUED, PIECE_COMING, PIECE_READY };

struct object_piece {
	struct cached_object *object;
	uint64_t start, end;
	enum piece_state state;
	bool is_streamed; /* it will be read only once */
	uint8_t *data;
	TAILQ_ENTRY(object_piece) link; /* in a queue, or among the ready ones */
};

TAILQ_HEAD(piece_list, object_piece);

struct cached_object {
	char *url;
	uint64_t number;
	struct s3_object facts; /* it has an ETag once the first piece has come */
	int code;		/* of the first failure, after which nothing more is fetched */
	char *failure;		/* its text, or NULL */
	const char *remedy;
	pthread_cond_t changed; /* a piece has come, or will not */

	struct object_piece **pieces; /* in order, and not overlapping */
	size_t count, capacity;
	size_t streamed_count, streamed_bytes;

	/* What will be read, for cache.c. */
	struct byte_range *stream;
	size_t stream_count;
	uint64_t streamed_to; /* how far it has been asked for */
};

struct piece_pool {
	pthread_mutex_t lock;
	pthread_cond_t has_work;
	s3_getter *get;
	size_t bytes, bytes_max; /* of the pieces that are ready or coming */
	size_t streaming_objects;
	/* A reader will soon wait for what is queued. Openings are only for later. */
	struct piece_list queued, openings, ready;
	size_t waiting_count; /* in both queues */
	pthread_t fetchers[FETCHERS_MAX];
	unsigned fetcher_count, idle_count;
	bool is_stopping;
};

/* Neither needs the lock. The second waits for the requests that are under way. */
void pool_start(struct piece_pool *pool, s3_getter *get, size_t bytes_max);
void pool_stop(struct piece_pool *pool);
/* Lets the threads fetch what is queued. */
void pool_wake(struct piece_pool *pool);

/* The place of the first piece that ends after `offset`, or object->count. */
size_t piece_place(const struct cached_object *object, uint64_t offset);
/* Queues bytes that no piece holds. NULL if memory is short. */
struct object_piece *piece_add(struct piece_pool *pool, struct cached_object *object,
			       struct byte_range range, bool is_streamed);
/* Fetches it or waits a while for it. It lets go of the lock, so any piece may be gone after it. */
void piece_await(struct piece_pool *pool, struct object_piece *piece);
/* Makes a ready piece the last to be dropped for room. */
void piece_touch(struct piece_pool *pool, struct object_piece *piece);
/* One that is coming only leaves its stream, and is dropped later for room. */
void piece_drop(struct piece_pool *pool, struct object_piece *piece);

#endif
