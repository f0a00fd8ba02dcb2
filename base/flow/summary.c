#include "base/flow/summary.h"

#include "base/flow/carriers.h"
#include "base/net/headers_walk.h"
#include "base/net/tunnel.h"

enum { TCP_FLAGS_AT = 13 };

static ALWAYS_INLINE void read_link(struct flow_tuple *tuple, const struct headers *headers)
{
	unsigned count = 0;

	tuple->ethertype = headers->ethertype >= ETH_P_802_3_MIN ? headers->ethertype : 0;
	for (unsigned i = 0; i < headers->tag_count; i++) {
		if (!headers->vlans[i]) /* it only carries a priority */
			continue;
		if (count == FLOW_VLANS_MAX)
			tuple->vlans[0] = tuple->vlans[--count];
		tuple->vlans[count++] = headers->vlans[i];
	}
}

static void read_tunnels(struct flow_tuple *tuple, const struct stripped *stripped)
{
	tuple->tunnel_count = MIN(stripped->id_count, FLOW_TUNNELS_MAX);
	for (unsigned i = 0; i < tuple->tunnel_count; i++)
		tuple->tunnel_ids[i] = stripped->ids[stripped->id_count - tuple->tunnel_count + i];
}

static ALWAYS_INLINE void read_transport(struct packet_summary *summary,
					 const struct headers *headers)
{
	struct flow_tuple *tuple = &summary->tuple;
	uint32_t captured = headers->flaw || headers->fragment_offset ? 0 : headers->rest.captured;
	const uint8_t *at = headers->rest.data;

	if (LIKELY(protocol_has_ports(headers->protocol))) {
		if ((tuple->lacks_ports = captured < PORTS_BYTES))
			return;
		tuple->ports[FLOW_SRC] = load_be16(at);
		tuple->ports[FLOW_DST] = load_be16(at + 2);
		if (headers->protocol == IPPROTO_TCP && captured > TCP_FLAGS_AT)
			summary->tcp_flags = at[TCP_FLAGS_AT];
	} else if (protocol_is_icmp(headers->protocol) && !(tuple->lacks_ports = captured < 2)) {
		int partner = flow_icmp_partner(headers->protocol, at[0]);

		tuple->ports[FLOW_SRC] = at[0];
		tuple->ports[FLOW_DST] = partner < 0 ? at[1] : (uint16_t)partner;
	}
}

static ALWAYS_INLINE void read_fragment(struct packet_summary *summary,
					const struct headers *headers)
{
	summary->fragment_id = headers->fragment_id;
	summary->fragment_kind = headers->fragment_offset ? FRAGMENT_LATER : FRAGMENT_FIRST;
	summary->fragment_balance =
		(int16_t)(headers->more_fragments ? (int)(headers->rest.length / 8)
						  : -(int)(headers->fragment_offset / 8));
}

/* Returns the length of the IP header and its payload, which an offload may leave unstated. */
static ALWAYS_INLINE uint32_t read_ip(struct packet_summary *summary, const struct headers *headers)
{
	struct flow_tuple *tuple = &summary->tuple;

	tuple->ip_version = (uint8_t)headers->ip_version;
	tuple->protocol = headers->protocol;
	if (headers->ip_version == 4) {
		memcpy(tuple->addresses[FLOW_SRC], headers->source, 4);
		memcpy(tuple->addresses[FLOW_DST], headers->destination, 4);
	} else {
		memcpy(tuple->addresses[FLOW_SRC], headers->source, 16);
		memcpy(tuple->addresses[FLOW_DST], headers->destination, 16);
	}
	read_transport(summary, headers);
	if (UNLIKELY(headers->more_fragments || headers->fragment_offset))
		read_fragment(summary, headers);
	return (uint32_t)(headers->rest.data - headers->ip) + headers->rest.length;
}

/* As read_ip(), or the length of the frame if it has no IP. */
static __attribute__((noinline)) uint32_t read_any(struct packet_summary *summary,
						   uint32_t linktype, const struct packet *packet)
{
	struct headers headers;

	headers_parse(&headers, linktype, packet);
	read_link(&summary->tuple, &headers);
	if (!headers.ip_version)
		carriers_walk(&headers, linktype);
	return headers.ip_version ? read_ip(summary, &headers) : packet->wirelen;
}

/* Deals with nearly every packet, inline. Returns 0, with nothing done, for the others. */
static ALWAYS_INLINE uint32_t read_plain(struct packet_summary *summary,
					 const struct packet *packet)
{
	struct headers headers;

	headers_walk(&headers, LINK_ETHERNET, packet, VIEW_HOST);
	if (UNLIKELY(!headers.ip_version))
		return 0;
	read_link(&summary->tuple, &headers);
	return read_ip(summary, &headers);
}

void summary_batch_fill(struct summary_batch *to, const struct batch *batch, uint64_t mask,
			enum counted_bytes counted)
{
	to->batch.count = batch->count;
	to->batch.has_backlog = to->batch.has_gaps = false;
	for (; mask; mask &= mask - 1) {
		unsigned i = (unsigned)__builtin_ctzll(mask);
		const struct packet *packet = &batch->packets[i];
		struct packet_summary *summary = &to->summaries[i];
		uint32_t bytes;

		*summary = (struct packet_summary){ 0 };
		if (UNLIKELY(batch->linktype != LINK_ETHERNET ||
			     !(bytes = read_plain(summary, packet))))
			bytes = read_any(summary, batch->linktype, packet);
		if (counted == COUNT_FRAME_BYTES)
			bytes = packet->wirelen;
		if (batch->stripped)
			read_tunnels(&summary->tuple, &batch->stripped[i]);
		to->batch.packets[i] = (struct packet){ .data = (const uint8_t *)summary,
							.time_ns = packet->time_ns,
							.caplen = sizeof(*summary),
							.wirelen = bytes };
	}
}
