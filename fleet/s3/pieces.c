#include "fleet/s3/pieces.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"

static struct piece_list *queue_of(struct piece_pool *pool, const struct object_piece *piece)
{
	return *piece->object->facts.etag ? &pool->queued : &pool->openings;
}

size_t piece_place(const struct cached_object *object, uint64_t offset)
{
	size_t low = 0, high = object->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (object->pieces[middle]->end <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static void count_streamed(struct piece_pool *pool, const struct object_piece *piece, int sign)
{
	struct cached_object *object = piece->object;
	size_t step = (size_t)sign, bytes = step * (piece->end - piece->start);

	if (!piece->is_streamed)
		return;
	pool->streaming_objects -= object->streamed_count > 0;
	object->streamed_count += step;
	object->streamed_bytes += bytes;
	pool->streaming_objects += object->streamed_count > 0;
}

static void unlist(struct piece_pool *pool, struct object_piece *piece)
{
	struct piece_list *list =
		piece->state == PIECE_READY ? &pool->ready : queue_of(pool, piece);

	pool->waiting_count -= piece->state == PIECE_QUEUED;
	TAILQ_REMOVE(list, piece, link);
}

/* Of a piece that is on no list. */
static void forget(struct piece_pool *pool, struct object_piece *piece)
{
	struct cached_object *object = piece->object;
	size_t place = piece_place(object, piece->start);

	memmove(&object->pieces[place], &object->pieces[place + 1],
		(--object->count - place) * sizeof(struct object_piece *));
	count_streamed(pool, piece, -1);
	if (piece->state == PIECE_READY)
		pool->bytes -= piece->end - piece->start;
	free(piece->data);
	free(piece);
}

void piece_drop(struct piece_pool *pool, struct object_piece *piece)
{
	if (piece->state == PIECE_COMING) {
		count_streamed(pool, piece, -1);
		piece->is_streamed = false;
		return;
	}
	unlist(pool, piece);
	forget(pool, piece);
}

void piece_touch(struct piece_pool *pool, struct object_piece *piece)
{
	TAILQ_REMOVE(&pool->ready, piece, link);
	TAILQ_INSERT_TAIL(&pool->ready, piece, link);
}

struct object_piece *piece_add(struct piece_pool *pool, struct cached_object *object,
			       struct byte_range range, bool is_streamed)
{
	struct object_piece *piece = malloc(sizeof(*piece));
	size_t place = piece_place(object, range.start);

	if (!piece || !ARRAY_RESERVE(object->pieces, object->capacity, object->count + 1)) {
		free(piece);
		return NULL;
	}
	*piece = (struct object_piece){
		.object = object, .start = range.start, .end = range.end, .is_streamed = is_streamed
	};
	memmove(&object->pieces[place + 1], &object->pieces[place],
		(object->count++ - place) * sizeof(struct object_piece *));
	object->pieces[place] = piece;
	TAILQ_INSERT_TAIL(queue_of(pool, piece), piece, link);
	pool->waiting_count++;
	count_streamed(pool, piece, 1);
	return piece;
}

static void object_fail(struct cached_object *object, const struct error *err)
{
	if (object->code)
		return;
	object->code = err->code ?: EIO;
	object->remedy = err->remedy;
	object->failure = strdup(err->what);
}

static void make_room(struct piece_pool *pool, size_t bytes)
{
	while (pool->bytes + bytes > pool->bytes_max && !TAILQ_EMPTY(&pool->ready))
		piece_drop(pool, TAILQ_FIRST(&pool->ready));
}

static void fetch(struct piece_pool *pool, struct object_piece *piece)
{
	struct cached_object *object = piece->object;
	struct s3_object facts = object->facts;
	size_t bytes = piece->end - piece->start;
	struct error err;
	ssize_t got = 0;

	unlist(pool, piece);
	piece->state = PIECE_COMING;
	if (!object->code) {
		make_room(pool, bytes);
		pool->bytes += bytes;
		pthread_mutex_unlock(&pool->lock);
		piece->data = malloc(bytes);
		got = piece->data ? pool->get(object->url, &facts, piece->data, bytes, piece->start,
					      &err)
				  : fail(&err, ENOMEM, NULL, "cannot read %s", object->url);
		pthread_mutex_lock(&pool->lock);
		pool->bytes -= bytes;
		if (got < 0)
			object_fail(object, &err);
		else
			object->facts = facts;
	}
	pthread_cond_broadcast(&object->changed);
	if (got <= 0) {
		forget(pool, piece);
		return;
	}
	if ((size_t)got < bytes) /* an object that is shorter than its opening */
		piece->data = realloc(piece->data, (size_t)got) ?: piece->data;
	piece->end = piece->start + (uint64_t)got;
	piece->state = PIECE_READY;
	pool->bytes += (size_t)got;
	TAILQ_INSERT_TAIL(&pool->ready, piece, link);
}

void piece_await(struct piece_pool *pool, struct object_piece *piece)
{
	if (piece->state == PIECE_QUEUED)
		fetch(pool, piece);
	else
		pthread_cond_wait(&piece->object->changed, &pool->lock);
}

static void *run_fetcher(void *context)
{
	struct piece_pool *pool = context;

	pthread_mutex_lock(&pool->lock);
	while (!pool->is_stopping) {
		struct object_piece *piece =
			TAILQ_FIRST(&pool->queued) ?: TAILQ_FIRST(&pool->openings);

		if (!piece) {
			pthread_cond_wait(&pool->has_work, &pool->lock);
			continue;
		}
		pool->idle_count--;
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a freed piece has left its queue */
		fetch(pool, piece);
		pool->idle_count++;
	}
	pthread_mutex_unlock(&pool->lock);
	return NULL;
}

/* Without it, readers fetch for themselves. Signals are left to the program's own threads. */
static bool add_fetcher(struct piece_pool *pool)
{
	sigset_t all, before;
	bool started;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	started = !pthread_create(&pool->fetchers[pool->fetcher_count], NULL, run_fetcher, pool);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	pool->fetcher_count += started;
	pool->idle_count += started;
	return started;
}

void pool_wake(struct piece_pool *pool)
{
	for (size_t i = 0; i < MIN(pool->waiting_count, pool->idle_count); i++)
		pthread_cond_signal(&pool->has_work);
	while (pool->idle_count < pool->waiting_count && pool->fetcher_count < FETCHERS_MAX &&
	       add_fetcher(pool))
		;
}

void pool_start(struct piece_pool *pool, s3_getter *get, size_t bytes_max)
{
	*pool = (struct piece_pool){ .lock = PTHREAD_MUTEX_INITIALIZER,
				     .has_work = PTHREAD_COND_INITIALIZER,
				     .get = get,
				     .bytes_max = bytes_max };
	TAILQ_INIT(&pool->queued);
	TAILQ_INIT(&pool->openings);
	TAILQ_INIT(&pool->ready);
}

void pool_stop(struct piece_pool *pool)
{
	pthread_mutex_lock(&pool->lock);
	pool->is_stopping = true;
	pthread_cond_broadcast(&pool->has_work);
	pthread_mutex_unlock(&pool->lock);
	for (unsigned i = 0; i < pool->fetcher_count; i++)
		pthread_join(pool->fetchers[i], NULL);
}
