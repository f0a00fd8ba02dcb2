/*
 * The sets of rules form a list of epochs, oldest first. The control thread appends to it. Each
 * queue points at the oldest epoch that its frames can still belong to, and moves on as its
 * watermark passes the end of a change. An epoch that no queue points at any more is freed.
 */
#include "capture/mlx5/steering/overlap.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "capture/mlx5/steering/overlap_pairs.h"

/* How far apart the stamps of two copies may be if the adapter made both. */
enum { RING_DOUBT_NS = 1000000 };

/* One set of rules, and the change that led to it. */
struct epoch {
	struct epoch *_Atomic next;
	_Atomic uint64_t cut_ns, end_ns; /* TIME_NEVER until they are known */
	/* Workers may read these once either time is known. */
	struct rule_set *rules;
	struct overlap_pairs pairs;
};

/* The tables whose rules keep this way from owning a frame. */
static unsigned rivals_of(enum way way)
{
	if (way == WAY_SOCKET)
		return TABLES_COPY;
	return way == WAY_COMMON_RING ? TABLES_TRAP | 1U << COPY_GROUP : TABLES_TRAP;
}

/*
 * Whether this copy is the one to keep, by one set of rules. A rule of the other set may have
 * delivered it. A taken frame has no other copy, unless these rules would only copy it.
 */
static bool owns(const struct rule_set *rules, enum way way, const struct packet *packet,
		 const struct match_key *key)
{
	if (packet->trapped)
		return rule_set_match(rules, TABLES_TRAP, key, 1) ||
		       !rule_set_match(rules, TABLES_COPY, key, 1);
	if (rule_set_match(rules, rivals_of(way), key, 1))
		return false;
	return way == WAY_SOCKET ||
	       rule_set_match(rules, 1U << (way == WAY_COMMON_RING ? COPY_COMMON : COPY_GROUP), key,
			      1);
}

/* Only a frame near the cut on which the two sets disagree needs its other copy looked for. */
static bool keeps_during_change(const struct epoch *old, struct epoch *next, enum way way,
				const struct packet *packet, const struct match_key *key)
{
	uint64_t cut_ns = atomic_load(&next->cut_ns);
	/* The socket brings fragments and the like, in which the adapter finds no ports. */
	bool has_ports = key->kind == MATCH_IPV4_PORTS || key->kind == MATCH_IPV6_PORTS;
	uint64_t doubt_ns = has_ports ? RING_DOUBT_NS : OVERLAP_DOUBT_NS;
	bool before = owns(old->rules, way, packet, key), after;

	if (cut_ns == TIME_NEVER || packet->time_ns + doubt_ns < cut_ns)
		return before;
	after = owns(next->rules, way, packet, key);
	if (before == after || packet->time_ns > cut_ns + doubt_ns)
		return after;
	return overlap_pairs_settle(&next->pairs, packet, after,
				    packet->time_ns < cut_ns ? before : after);
}

/* The epoch whose rules, perhaps with the next one's, were in the adapter at this time. */
static struct epoch *epoch_at(struct epoch *epoch, uint64_t time_ns)
{
	struct epoch *next;

	while ((next = atomic_load(&epoch->next)) && time_ns >= atomic_load(&next->end_ns))
		epoch = next;
	return epoch;
}

/* The frames that another way owns, while the rules stay as they are. */
static uint64_t unowned(const struct rule_set *rules, enum way way, const struct batch *batch)
{
	struct match_key keys[BATCH_MAX];
	uint64_t copies = 0;

	for (unsigned i = batch->count; i--;)
		copies = copies << 1 | (!batch->packets[i].trapped &
					(batch->packets[i].direction != DIRECTION_OUT));
	match_keys_read(keys, batch, copies);
	return rule_set_match(rules, rivals_of(way), keys, copies);
}

static bool keeps(struct epoch *epoch, enum way way, const struct packet *packet,
		  const struct match_key *key)
{
	struct epoch *next;

	if (packet->direction == DIRECTION_OUT)
		return true;
	epoch = epoch_at(epoch, packet->time_ns);
	next = atomic_load(&epoch->next);
	if (next)
		return keeps_during_change(epoch, next, way, packet, key);
	return packet->trapped || !rule_set_match(epoch->rules, rivals_of(way), key, 1);
}

/* The same while they change, when each frame is judged by the rules of its own time. */
static uint64_t unowned_during_change(struct epoch *epoch, enum way way, const struct batch *batch)
{
	struct match_key keys[BATCH_MAX];
	uint64_t others = 0;

	match_keys_read(keys, batch, batch_mask(batch->count));
	for (unsigned i = 0; i < batch->count; i++)
		others |= (uint64_t)!keeps(epoch, way, &batch->packets[i], &keys[i]) << i;
	return others;
}

static void discard(struct batch *batch, uint64_t packets)
{
	unsigned kept;

	if (!packets)
		return;
	kept = (unsigned)__builtin_ctzll(packets);
	for (uint64_t rest = batch_mask(batch->count) & ~packets & ~batch_mask(kept); rest;
	     rest &= rest - 1)
		batch->packets[kept++] = batch->packets[__builtin_ctzll(rest)];
	batch->count = kept;
}

static enum receive_result overlap_receive(struct queue *queue, struct batch *batch,
					   struct error *err)
{
	struct overlap_queue *self = CONTAINER_OF(queue, struct overlap_queue, relay.queue);
	struct queue *inner = self->relay.inner;
	enum receive_result result = inner->ops->receive(inner, batch, err);
	struct epoch *epoch = atomic_load_explicit(&self->epoch, memory_order_relaxed);
	/* Read after the frames, so that it shows every rule that can have steered them. */
	bool changing = atomic_load(&epoch->next);

	/* Usually no rule competes with this way, and the batch passes without a look. */
	if (result == RECEIVE_MORE && UNLIKELY(changing))
		discard(batch, unowned_during_change(epoch, self->way, batch));
	else if (result == RECEIVE_MORE && epoch->rules->tables & rivals_of(self->way))
		discard(batch, unowned(epoch->rules, self->way, batch));
	if (UNLIKELY(changing) && result != RECEIVE_FAILED &&
	    batch->watermark_ns > OVERLAP_DOUBT_NS)
		atomic_store(&self->epoch, epoch_at(epoch, batch->watermark_ns - OVERLAP_DOUBT_NS));
	return result;
}

struct queue *overlap_wrap(struct overlap *overlap, struct queue *inner, enum way way)
{
	static const struct queue_ops ops = { overlap_receive, relay_release, relay_arm };
	struct overlap_queue *self = &overlap->queues[overlap->queue_count++];

	self->relay = (struct relay){ { .ops = &ops, .nap_ns = inner->nap_ns }, inner };
	self->way = way;
	atomic_init(&self->epoch, overlap->current);
	return &self->relay.queue;
}

static struct epoch *epoch_new(struct rule_set *rules, struct error *err)
{
	struct epoch *epoch = calloc(1, sizeof(*epoch));

	if (!epoch) {
		fail(err, errno, NULL, "cannot allocate a change of flow rules");
		rule_set_free(rules);
		return NULL;
	}
	epoch->rules = rules;
	overlap_pairs_init(&epoch->pairs);
	atomic_init(&epoch->cut_ns, TIME_NEVER);
	atomic_init(&epoch->end_ns, TIME_NEVER);
	return epoch;
}

static void free_oldest(struct overlap *overlap)
{
	struct epoch *epoch = overlap->oldest, *next = atomic_load(&epoch->next);

	/* A change that was given up has passed the old rules on. */
	if (!next || next->rules != epoch->rules)
		rule_set_free(epoch->rules);
	overlap_pairs_destroy(&epoch->pairs);
	free(epoch);
	overlap->oldest = next;
}

int overlap_init(struct overlap *overlap, struct error *err)
{
	struct rule_set *none = rule_set_new(NULL, 0, err);

	overlap->oldest = overlap->current = none ? epoch_new(none, err) : NULL;
	return overlap->current ? 0 : -1;
}

void overlap_destroy(struct overlap *overlap)
{
	while (overlap->oldest)
		free_oldest(overlap);
}

const struct rule_set *overlap_rules(const struct overlap *overlap)
{
	return overlap->current->rules;
}

int overlap_begin(struct overlap *overlap, struct rule_set *rules, struct error *err)
{
	struct epoch *next = epoch_new(rules, err);

	if (!next)
		return -1;
	atomic_store(&overlap->current->next, next);
	return 0;
}

void overlap_cut(struct overlap *overlap, uint64_t cut_ns)
{
	atomic_store(&atomic_load(&overlap->current->next)->cut_ns, cut_ns);
}

void overlap_end(struct overlap *overlap, uint64_t end_ns)
{
	struct epoch *next = atomic_load(&overlap->current->next);

	if (atomic_load(&next->cut_ns) == TIME_NEVER) {
		rule_set_free(next->rules);
		next->rules = overlap->current->rules;
	}
	atomic_store(&next->end_ns, end_ns);
	overlap->current = next;
}

void overlap_collect(struct overlap *overlap)
{
	while (overlap->oldest != overlap->current) {
		for (unsigned i = 0; i < overlap->queue_count; i++)
			if (atomic_load(&overlap->queues[i].epoch) == overlap->oldest)
				return;
		free_oldest(overlap);
	}
}
