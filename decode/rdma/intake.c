/*
 * The way into the analysis. Each packet is read, and if it is no copy of another it goes on to
 * rdma_count(). What cannot be read is counted by its cause.
 */
#include "base/bytes.h"
#include "decode/rdma/rdma.h"
#include "decode/rdma/state.h"

_Static_assert((int)RDMA_INFINIBAND == INFINIBAND_VERSION, "a version serves as the protocol");

static bool may_have_copies(const struct rdma_frame *frame)
{
	return frame->kind == FRAME_ROCE || frame->kind == FRAME_PAUSE ||
	       (frame->kind == FRAME_TCP && !slice_check(&frame->headers.rest, TCP_BYTES));
}

/* A switch marks a packet on its way out, after it has copied it on its way in. */
static void count_later_mark(struct rdma *rdma, const struct rdma_frame *frame)
{
	const struct headers *headers = &frame->headers;
	const struct roce *roce = &frame->roce;
	struct half_key key = { .protocol = RDMA_IWARP };
	struct rdma_half *half;

	if (frame->kind == FRAME_ROCE) {
		key.protocol = roce->version;
		key.from = roce->transport == TRANSPORT_UD ? roce->source_qp : QP_UNKNOWN;
		key.to = roce->qp;
		key_set_addresses(&key, roce->source, roce->destination, roce->address_bytes);
	} else {
		key.from = load_be16(headers->rest.data);
		key.to = load_be16(headers->rest.data + 2);
		key_set_addresses(&key, headers->source, headers->destination,
				  headers->ip_version == 4 ? 4 : 16);
	}
	if ((half = half_find(rdma, &key, NULL)))
		half_extras(rdma, half)->ecn_ce++;
	else if (frame->kind == FRAME_ROCE)
		rdma->extras->ecn_ce++;
}

static void note_unread(struct rdma_unread *unread, enum unread_cause cause, uint32_t linktype)
{
	unsigned at = 0;

	unread->packets[cause]++;
	if (cause != UNREAD_LINK_TYPE)
		return;
	while (at < unread->linktype_count && unread->linktypes[at] != linktype)
		at++;
	if (at == unread->linktype_count && at < UNREAD_LINKTYPES_MAX)
		unread->linktypes[unread->linktype_count++] = linktype;
}

static void take(struct rdma *rdma, const struct rdma_frame *frame, uint32_t linktype,
		 const struct packet *packet)
{
	enum duplicate duplicate = NO_DUPLICATE;

	if (may_have_copies(frame))
		duplicate = duplicates_judge(&rdma->duplicates, frame, packet);
	else if (frame->kind == FRAME_UNREAD)
		note_unread(&rdma->totals.unread, frame->cause, linktype);
	if (!duplicate) {
		rdma_count(rdma, frame, packet);
		return;
	}
	rdma->totals.duplicates++;
	if (duplicate == DUPLICATE_NEWLY_MARKED)
		count_later_mark(rdma, frame);
}

void intake_flush(struct rdma *rdma)
{
	struct first_packets *first = &rdma->first;
	const struct first_packet *held, *end = first->packets + first->count;
	struct rdma_frame frame;

	if (!first->count)
		return;
	for (held = first->packets; held < end; held++) {
		frame_read(&frame, held->linktype, &held->packet);
		if (may_have_copies(&frame))
			duplicates_judge(&rdma->duplicates, &frame, &held->packet);
	}
	duplicates_rewind(&rdma->duplicates);
	for (held = first->packets; held < end; held++) {
		frame_read(&frame, held->linktype, &held->packet);
		take(rdma, &frame, held->linktype, &held->packet);
	}
	first->count = first->bytes = 0;
}

void rdma_add(struct rdma *rdma, uint32_t linktype, const struct packet *packet)
{
	struct rdma_frame frame;
	bool starts;

	frame_read(&frame, linktype, packet);
	/* Other traffic may fill the start of a capture, so its first RoCE is held too. */
	starts = !rdma->totals.packets || (frame.kind == FRAME_ROCE && !rdma->totals.roce);
	if (UNLIKELY(starts || rdma->first.count)) {
		if (first_packets_add(&rdma->first, linktype, packet))
			return;
		intake_flush(rdma);
	}
	take(rdma, &frame, linktype, packet);
}
