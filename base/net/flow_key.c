/*
 * read_plain() deals with nearly every packet, inline. Tunnels and fragments are parsed again by
 * read_any(), so that they cost the others nothing.
 */
#include "base/net/flow_key.h"

#include <stdlib.h>
#include <sys/random.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/net/headers_walk.h"
#include "base/net/tunnel.h"

/* IPv4's IDs soon come round again, and a datagram's fragments are microseconds apart. */
#define DATAGRAM_NS (5 * NS_PER_S)

enum { KEY_WORDS = sizeof(struct flow_key) / 8, DATAGRAMS = 4096, TCP_FLAGS_OFFSET = 13 };

/* What a first fragment leaves for the later ones. */
struct known_datagram {
	uint64_t hash; /* of its addresses and ID; 0 if the entry is free */
	uint64_t time_ns;
	uint32_t seen_bytes, total_bytes; /* the last fragment gives the total */
	struct packet_flow flow;
};

struct flow_reader {
	struct batch_flows flows; /* first, for free() */
	uint64_t seeds[KEY_WORDS + 2];
	uint32_t last_datagram;
	struct known_datagram datagrams[DATAGRAMS];
};

struct batch_flows *batch_flows_new(void)
{
	struct flow_reader *reader = array_new_unshared(1, sizeof(*reader));

	if (!reader || getrandom(reader->seeds, sizeof(reader->seeds), 0) < 0) {
		free(reader);
		return NULL;
	}
	return &reader->flows;
}

static ALWAYS_INLINE uint64_t fold_product(uint64_t a, uint64_t b)
{
	__uint128_t product = (__uint128_t)a * b;

	return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* Unlike hash_mix(), it has a secret in both factors, so no collision holds for every seed. */
static ALWAYS_INLINE uint64_t hash_key(const struct flow_reader *reader, const struct flow_key *key)
{
	const uint64_t *seeds = reader->seeds;
	uint64_t words[KEY_WORDS];

	memcpy(words, key, sizeof(words));
	return fold_product(fold_product(words[0] ^ seeds[0], words[2] ^ seeds[1]) ^
				    fold_product(words[1] ^ seeds[2], words[3] ^ seeds[3]) ^
				    seeds[4],
			    fold_product(words[4] ^ seeds[5], words[5] ^ seeds[6]) ^ seeds[7]);
}

/* VLAN 0 only carries a priority. */
static ALWAYS_INLINE uint64_t add_link(uint64_t segment, const struct headers *headers)
{
	for (unsigned i = 0; i < headers->tag_count; i++)
		if (headers->vlans[i])
			segment = hash_mix(segment, headers->vlans[i]);
	return segment;
}

static ALWAYS_INLINE uint64_t add_tunnel_id(uint64_t segment, uint32_t id)
{
	return hash_mix(segment, UINT64_C(1) << 32 | id);
}

/* A packet that passes two interfaces, or in and out of one, counts once at each. */
static ALWAYS_INLINE uint64_t outer_segment(const struct batch *batch, unsigned i,
					    const struct headers *headers)
{
	uint64_t segment = (uint64_t)headers->interface_index << 32 |
			   (uint64_t)batch->packets[i].link << 16 |
			   (uint64_t)headers->direction << 14;

	for (unsigned id = 0; batch->stripped && id < batch->stripped[i].id_count; id++)
		segment = add_tunnel_id(segment, batch->stripped[i].ids[id]);
	return add_link(segment, headers);
}

static ALWAYS_INLINE struct flow_key key_of_addresses(const struct headers *headers,
						      uint64_t segment)
{
	struct flow_key key = { .ip_version = (uint16_t)headers->ip_version, .segment = segment };

	if (headers->ip_version == 4) {
		memcpy(key.source, headers->source, 4);
		memcpy(key.destination, headers->destination, 4);
	} else if (headers->ip_version) {
		memcpy(key.source, headers->source, sizeof(key.source));
		memcpy(key.destination, headers->destination, sizeof(key.destination));
	}
	return key;
}

/* Returns whether enough of the transport header is there. */
static ALWAYS_INLINE bool read_transport(const struct flow_reader *reader, struct packet_flow *flow,
					 const struct headers *headers, uint64_t segment)
{
	struct flow_key key = key_of_addresses(headers, segment);
	const struct slice *rest = &headers->rest;
	uint8_t protocol = headers->protocol, tcp_flags = 0;
	bool is_known = headers->ip_version && !headers->flaw && !headers->fragment_offset;

	key.protocol = protocol;
	if (LIKELY(protocol == IPPROTO_TCP || protocol == IPPROTO_UDP || protocol == IPPROTO_SCTP ||
		   protocol == IPPROTO_UDPLITE || protocol == IPPROTO_DCCP)) {
		is_known &= rest->captured > (protocol == IPPROTO_TCP ? TCP_FLAGS_OFFSET : 3U);
		if (is_known)
			memcpy(key.ports, rest->data, PORTS_BYTES);
		if (is_known && protocol == IPPROTO_TCP)
			tcp_flags = rest->data[TCP_FLAGS_OFFSET];
	} else if (protocol == IPPROTO_ICMP || protocol == IPPROTO_ICMPV6) {
		if ((is_known &= rest->captured >= 2))
			memcpy(key.ports, rest->data, 2);
	}
	*flow = (struct packet_flow){ key, hash_key(reader, &key), 0, false, tcp_flags };
	return is_known;
}

/*
 * The place of a datagram depends on no seed, so that results do not. One sender's IDs run through
 * all the places.
 */
static struct known_datagram *find_datagram(struct flow_reader *reader,
					    const struct headers *headers, uint64_t segment,
					    uint64_t *hash)
{
	struct flow_key key = key_of_addresses(headers, segment);
	uint64_t place;

	key.protocol = headers->ip_version == 4 ? headers->protocol : 0;
	place = hash_bytes(0, (const uint8_t *)&key, sizeof(key)) + headers->fragment_id;
	store32(key.ports, headers->fragment_id);
	*hash = hash_key(reader, &key) | 1;
	return &reader->datagrams[place % DATAGRAMS];
}

/* `flow` is NULL if it is not known. */
static void begin_datagram(struct flow_reader *reader, struct packet_flow *flow,
			   const struct headers *headers, uint64_t segment, uint64_t time_ns)
{
	uint64_t hash;
	struct known_datagram *datagram = find_datagram(reader, headers, segment, &hash);

	datagram->hash = 0;
	if (!flow)
		return;
	while (!flow->datagram)
		flow->datagram = ++reader->last_datagram;
	*datagram =
		(struct known_datagram){ hash, time_ns, headers->rest.length, UINT32_MAX, *flow };
	datagram->flow.is_later_fragment = true;
	datagram->flow.tcp_flags = 0;
}

/* A whole datagram is forgotten, since the next with its ID may begin with a later fragment. */
static bool continue_datagram(struct flow_reader *reader, struct packet_flow *flow,
			      const struct headers *headers, uint64_t segment, uint64_t time_ns)
{
	uint64_t hash;
	struct known_datagram *datagram = find_datagram(reader, headers, segment, &hash);

	if (datagram->hash != hash || time_ns - datagram->time_ns + DATAGRAM_NS > 2 * DATAGRAM_NS)
		return false;
	*flow = datagram->flow;
	datagram->seen_bytes += headers->rest.length;
	if (!headers->more_fragments)
		datagram->total_bytes = headers->fragment_offset + headers->rest.length;
	if (datagram->seen_bytes >= datagram->total_bytes)
		datagram->hash = 0;
	return true;
}

static ALWAYS_INLINE bool may_be_tunnel(const struct headers *headers)
{
	if (LIKELY(headers->protocol == IPPROTO_TCP))
		return false;
	if (headers->protocol == IPPROTO_UDP)
		return headers->rest.captured >= PORTS_BYTES &&
		       tunnel_set_kind_at(&tunnel_set_all, load_be16(headers->rest.data + 2)) !=
			       TUNNEL_KINDS;
	return tunnel_set_uses_protocol(&tunnel_set_all, headers->protocol);
}

/* Goes one tunnel deeper with each call. Two mirror sessions may have the same ID. */
/* NOLINTNEXTLINE(misc-no-recursion): at most TUNNEL_DEPTH_MAX deep */
static bool read_level(struct flow_reader *reader, struct packet_flow *flow,
		       const struct headers *headers, uint64_t segment, uint64_t time_ns,
		       unsigned depth)
{
	bool is_known = read_transport(reader, flow, headers, segment);
	struct tunnel tunnel;

	if (headers->fragment_offset)
		return continue_datagram(reader, flow, headers, segment, time_ns);
	if (is_known && may_be_tunnel(headers)) {
		enum tunnel_result found = tunnel_find(&tunnel, &tunnel_set_all, headers);

		if (found == TUNNEL_FOUND && depth < TUNNEL_DEPTH_MAX) {
			struct flow_key ends = key_of_addresses(headers, segment);
			uint64_t inside = add_tunnel_id(
				hash_bytes(0, (const uint8_t *)&ends, sizeof(ends)), tunnel.id);
			struct headers inner;

			headers_parse(&inner, tunnel.linktype,
				      &(struct packet){ .data = tunnel.inner.data,
							.caplen = tunnel.inner.captured,
							.wirelen = tunnel.inner.length });
			is_known = read_level(reader, flow, &inner, add_link(inside, &inner),
					      time_ns, depth + 1);
		} else {
			/* A port alone makes no tunnel. Any other may carry many flows. */
			is_known = found == TUNNEL_MALFORMED && headers->protocol == IPPROTO_UDP &&
				   headers->rest.captured == headers->rest.length;
		}
	}
	if (headers->more_fragments)
		begin_datagram(reader, is_known ? flow : NULL, headers, segment, time_ns);
	return is_known;
}

static __attribute__((noinline)) bool read_any(struct flow_reader *reader,
					       const struct batch *batch, unsigned i)
{
	struct headers headers;

	headers_parse(&headers, batch->linktype, &batch->packets[i]);
	return read_level(reader, &reader->flows.packets[i], &headers,
			  outer_segment(batch, i, &headers), batch->packets[i].time_ns, 0);
}

static ALWAYS_INLINE bool read_plain(struct flow_reader *reader, const struct batch *batch,
				     unsigned i)
{
	struct headers headers;

	headers_walk(&headers, LINK_ETHERNET, &batch->packets[i], VIEW_HOST);
	if (UNLIKELY(!headers.ip_version || headers.flaw || headers.is_fragment ||
		     may_be_tunnel(&headers)))
		return read_any(reader, batch, i);
	return read_transport(reader, &reader->flows.packets[i], &headers,
			      outer_segment(batch, i, &headers));
}

uint64_t batch_flows_read(struct batch_flows *flows, const struct batch *batch, uint64_t mask)
{
	struct flow_reader *reader = CONTAINER_OF(flows, struct flow_reader, flows);
	uint64_t known = flows->known & flows->parsed;
	bool is_ethernet = batch->linktype == LINK_ETHERNET;

	for (uint64_t rest = mask & ~flows->parsed; rest; rest &= rest - 1) {
		unsigned i = (unsigned)__builtin_ctzll(rest);

		if (LIKELY(is_ethernet ? read_plain(reader, batch, i) : read_any(reader, batch, i)))
			known |= rest & -rest;
	}
	flows->parsed |= mask;
	flows->known = known;
	return known & mask;
}
