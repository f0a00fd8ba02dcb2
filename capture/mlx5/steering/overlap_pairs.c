#include "capture/mlx5/steering/overlap_pairs.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/bytes.h"

enum { BUCKETS = 4096, BUCKET_COPIES = 15 };

/* A copy is its frame's hash, with these in place of the low bits. */
enum { BY_NEW_WAY = 1, KEPT = 2, FLAGS = BY_NEW_WAY | KEPT };

struct overlap_pairs_bucket {
	uint64_t count;
	uint64_t copies[BUCKET_COPIES]; /* oldest first, so that equal frames pair up in order */
};

struct overlap_pairs {
	pthread_mutex_t lock;
	struct overlap_pairs_bucket buckets[BUCKETS];
};

struct overlap_pairs *overlap_pairs_new(void)
{
	struct overlap_pairs *overlap_pairs = calloc(1, sizeof(*overlap_pairs));

	if (overlap_pairs)
		pthread_mutex_init(&overlap_pairs->lock, NULL);
	return overlap_pairs;
}

void overlap_pairs_free(struct overlap_pairs *overlap_pairs)
{
	if (overlap_pairs)
		pthread_mutex_destroy(&overlap_pairs->lock);
	free(overlap_pairs);
}

static uint64_t mix(uint64_t hash, uint64_t word)
{
	return (hash ^ hash >> 32 ^ word) * UINT64_C(0x9e3779b97f4a7c15);
}

static uint64_t hash_frame(const struct packet *packet)
{
	uint64_t hash = packet->caplen;
	size_t at = 0;

	for (; at + sizeof(hash) <= packet->caplen; at += sizeof(hash))
		hash = mix(hash, load64(packet->data + at));
	for (; at < packet->caplen; at++)
		hash = mix(hash, packet->data[at]);
	return mix(hash, 0);
}

static bool bucket_settle(struct overlap_pairs_bucket *bucket, uint64_t copy)
{
	for (size_t i = 0; i < bucket->count; i++) {
		uint64_t twin = bucket->copies[i];

		if (((twin ^ copy) & ~(uint64_t)KEPT) != BY_NEW_WAY)
			continue;
		memmove(bucket->copies + i, bucket->copies + i + 1,
			(--bucket->count - i) * sizeof(twin));
		return !(twin & KEPT);
	}
	if (bucket->count < BUCKET_COPIES)
		bucket->copies[bucket->count++] = copy;
	return copy & KEPT;
}

bool overlap_pairs_settle(struct overlap_pairs *overlap_pairs, const struct packet *packet,
			  bool by_new_way, bool proposed)
{
	uint64_t hash = hash_frame(packet);
	uint64_t copy =
		(hash & ~(uint64_t)FLAGS) | (by_new_way ? BY_NEW_WAY : 0) | (proposed ? KEPT : 0);
	bool keep;

	pthread_mutex_lock(&overlap_pairs->lock);
	keep = bucket_settle(&overlap_pairs->buckets[(hash >> 32) % BUCKETS], copy);
	pthread_mutex_unlock(&overlap_pairs->lock);
	return keep;
}
