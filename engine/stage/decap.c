/*
 * Most batches are stripped where they lie, and forwarded whole. A fragment is copied into the
 * worker's delay queue, and waits there for the rest of its datagram (reassembly.h). The packet
 * that they make takes the place and the time of the last to arrive.
 *
 * A fragment that waits in vain is passed on as it is, and must still be in time order. Live, the
 * worker holds its watermark back, so the writers sort it in. A replay's writer does not sort, so
 * there the packets behind a waiting fragment wait in the delay queue too.
 */
#include "engine/stage/decap.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/clock.h"
#include "base/memory.h"
#include "engine/stage/reassembly.h"
#include "engine/stage/strip.h"

/* Writers wait for a watermark for only half a second. */
#define LIVE_TIMEOUT_NS (100 * NS_PER_MS)
#define REPLAY_TIMEOUT_NS (5 * NS_PER_S)
#define QUEUE_BYTES (16 * MIB)
/* Holds a packet with the most options. */
#define JOINED_BYTES (512 * KIB)

/* One worker's. Pages are taken as they are touched, so most are never taken without fragments. */
struct decap_worker {
	struct stripped stripped[BATCH_MAX]; /* of the batch that came in */
	struct delay_queue queue;
	bool keeps_order;

	/* Packets on their way out, once a batch cannot be forwarded whole. */
	struct batch out;
	struct stripped out_stripped[BATCH_MAX];
	size_t joined_bytes;
	_Alignas(CACHE_LINE) uint8_t joined[JOINED_BYTES + PACKET_SLACK];

	struct reassembly reassembly;
	_Alignas(CACHE_LINE) uint8_t queue_memory[QUEUE_BYTES];
};

struct decap {
	struct stage stage;
	struct stage_config config;
	struct decap_worker *workers[];
};

/* A packet, and what has been taken off it. */
struct inner {
	struct packet packet;
	struct stripped stripped;
	uint32_t linktype;
};

static void forward(struct passage *passage, struct batch *batch)
{
	unsigned stripped = 0;

	if (passage->result != ROUTE_MORE)
		return;
	for (unsigned i = 0; i < batch->count; i++)
		stripped += batch->stripped[i].depth > 0;
	passage_forward(passage, batch);
	counter_add(&passage->counts[COUNT_DECAPSULATED], stripped - passage->stripped_past_limit);
}

static void flush(struct decap_worker *worker, struct passage *passage)
{
	worker->out.stripped = worker->out_stripped;
	forward(passage, &worker->out);
	worker->out.count = 0;
}

/* The packets of a batch must be of links that are alike. */
static void put_out(struct decap_worker *worker, struct passage *passage,
		    const struct packet *packet, const struct stripped *stripped, uint32_t linktype)
{
	struct batch *out = &worker->out;

	if (out->count == BATCH_MAX || (out->count && out->packets[0].link != packet->link))
		flush(worker, passage);
	out->linktype = linktype;
	worker->out_stripped[out->count] = *stripped;
	out->packets[out->count++] = *packet;
}

/* Passes on what is at the front of the delay queue and waits for nothing, or is overdue by now. */
static void drain(struct decap_worker *worker, struct passage *passage, uint64_t now_ns)
{
	bool lent = false;

	for (struct held *held; (held = delay_queue_first(&worker->queue));) {
		if (held->state == HELD_WAITING) {
			if (now_ns != TIME_NEVER && now_ns - MIN(now_ns, held->packet.time_ns) <=
							    worker->reassembly.timeout_ns)
				break;
			reassembly_give_up(held->piece.datagram, passage, COUNT_UNASSEMBLED);
		}
		if (held->state == HELD_READY)
			put_out(worker, passage, &held->packet, &held->stripped, held->linktype);
		lent |= held->state == HELD_READY;
		delay_queue_pop(&worker->queue);
	}
	if (lent) /* the next push may overwrite them */
		flush(worker, passage);
}

static struct held *hold(struct decap_worker *worker, struct passage *passage,
			 const struct inner *inner)
{
	struct held *held;

	while (!(held = delay_queue_push(&worker->queue, &inner->packet, &inner->stripped,
					 inner->linktype))) {
		held = delay_queue_first(&worker->queue);
		if (held->state == HELD_WAITING)
			reassembly_give_up(held->piece.datagram, passage, COUNT_REASSEMBLY_FULL);
		drain(worker, passage, 0);
	}
	return held;
}

static void count_end(struct passage *passage, enum strip_end end, unsigned packets)
{
	if (end == STRIP_MALFORMED)
		passage_count(passage, COUNT_TUNNEL_MALFORMED, packets);
	else if (end == STRIP_TOO_DEEP)
		passage_count(passage, COUNT_TUNNEL_TOO_DEEP, packets);
	else if (end == STRIP_UNFIT)
		passage_count(passage, COUNT_TUNNEL_UNFIT, packets);
}

static uint8_t *room_to_join(struct decap_worker *worker, struct passage *passage,
			     const struct partial_datagram *datagram)
{
	size_t most = REASSEMBLED_MAX + 4 * (size_t)datagram->pieces->packet.option_words;

	if (worker->joined_bytes + most > JOINED_BYTES) {
		flush(worker, passage);
		worker->joined_bytes = 0;
	}
	return worker->joined + worker->joined_bytes;
}

/*
 * Holds a fragment. If it is the last of a sound tunnel's, returns true, with the packet inside
 * that tunnel in its place.
 */
static bool reassemble(struct decap_worker *worker, struct passage *passage, struct inner *inner,
		       enum strip_end *end)
{
	struct partial_datagram *datagram =
		reassembly_add(&worker->reassembly, passage, hold(worker, passage, inner));
	uint64_t time_ns = inner->packet.time_ns;
	struct packet *packet = &inner->packet;

	if (!datagram)
		return false;
	if (!reassembly_join(datagram, room_to_join(worker, passage, datagram), packet)) {
		reassembly_give_up(datagram, passage, COUNT_UNASSEMBLED);
		return false;
	}
	worker->joined_bytes +=
		ROUND_UP(packet->caplen + 4 * (size_t)packet->option_words, (size_t)CACHE_LINE);
	packet->time_ns = time_ns;
	inner->stripped = datagram->pieces->stripped;
	inner->linktype = datagram->pieces->linktype;
	*end = strip(worker->reassembly.set, inner->linktype, packet, &inner->stripped);
	if (inner->stripped.depth == datagram->pieces->stripped.depth) {
		count_end(passage, *end, reassembly_end(datagram, HELD_READY));
		return false;
	}
	passage_remove(passage, COUNT_REASSEMBLED, reassembly_end(datagram, HELD_SPENT) - 1);
	return true;
}

static void take(struct decap_worker *worker, struct passage *passage, struct inner inner,
		 enum strip_end end)
{
	bool goes_on = true;

	while (goes_on && end == STRIP_FRAGMENT)
		goes_on = reassemble(worker, passage, &inner, &end);
	drain(worker, passage, worker->keeps_order ? inner.packet.time_ns : 0);
	if (!goes_on)
		return;
	count_end(passage, end, 1);
	if (worker->keeps_order && delay_queue_first(&worker->queue)) {
		hold(worker, passage, &inner);
		drain(worker, passage, 0);
	} else {
		put_out(worker, passage, &inner.packet, &inner.stripped, inner.linktype);
	}
}

static void decap_run(struct stage *stage, struct passage *passage, struct batch *batch)
{
	struct decap *decap = CONTAINER_OF(stage, struct decap, stage);
	struct decap_worker *worker = decap->workers[passage->worker];
	/* A live batch is from one interface. */
	const struct tunnel_set *set =
		&decap->config.decap[decap->config.replay ? 0 : batch->packets[0].link];
	uint8_t ends[BATCH_MAX];

	if (!set->kinds) {
		passage_forward(passage, batch);
		return;
	}
	batch->stripped = worker->stripped;
	if (!strip_batch(set, batch, ends) &&
	    !(worker->keeps_order && delay_queue_first(&worker->queue))) {
		forward(passage, batch);
		return;
	}
	worker->reassembly.set = set;
	for (unsigned i = 0; i < batch->count; i++)
		take(worker, passage,
		     (struct inner){ batch->packets[i], batch->stripped[i], batch->linktype },
		     ends[i]);
	flush(worker, passage);
	worker->joined_bytes = 0;
}

static uint64_t decap_tick(struct stage *stage, struct passage *passage, uint64_t watermark_ns)
{
	struct decap_worker *worker =
		CONTAINER_OF(stage, struct decap, stage)->workers[passage->worker];
	const struct held *first;

	drain(worker, passage, watermark_ns);
	first = delay_queue_first(&worker->queue);
	return first ? first->packet.time_ns : TIME_NEVER;
}

static void decap_free(struct stage *stage)
{
	struct decap *decap = CONTAINER_OF(stage, struct decap, stage);

	for (unsigned i = 0; i < decap->config.workers; i++)
		memory_unmap(decap->workers[i], sizeof(struct decap_worker));
	free(decap);
}

static struct decap_worker *worker_new(const struct stage_config *config)
{
	struct decap_worker *worker = memory_map(sizeof(*worker), config->numa_node);

	if (!worker)
		return NULL;
	worker->queue =
		(struct delay_queue){ .memory = worker->queue_memory, .bytes = QUEUE_BYTES };
	worker->keeps_order = config->replay;
	worker->reassembly.recorders = config->recorders;
	worker->reassembly.timeout_ns = config->replay ? REPLAY_TIMEOUT_NS : LIVE_TIMEOUT_NS;
	if (getrandom(&worker->reassembly.seed, sizeof(uint64_t), 0) > 0)
		return worker;
	memory_unmap(worker, sizeof(*worker));
	return NULL;
}

static int decap_open(struct stage **stage, const struct stage_config *config,
		      struct stage *earlier, struct error *err)
{
	static const struct stage_config none;
	struct decap *decap = earlier ? CONTAINER_OF(earlier, struct decap, stage) : NULL;

	if (!memcmp(config->decap, (decap ? &decap->config : &none)->decap,
		    sizeof(config->decap))) {
		*stage = earlier;
		return 0;
	}
	if (!memcmp(config->decap, none.decap, sizeof(config->decap)))
		return 0;
	decap = calloc(1, sizeof(*decap) + config->workers * sizeof(struct decap_worker *));
	if (!decap)
		return fail(err, errno, NULL, "cannot allocate memory for decap");
	decap->config = *config;
	for (unsigned i = 0; i < config->workers; i++) {
		if ((decap->workers[i] = worker_new(config)))
			continue;
		fail(err, errno, NULL, "cannot allocate memory for decap");
		decap_free(&decap->stage);
		return -1;
	}
	*stage = &decap->stage;
	return 0;
}

const struct stage_kind stage_decap = { decap_open, decap_free, decap_run, decap_tick };
