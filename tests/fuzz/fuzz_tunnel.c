/*
 * The decap stage accounts for every frame. Frames come out in time order, each either as it went
 * in or stripped. A frame that needs no reassembly gives what tunnels_walk() finds inside it.
 *
 * Pieces: the link type; then frames, each after its gap in time and the number of bytes that were
 * not captured.
 */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/net/tunnel.h"
#include "engine/stage/stages.h"
#include "tests/fuzz/support/fuzz.h"

/* Each frame has a time of its own, by which it is known when it comes out. */
struct judge {
	struct router router;
	struct packet sent[BATCH_MAX];
	unsigned count, next;
};

static void check_stripped(const struct packet *sent, const struct packet *got, uint32_t linktype,
			   unsigned depth)
{
	struct tunnels tunnels;
	const struct slice *rest = &tunnels.headers.rest;

	tunnels_walk(&tunnels, &tunnel_set_all, linktype, sent);
	for (unsigned i = 0; i < tunnels.depth; i++)
		if (tunnels.levels[i].is_partial)
			return;
	if (tunnels.headers.is_fragment || tunnels.end == TUNNEL_TOO_DEEP)
		return;
	require(depth == tunnels.depth && got->caplen >= rest->captured);
	require(got->wirelen - got->caplen == tunnels.packet.wirelen - tunnels.packet.caplen);
	/* The link header may differ, so compare from the end. */
	require(!memcmp(got->data + got->caplen -
				(tunnels.packet.data + tunnels.packet.caplen - rest->data),
			rest->data, rest->captured));
}

static enum route_result check_batch(struct router *router, unsigned worker, struct batch *batch,
				     uint64_t *matched, struct error *err)
{
	struct judge *judge = CONTAINER_OF(router, struct judge, router);

	(void)worker, (void)err;
	for (unsigned i = 0; i < batch->count; i++) {
		const struct packet *got = &batch->packets[i], *sent;

		do {
			require(judge->next < judge->count);
			sent = &judge->sent[judge->next++];
		} while (sent->time_ns != got->time_ns);
		require(got->caplen <= got->wirelen);
		/* Ethernet can hold whatever is inside. */
		if (batch->stripped[i].depth || batch->linktype == LINK_ETHERNET)
			check_stripped(sent, got, batch->linktype, batch->stripped[i].depth);
		if (!batch->stripped[i].depth)
			require(got->caplen == sent->caplen && got->wirelen == sent->wirelen &&
				!memcmp(got->data, sent->data, got->caplen));
	}
	*matched = batch_mask(batch->count);
	return ROUTE_MORE;
}

void fuzz_one(struct bytes input)
{
	static const uint32_t linktypes[] = { LINK_ETHERNET, LINK_RAW,	LINK_SLL,  LINK_SLL2,
					      LINK_NULL,     LINK_IPV4, LINK_IPOIB };
	static struct judge judge = { .router.route = check_batch };
	static uint64_t now_ns;
	struct counter matched = { 0 }, unmatched = { 0 }, counts[STAGE_COUNTS] = { 0 };
	struct passage passage = { 0,	       &judge.router, &matched,
				   &unmatched, counts,	      .result = ROUTE_MORE };
	struct bytes head = take_piece(&input);
	struct batch batch = { .linktype = TAKE_PICK(&head, linktypes) };
	uint8_t *copies[BATCH_MAX];
	struct error err;

	/* Its memory is large, so one stage serves all inputs, which are too far apart to meet. */
	require(judge.router.stages ||
		!stages_open(&judge.router.stages,
			     &(struct stage_config){ .workers = 1,
						     .numa_node = -1,
						     .replay = true,
						     .decap = { tunnel_set_all } },
			     NULL, &err));
	now_ns += 10 * NS_PER_S;
	for (judge.count = judge.next = 0; input.count && judge.count < BATCH_MAX; judge.count++) {
		struct bytes frame = take_piece(&input);
		struct packet *sent = &judge.sent[judge.count];

		now_ns += 1 + take_number(&frame, 1) * 30 * NS_PER_MS;
		*sent = (struct packet){ .time_ns = now_ns,
					 .wirelen = (uint32_t)take_number(&frame, 1) };
		sent->data = frame.data;
		sent->caplen = (uint32_t)MIN(frame.count, SNAPLEN_MAX);
		sent->wirelen += sent->caplen;
		/* With no slack but the padding of pcapng, so that ASan sees a stray read. */
		require((copies[judge.count] = calloc(1, sent->caplen + 3)));
		batch.packets[batch.count] = *sent;
		batch.packets[batch.count++].data =
			memcpy(copies[judge.count], sent->data, sent->caplen);
	}
	stages_run(&passage, &batch);
	stages_flush(&passage, NULL);
	require(counter_read(&matched) + counter_read(&unmatched) == judge.count);
	require(counter_read(&unmatched) == counter_read(&counts[COUNT_REASSEMBLED]));
	while (judge.count)
		free(copies[--judge.count]);
}
