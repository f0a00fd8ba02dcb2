/*
 * Turns the many small reads of a search into few requests, made ahead of time and side by side. It
 * keeps what it has learnt of each object, and the bytes that were used last. Any thread may call.
 */
#ifndef RCAP_FLEET_S3_CACHE_H
#define RCAP_FLEET_S3_CACHE_H

#include "fleet/s3/pieces.h"

struct object_cache;

struct object_cache *cache_new(s3_getter *get, size_t bytes_max);
void cache_free(struct object_cache *cache);

/* It lasts as long as the cache, and costs no request. NULL if memory is short. */
struct cached_object *cache_object(struct object_cache *cache, const char *url);
/* Differs from that of every other object. */
uint64_t cache_object_number(const struct cached_object *object);

/* Neither waits, and neither changes an object that has been opened. */
void cache_prefetch(struct object_cache *cache, struct cached_object *object);
void cache_note_missing(struct object_cache *cache, struct cached_object *object);

/* The first time, it fetches the object's first bytes, and its facts with them. -1 with errno. */
int cache_open(struct object_cache *cache, struct cached_object *object, struct s3_object *facts);
/* As read_at() and expect() of input_ops, once it has been opened. */
ssize_t cache_read(struct object_cache *cache, struct cached_object *object, void *to, size_t bytes,
		   uint64_t offset);
void cache_expect(struct object_cache *cache, struct cached_object *object,
		  const struct byte_range *ranges, size_t count, enum expectation manner);
/* False if nothing has failed. */
bool cache_explain(struct object_cache *cache, const struct cached_object *object,
		   struct error *err);

#endif
