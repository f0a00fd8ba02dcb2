#include "capture/mlx5/steering/arbiter.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "capture/mlx5/steering/twins.h"

/* How far apart the stamps of two copies may be if the adapter made both. */
enum { RING_DOUBT_NS = 1000000 };

/* One set of rules, and the change that led to it. */
struct epoch {
	struct epoch *_Atomic next;
	_Atomic uint64_t cut_ns, end_ns; /* TIME_NEVER until they are known */
	/* Workers may read these once either time is known. */
	struct rule_set *rules;
	struct twins *twins;
};

/* The tables whose rules keep this way from owning a frame. */
static unsigned rivals_of(enum way way)
{
	if (way == WAY_SOCKET)
		return TABLES_COPY;
	return way == WAY_COMMON_RING ? TABLES_TRAP | 1U << COPY_GROUP : TABLES_TRAP;
}

/* Whether this copy is the one to keep. It may have been delivered by a rule of another set. */
static bool owns(const struct rule_set *rules, enum way way, const struct packet *packet,
		 const struct match *frame)
{
	unsigned matched = rule_set_match(rules, TABLES_COPY | TABLES_TRAP, frame);

	if (packet->trapped)
		return matched & TABLES_TRAP || !matched;
	if (matched & rivals_of(way))
		return false;
	return way == WAY_SOCKET ||
	       matched & 1U << (way == WAY_COMMON_RING ? COPY_COMMON : COPY_GROUP);
}

static bool keeps_during_change(const struct epoch *old, const struct epoch *next, enum way way,
				const struct packet *packet)
{
	struct match frame = match_of_frame(packet);
	uint64_t cut_ns = atomic_load(&next->cut_ns);
	/* The socket brings fragments and the like, in which the adapter finds no ports. */
	uint64_t doubt_ns = frame.mask.dst_port ? RING_DOUBT_NS : ARBITER_DOUBT_NS;
	bool before = owns(old->rules, way, packet, &frame), after;

	if (cut_ns == TIME_NEVER || packet->time_ns + doubt_ns < cut_ns)
		return before;
	after = owns(next->rules, way, packet, &frame);
	if (before == after || packet->time_ns > cut_ns + doubt_ns)
		return after;
	return twins_settle(next->twins, packet, after, packet->time_ns < cut_ns ? before : after);
}

/* The epoch whose rules, perhaps with the next one's, were in the adapter at this time. */
static struct epoch *epoch_at(struct epoch *epoch, uint64_t time_ns)
{
	struct epoch *next;

	while ((next = atomic_load(&epoch->next)) && time_ns >= atomic_load(&next->end_ns))
		epoch = next;
	return epoch;
}

static bool keeps(struct epoch *epoch, enum way way, const struct packet *packet)
{
	const struct epoch *next;
	struct match frame;

	if (packet->direction == DIRECTION_OUT)
		return true;
	epoch = epoch_at(epoch, packet->time_ns);
	next = atomic_load(&epoch->next);
	if (UNLIKELY(next))
		return keeps_during_change(epoch, next, way, packet);
	if (packet->trapped)
		return true;
	frame = match_of_frame(packet);
	return !rule_set_match(epoch->rules, rivals_of(way), &frame);
}

static enum receive_result arbiter_receive(struct queue *queue, struct batch *batch,
					   struct error *err)
{
	struct arbiter_queue *self = CONTAINER_OF(queue, struct arbiter_queue, relay.queue);
	struct queue *inner = self->relay.inner;
	enum receive_result result = inner->ops->receive(inner, batch, err);
	struct epoch *epoch = atomic_load_explicit(&self->epoch, memory_order_relaxed);
	/* Read after the frames, so that it shows every rule that can have steered them. */
	bool changing = atomic_load(&epoch->next);

	if (result == RECEIVE_MORE && (changing || epoch->rules->tables & rivals_of(self->way))) {
		unsigned kept = 0;

		for (unsigned i = 0; i < batch->count; i++)
			if (keeps(epoch, self->way, &batch->packets[i]))
				batch->packets[kept++] = batch->packets[i];
		batch->count = kept;
	}
	if (UNLIKELY(changing) && result != RECEIVE_FAILED && batch->horizon_ns > ARBITER_DOUBT_NS)
		atomic_store(&self->epoch, epoch_at(epoch, batch->horizon_ns - ARBITER_DOUBT_NS));
	return result;
}

struct queue *arbiter_wrap(struct arbiter *arbiter, struct queue *inner, enum way way)
{
	static const struct queue_ops ops = { arbiter_receive, relay_release, relay_arm };
	struct arbiter_queue *self = &arbiter->queues[arbiter->queue_count++];

	self->relay = (struct relay){ { .ops = &ops, .nap_ns = inner->nap_ns }, inner };
	self->way = way;
	atomic_init(&self->epoch, arbiter->current);
	return &self->relay.queue;
}

static struct epoch *epoch_new(struct rule_set *rules, struct error *err)
{
	struct epoch *epoch = calloc(1, sizeof(*epoch));

	if (!epoch || !(epoch->twins = twins_new())) {
		fail(err, errno, NULL, "cannot allocate a change of flow rules");
		rule_set_free(rules);
		free(epoch);
		return NULL;
	}
	epoch->rules = rules;
	atomic_init(&epoch->cut_ns, TIME_NEVER);
	atomic_init(&epoch->end_ns, TIME_NEVER);
	return epoch;
}

static void free_oldest(struct arbiter *arbiter)
{
	struct epoch *epoch = arbiter->oldest, *next = atomic_load(&epoch->next);

	/* A change that was given up has passed the old rules on. */
	if (!next || next->rules != epoch->rules)
		rule_set_free(epoch->rules);
	twins_free(epoch->twins);
	free(epoch);
	arbiter->oldest = next;
}

int arbiter_init(struct arbiter *arbiter, struct error *err)
{
	struct rule_set *none = rule_set_new(NULL, 0, err);

	arbiter->oldest = arbiter->current = none ? epoch_new(none, err) : NULL;
	return arbiter->current ? 0 : -1;
}

void arbiter_destroy(struct arbiter *arbiter)
{
	while (arbiter->oldest)
		free_oldest(arbiter);
}

const struct rule_set *arbiter_rules(const struct arbiter *arbiter)
{
	return arbiter->current->rules;
}

int arbiter_begin(struct arbiter *arbiter, struct rule_set *rules, struct error *err)
{
	struct epoch *next = epoch_new(rules, err);

	if (!next)
		return -1;
	atomic_store(&arbiter->current->next, next);
	return 0;
}

void arbiter_cut(struct arbiter *arbiter, uint64_t cut_ns)
{
	atomic_store(&atomic_load(&arbiter->current->next)->cut_ns, cut_ns);
}

void arbiter_end(struct arbiter *arbiter, uint64_t end_ns)
{
	struct epoch *next = atomic_load(&arbiter->current->next);

	if (atomic_load(&next->cut_ns) == TIME_NEVER) {
		rule_set_free(next->rules);
		next->rules = arbiter->current->rules;
	}
	atomic_store(&next->end_ns, end_ns);
	arbiter->current = next;
}

void arbiter_collect(struct arbiter *arbiter)
{
	while (arbiter->oldest != arbiter->current) {
		for (unsigned i = 0; i < arbiter->queue_count; i++)
			if (atomic_load(&arbiter->queues[i].epoch) == arbiter->oldest)
				return;
		free_oldest(arbiter);
	}
}
