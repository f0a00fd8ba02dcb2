/* At the end of the capture: makes connections of the halves, and ranks them by trouble. */
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/macros.h"
#include "decode/rdma/rdma.h"
#include "decode/rdma/state.h"
#include "decode/summary/text.h"

/* A ranking's trouble has the severity in its top bits and a count of events below, to sort by. */
enum rdma_severity { HEALTHY, CONGESTED, SUSPECT, LOSING, FAILED, UNANSWERED };
enum { SEVERITY_SHIFT = 60 };

static void counts_add(struct rdma_counts *sum, const struct rdma_counts *more)
{
	words_add(sum, more, sizeof(*sum));
}

static void add_responses(struct rdma_counts *counts, const struct responses *responses)
{
	const struct sequence *sequence = &responses->sequence;

	counts->response_gaps = (uint64_t)sequence->gaps + responses->loose_ends.gaps;
	counts->gaps += counts->response_gaps;
	counts->capture_gaps +=
		(uint64_t)sequence->capture_gaps + responses->loose_ends.capture_gaps;
	counts->reordered += sequence->reordered;
}

static struct rdma_counts counts_of(const struct rdma *rdma, const struct rdma_half *half)
{
	const struct sequence *sequence = &half->sequence;
	const struct half_extras *extras = half_extras(rdma, half);
	struct rdma_counts counts = {
		.packets = half->packets,
		.bytes = half->bytes,
		.gaps = (uint64_t)sequence->gaps + half->loose_ends.gaps,
		.capture_gaps = (uint64_t)sequence->capture_gaps + half->loose_ends.capture_gaps,
		.reordered = sequence->reordered,
		.retransmits = sequence->repeats,
		.ecn_ce = extras->ecn_ce,
		.delays = sequence->delays,
		.delay_sum_ns = sequence->delay_sum_ns,
	};

	memcpy(counts.operations, half->operations, sizeof(counts.operations));
	if (half->key.protocol == RDMA_IWARP)
		return counts;
	for (size_t i = 0; i < NAK_KINDS; i++) {
		counts.naks_by_kind[i] = extras->signals.naks[i];
		counts.naks += extras->signals.naks[i];
	}
	counts.rnr_naks = extras->signals.rnr_naks;
	counts.rnr_wait_us = extras->signals.rnr_wait_us;
	counts.cnps = extras->signals.cnps;
	counts.timeouts = sequence->goes_back ? sequence->timeouts : 0;
	if (half->roce.responses)
		add_responses(&counts, &rdma->responses[half->roce.responses - 1]);
	return counts;
}

static void add_direction(const struct rdma *rdma, struct rdma_connection *connection,
			  struct rdma_end *end, const struct rdma_half *half)
{
	end->sent = counts_of(rdma, half);
	end->unanswered = half->is_unanswered;
	counts_add(&connection->counts, &end->sent);
	if (end->unanswered)
		connection->unanswered_ns = half->sequence.waiting_ns;
	if (half->transport != TRANSPORT_UNKNOWN)
		connection->transport = transport_name((enum transport)half->transport);
	if (half->packets)
		connection->first_ns = MIN(connection->first_ns, half->first_ns);
	connection->last_ns = MAX(connection->last_ns, half->last_ns);
	connection->delay_max_ns = MAX(connection->delay_max_ns, half->sequence.delay_max_ns);
}

/* All but the text of the addresses. */
static void describe(const struct rdma *rdma, const struct rdma_half *half,
		     struct rdma_connection *connection)
{
	const struct rdma_half *peer = half_at(rdma, half->peer);
	bool is_iwarp = half->key.protocol == RDMA_IWARP;

	*connection = (struct rdma_connection){
		.protocol = (enum rdma_protocol)half->key.protocol,
		.transport = is_iwarp ? "RC" : "",
		.state = (enum rdma_state)half->state,
		.ends = { { .number = peer ? peer->key.to : half->key.from },
			  { .number = half->key.to } },
		.paired = peer && peer->packets,
		.service_port = is_iwarp ? 0 : half->roce.service_port,
		.reason = half->reason,
		.first_ns = UINT64_MAX,
	};
	add_direction(rdma, connection, &connection->ends[0], half);
	if (peer)
		add_direction(rdma, connection, &connection->ends[1], peer);
}

static uint64_t trouble_of(const struct rdma_connection *connection)
{
	const struct rdma_counts *counts = &connection->counts;
	uint64_t losses = counts->naks + counts->retransmits + counts->gaps + counts->rnr_naks;
	uint64_t marks = counts->cnps + counts->ecn_ce;
	enum rdma_severity severity = losses ? LOSING : marks ? CONGESTED : HEALTHY;

	if (connection->ends[0].unanswered || connection->ends[1].unanswered)
		severity = UNANSWERED;
	else if (connection->state >= STATE_REJECTED ||
		 counts->naks > counts->naks_by_kind[NAK_SEQUENCE])
		severity = FAILED;
	return (uint64_t)severity << SEVERITY_SHIFT | (losses ? losses : marks);
}

static int compare_rankings(const void *left, const void *right)
{
	const struct ranking *a = left, *b = right;
	int order = COMPARE(b->trouble, a->trouble) ?: COMPARE(b->bytes, a->bytes);

	return order ?: COMPARE(a->half, b->half);
}

void rdma_note_loss(struct rdma *rdma, uint64_t packets, uint64_t from_ns, uint64_t to_ns)
{
	stated_loss_add(&rdma->losses, packets, from_ns, to_ns);
}

void rdma_finish(struct rdma *rdma, uint64_t end_ns, bool lossy)
{
	struct rdma_totals *totals = &rdma->totals;

	intake_flush(rdma);
	rdma->end_ns = MAX(end_ns, totals->last_ns);
	rdma->lossy = lossy;
	loose_ends_judge(rdma);
	totals->connections = totals->unanswered = 0;
	totals->counts = counts_of(rdma, rdma->halves);
	for (uint32_t i = 1; i <= rdma->half_count; i++) {
		struct rdma_connection connection;
		uint64_t trouble;

		if (rdma->halves[i].peer && rdma->halves[i].peer < i)
			continue;
		describe(rdma, &rdma->halves[i], &connection);
		trouble = trouble_of(&connection);
		counts_add(&totals->counts, &connection.counts);
		totals->unanswered += trouble >> SEVERITY_SHIFT == UNANSWERED;
		rdma->ranking[totals->connections++] =
			(struct ranking){ trouble, connection.counts.bytes, i };
	}
	qsort(rdma->ranking, totals->connections, sizeof(*rdma->ranking), compare_rankings);
}

void rdma_promote(struct rdma *rdma, rdma_suspect_test *is_suspect, const void *context)
{
	for (size_t rank = 0; rank < rdma->totals.connections; rank++) {
		struct ranking *ranking = &rdma->ranking[rank];
		struct rdma_connection connection;
		uint64_t delay_ns;

		if (ranking->trouble >> SEVERITY_SHIFT >= SUSPECT)
			continue;
		rdma_connection(rdma, rank, &connection);
		if (!is_suspect(&connection, context))
			continue;
		delay_ns = connection.counts.delay_sum_ns / MAX(connection.counts.delays, 1);
		ranking->trouble = (uint64_t)SUSPECT << SEVERITY_SHIFT | MIN(delay_ns, UINT32_MAX);
	}
	qsort(rdma->ranking, rdma->totals.connections, sizeof(*rdma->ranking), compare_rankings);
}

void write_address(char *text, const uint8_t address[16])
{
	bool is_ipv4 = !load64(address) && load_be32(address + 8) == 0xffff;
	int lid = infiniband_lid(address);

	if (lid >= 0)
		snprintf(text, RDMA_ADDRESS_TEXT_MAX, "lid:%d", lid);
	else
		*(is_ipv4 ? text_ipv4(text, address + 12) : text_ipv6(text, address)) = '\0';
}

void rdma_connection(const struct rdma *rdma, size_t rank, struct rdma_connection *connection)
{
	const struct rdma_half *half = &rdma->halves[rdma->ranking[rank].half];

	describe(rdma, half, connection);
	write_address(connection->ends[0].address, half->key.source);
	write_address(connection->ends[1].address, half->key.destination);
}
