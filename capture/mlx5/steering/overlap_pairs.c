#include "capture/mlx5/steering/overlap_pairs.h"

#include "base/hash.h"

/* A copy is its frame's hash, with these flags as its low bits. */
enum { BY_NEW_WAY = 1, KEPT = 2, FLAGS = BY_NEW_WAY | KEPT };

void overlap_pairs_init(struct overlap_pairs *pairs)
{
	for (size_t i = 0; i < PAIR_BUCKETS; i++) {
		pthread_mutex_init(&pairs->buckets[i].lock, NULL);
		pairs->buckets[i].count = 0;
	}
}

void overlap_pairs_destroy(struct overlap_pairs *pairs)
{
	for (size_t i = 0; i < PAIR_BUCKETS; i++)
		pthread_mutex_destroy(&pairs->buckets[i].lock);
}

static bool bucket_settle(struct pair_bucket *bucket, uint64_t copy)
{
	for (size_t i = 0; i < bucket->count; i++) {
		uint64_t other = bucket->copies[i];

		/* The other copy has the same hash, and came by the opposite way. */
		if (((other ^ copy) & ~(uint64_t)KEPT) != BY_NEW_WAY)
			continue;
		memmove(bucket->copies + i, bucket->copies + i + 1,
			(--bucket->count - i) * sizeof(other));
		return !(other & KEPT);
	}
	if (bucket->count < PAIR_BUCKET_COPIES)
		bucket->copies[bucket->count++] = copy;
	return copy & KEPT;
}

bool overlap_pairs_settle(struct overlap_pairs *pairs, const struct packet *packet, bool by_new_way,
			  bool proposed)
{
	uint64_t hash = hash_bytes(0, packet->data, packet->caplen);
	uint64_t copy =
		(hash & ~(uint64_t)FLAGS) | (by_new_way ? BY_NEW_WAY : 0) | (proposed ? KEPT : 0);
	struct pair_bucket *bucket = &pairs->buckets[(hash >> 32) % PAIR_BUCKETS];
	bool keep;

	pthread_mutex_lock(&bucket->lock);
	keep = bucket_settle(bucket, copy);
	pthread_mutex_unlock(&bucket->lock);
	return keep;
}
