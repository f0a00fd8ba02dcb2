#include "engine/stage/dedup.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/random.h>

#include "base/hash.h"
#include "base/macros.h"
#include "engine/stage/seen.h"

/* What outlasts a reload, which may change the window. */
struct history {
	struct fingerprint_key key;
	struct seen_table *seen;
	unsigned stages; /* two during a reload */
};

struct dedup {
	struct stage stage;
	uint64_t window_ns;
	const struct link_table *recorders;
	struct history *history;
};

/* More workers bring more packets in the same time. */
static size_t table_bytes(unsigned workers)
{
	return (workers <= 4 ? 64 : workers <= 8 ? 128 : 256) * MIB;
}

static struct history *history_new(const struct stage_config *config)
{
	struct history *history = calloc(1, sizeof(*history));

	if (history && getrandom(&history->key, sizeof(history->key), 0) == sizeof(history->key) &&
	    (history->seen = seen_new(table_bytes(config->workers), config->numa_node)))
		return history;
	free(history);
	return NULL;
}

static void dedup_free(struct stage *stage)
{
	struct dedup *dedup = CONTAINER_OF(stage, struct dedup, stage);

	if (!--dedup->history->stages) {
		seen_free(dedup->history->seen);
		free(dedup->history);
	}
	free(dedup);
}

static int dedup_open(struct stage **stage, const struct stage_config *config,
		      struct stage *earlier, struct error *err)
{
	struct history *history =
		earlier ? CONTAINER_OF(earlier, struct dedup, stage)->history : NULL;
	struct dedup *dedup;

	if (!config->dedup_ns)
		return 0;
	dedup = calloc(1, sizeof(*dedup));
	if (!dedup || !(dedup->history = history ?: history_new(config))) {
		fail(err, errno, NULL, "cannot set up %zu MiB for dedup",
		     (size_t)(table_bytes(config->workers) / MIB));
		free(dedup);
		return -1;
	}
	dedup->history->stages++;
	dedup->window_ns = config->dedup_ns;
	dedup->recorders = config->recorders;
	*stage = &dedup->stage;
	return 0;
}

static void keep_recorders_apart(const struct dedup *dedup, const struct batch *batch,
				 struct fingerprint *prints, uint64_t mask)
{
	for (; mask; mask &= mask - 1) {
		unsigned i = (unsigned)__builtin_ctzll(mask);
		uint64_t salt = hash_mix(1, recorder_of(dedup->recorders, &batch->packets[i]));

		prints[i].tag ^= salt;
		prints[i].place ^= salt;
	}
}

static void dedup_run(struct stage *stage, struct passage *passage, struct batch *batch)
{
	const struct dedup *dedup = CONTAINER_OF(stage, struct dedup, stage);
	struct fingerprint prints[BATCH_MAX];
	uint64_t mask = fingerprint_batch(&dedup->history->key, batch,
					  seen_lines(dedup->history->seen), prints);
	struct seen_verdicts verdicts;

	if (dedup->recorders)
		keep_recorders_apart(dedup, batch, prints, mask);
	verdicts = seen_add(dedup->history->seen, batch, prints, mask, dedup->window_ns);
	if (verdicts.no_room)
		passage_count(passage, COUNT_DEDUP_FULL, mask_count(verdicts.no_room));
	passage_forward_only(passage, batch, batch_mask(batch->count) & ~verdicts.copies,
			     COUNT_DUPLICATES);
}

const struct stage_kind stage_dedup = { .open = dedup_open, .free = dedup_free, .run = dedup_run };
