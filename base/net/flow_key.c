/*
 * read_plain() deals with nearly every packet, by a few fixed offsets. The rest go to read_any(),
 * which must give the same key for the same flow.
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

enum { TRANSPORT_AT = offsetof(struct flow_key, ports) }; /* one word, with protocol and version */
enum { DATAGRAM_SETS = 1024, DATAGRAM_WAYS = 4, TCP_FLAGS_OFFSET = 13 };

/* What a first fragment leaves for the later ones. */
struct known_datagram {
	uint64_t hash; /* of its addresses and ID; 0 if the entry is free */
	uint64_t time_ns;
	uint32_t seen_bytes, total_bytes; /* the last fragment gives the total */
	struct packet_flow flow;
};

struct flow_reader {
	struct batch_flows flows; /* first, for free() */
	uint64_t seeds[8];
	uint64_t tunnel_ports[(UINT16_MAX + 1) / 64]; /* a bit for each */
	uint32_t last_datagram;
	struct known_datagram datagrams[DATAGRAM_SETS][DATAGRAM_WAYS];
};

struct batch_flows *batch_flows_new(void)
{
	struct flow_reader *reader = array_new_unshared(1, sizeof(*reader));

	if (!reader || getrandom(reader->seeds, sizeof(reader->seeds), 0) < 0) {
		free(reader);
		return NULL;
	}
	for (unsigned i = 0; i < tunnel_set_all.port_count; i++) {
		uint16_t port = tunnel_set_all.ports[i].number;

		reader->tunnel_ports[port / 64] |= UINT64_C(1) << port % 64;
	}
	return &reader->flows;
}

/* Unlike hash_mix(), it has a secret in both factors, so no collision holds for every seed. */
static ALWAYS_INLINE uint64_t hash_key(const struct flow_reader *reader, const struct flow_key *key,
				       bool is_ipv6)
{
	const uint64_t *seeds = reader->seeds;
	uint64_t source = load64(key->source), destination = load64(key->destination);
	uint64_t ends = source | destination << 32 | destination >> 32;

	if (is_ipv6)
		ends = hash_fold(source ^ seeds[4], destination ^ seeds[5]) ^
		       hash_fold(load64(key->source + 8) ^ seeds[6],
				 load64(key->destination + 8) ^ seeds[7]);
	return hash_fold(
		hash_fold(ends ^ seeds[0], load64((const uint8_t *)key + TRANSPORT_AT) ^ seeds[1]) ^
			seeds[2],
		key->segment ^ seeds[3]);
}

/* VLAN 0 only carries a priority. */
static ALWAYS_INLINE uint64_t add_vlan(uint64_t segment, uint16_t vlan)
{
	return vlan ? hash_mix(segment, vlan) : segment;
}

static uint64_t add_vlans(uint64_t segment, const struct headers *headers)
{
	for (unsigned i = 0; i < headers->tag_count; i++)
		segment = add_vlan(segment, headers->vlans[i]);
	return segment;
}

static ALWAYS_INLINE uint64_t add_tunnel_id(uint64_t segment, uint32_t id)
{
	return hash_mix(segment, UINT64_C(1) << 32 | id);
}

/* A packet that passes two interfaces, or in and out of one, counts once at each. */
static ALWAYS_INLINE uint64_t outer_segment(const struct batch *batch, unsigned i,
					    unsigned direction, uint32_t interface_index)
{
	uint64_t segment = (uint64_t)interface_index << 32 |
			   (uint64_t)batch->packets[i].link << 16 | (uint64_t)direction << 14;

	for (unsigned id = 0; batch->stripped && id < batch->stripped[i].id_count; id++)
		segment = add_tunnel_id(segment, batch->stripped[i].ids[id]);
	return segment;
}

/*
 * A key is stored in the words in which it is hashed, or the processor would wait for the stores.
 */
static ALWAYS_INLINE void set_ends(struct flow_key *key, const struct headers *headers,
				   uint64_t segment)
{
	if (headers->ip_version == 6) {
		memcpy(key->source, headers->source, sizeof(key->source));
		memcpy(key->destination, headers->destination, sizeof(key->destination));
	} else {
		store32_pair(key->source, headers->ip_version ? load32(headers->source) : 0, 0);
		store32_pair(key->source + 8, 0, 0);
		store32_pair(key->destination,
			     headers->ip_version ? load32(headers->destination) : 0, 0);
		store32_pair(key->destination + 8, 0, 0);
	}
	key->segment = segment;
}

static ALWAYS_INLINE void set_transport(struct flow_key *key, uint32_t ports, uint8_t protocol,
					unsigned ip_version)
{
	store32_pair((uint8_t *)key + TRANSPORT_AT, ports,
		     htobe32((uint32_t)protocol << 24 | (uint32_t)ip_version << 16));
}

static ALWAYS_INLINE void set_flow(const struct flow_reader *reader, struct packet_flow *flow,
				   const struct headers *headers, uint64_t segment, uint32_t ports,
				   uint8_t tcp_flags)
{
	set_ends(&flow->key, headers, segment);
	set_transport(&flow->key, ports, headers->protocol, headers->ip_version);
	flow->hash = hash_key(reader, &flow->key, headers->ip_version == 6);
	flow->datagram = 0;
	flow->is_later_fragment = false;
	flow->tcp_flags = tcp_flags;
}

/* Returns whether enough of the transport header is there. */
static bool read_transport(const struct flow_reader *reader, struct packet_flow *flow,
			   const struct headers *headers, uint64_t segment)
{
	const uint8_t *header = headers->rest.data;
	uint32_t ports = 0, captured = headers->rest.captured;
	uint8_t protocol = headers->protocol, tcp_flags = 0;
	bool is_known = headers->ip_version && !headers->flaw && !headers->fragment_offset;

	if (protocol == IPPROTO_TCP) {
		if (LIKELY(is_known &= captured > TCP_FLAGS_OFFSET)) {
			ports = load32(header);
			tcp_flags = header[TCP_FLAGS_OFFSET];
		}
	} else if (LIKELY(protocol == IPPROTO_UDP) || protocol == IPPROTO_SCTP ||
		   protocol == IPPROTO_UDPLITE || protocol == IPPROTO_DCCP) {
		if (LIKELY(is_known &= captured >= PORTS_BYTES))
			ports = load32(header);
	} else if (protocol == IPPROTO_ICMP || protocol == IPPROTO_ICMPV6) {
		if ((is_known &= captured >= PORTS_BYTES))
			ports = load32(header) & htobe32(0xffff0000);
	}
	set_flow(reader, flow, headers, segment, ports, tcp_flags);
	return is_known;
}

/* The same for all seeds. */
static uint64_t hash_ends(const struct flow_key *key)
{
	return hash_bytes(key->segment, (const uint8_t *)key, TRANSPORT_AT);
}

/* How many datagrams have begun since. A free entry is older than any. */
static uint32_t datagram_age(const struct flow_reader *reader,
			     const struct known_datagram *datagram)
{
	return datagram->hash ? reader->last_datagram - datagram->flow.datagram : UINT32_MAX;
}

/*
 * Returns the datagram's entry, or else the one that it would replace. Its set depends on no seed,
 * so that results do not, and one sender's IDs run through all the sets. A set has several ways,
 * because two senders whose IDs rise in step meet in every datagram if they meet in one.
 */
static struct known_datagram *find_datagram(struct flow_reader *reader,
					    const struct headers *headers, uint64_t segment,
					    uint64_t *hash)
{
	struct known_datagram *set, *oldest;
	struct flow_key key;

	set_ends(&key, headers, segment);
	set_transport(&key, headers->fragment_id, headers->ip_version == 4 ? headers->protocol : 0,
		      headers->ip_version);
	*hash = hash_key(reader, &key, headers->ip_version == 6) | 1;
	oldest = set = reader->datagrams[(hash_ends(&key) + headers->fragment_id) % DATAGRAM_SETS];
	for (struct known_datagram *way = set; way < set + DATAGRAM_WAYS; way++) {
		if (way->hash == *hash)
			return way;
		if (datagram_age(reader, way) > datagram_age(reader, oldest))
			oldest = way;
	}
	return oldest;
}

/* `flow` is NULL if it is not known. */
static void begin_datagram(struct flow_reader *reader, struct packet_flow *flow,
			   const struct headers *headers, uint64_t segment, uint64_t time_ns)
{
	uint64_t hash;
	struct known_datagram *datagram = find_datagram(reader, headers, segment, &hash);

	if (!flow) {
		if (datagram->hash == hash)
			datagram->hash = 0;
		return;
	}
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

static ALWAYS_INLINE bool is_to_tunnel_port(const struct flow_reader *reader, const uint8_t *udp)
{
	uint16_t port = load_be16(udp + 2);

	return reader->tunnel_ports[port / 64] >> port % 64 & 1;
}

static bool may_be_tunnel(const struct flow_reader *reader, const struct headers *headers)
{
	return headers->protocol == IPPROTO_UDP
		       ? is_to_tunnel_port(reader, headers->rest.data)
		       : tunnel_set_uses_protocol(&tunnel_set_all, headers->protocol);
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
	if (is_known && may_be_tunnel(reader, headers)) {
		enum tunnel_result found = tunnel_find(&tunnel, &tunnel_set_all, headers);

		if (found == TUNNEL_FOUND && depth < TUNNEL_DEPTH_MAX) {
			uint64_t inside = add_tunnel_id(hash_ends(&flow->key), tunnel.id);
			struct headers inner;

			headers_parse(&inner, tunnel.linktype,
				      &(struct packet){ .data = tunnel.inner.data,
							.caplen = tunnel.inner.captured,
							.wirelen = tunnel.inner.length });
			is_known = read_level(reader, flow, &inner, add_vlans(inside, &inner),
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
	return read_level(
		reader, &reader->flows.packets[i], &headers,
		add_vlans(outer_segment(batch, i, headers.direction, headers.interface_index),
			  &headers),
		batch->packets[i].time_ns, 0);
}

/* TCP or UDP right after a fixed IP header, which says that it has `bytes` of them. */
static ALWAYS_INLINE bool read_ports(const struct flow_reader *reader, struct packet_flow *flow,
				     const struct headers *headers, const uint8_t *header,
				     int bytes, uint64_t segment)
{
	bool is_tcp = headers->protocol == IPPROTO_TCP;

	if (UNLIKELY(bytes < (is_tcp ? TCP_BYTES : UDP_BYTES) ||
		     (!is_tcp &&
		      (headers->protocol != IPPROTO_UDP || is_to_tunnel_port(reader, header)))))
		return false;
	set_flow(reader, flow, headers, segment, load32(header),
		 is_tcp ? header[TCP_FLAGS_OFFSET] : 0);
	return true;
}

/* For Ethernet with at most one tag. Returns false if the packet is anything but plain. */
static ALWAYS_INLINE bool read_plain(const struct flow_reader *reader, struct packet_flow *flow,
				     const struct packet *packet, uint64_t segment)
{
	const uint8_t *ip = packet->data + ETH_HLEN, *end = packet->data + packet->caplen;

	if (UNLIKELY(packet->caplen < ETH_HLEN + TAG_BYTES + IPV4_BYTES))
		return false;
	if (load_be16(ip - 2) == ETH_P_8021Q) {
		segment = add_vlan(segment, load_be16(ip) & VLAN_ID_MASK);
		ip += TAG_BYTES;
	}
	if (LIKELY(load_be16(ip - 2) == ETH_P_IP && *ip == 0x45 &&
		   !(load_be16(ip + 6) & IPV4_FRAGMENT_BITS)))
		return read_ports(reader, flow,
				  &(struct headers){ .ip_version = 4,
						     .source = ip + 12,
						     .destination = ip + 16,
						     .protocol = ip[9] },
				  ip + IPV4_BYTES,
				  MIN((int)(end - ip), load_be16(ip + 2)) - IPV4_BYTES, segment);
	return load_be16(ip - 2) == ETH_P_IPV6 && *ip >> 4 == 6 && end - ip >= IPV6_BYTES &&
	       read_ports(reader, flow,
			  &(struct headers){ .ip_version = 6,
					     .source = ip + 8,
					     .destination = ip + 24,
					     .protocol = ip[6] },
			  ip + IPV6_BYTES, MIN((int)(end - ip) - IPV6_BYTES, load_be16(ip + 4)),
			  segment);
}

/* Returns the others. */
static uint64_t read_all_plain(struct flow_reader *reader, const struct batch *batch, uint64_t mask)
{
	uint64_t others = 0;

	for (; mask; mask &= mask - 1) {
		unsigned i = (unsigned)__builtin_ctzll(mask);
		const struct packet *packet = &batch->packets[i];

		if (UNLIKELY(!read_plain(reader, &reader->flows.packets[i], packet,
					 outer_segment(batch, i, packet->direction, 0))))
			others |= mask & -mask;
	}
	return others;
}

uint64_t batch_flows_read(struct batch_flows *flows, const struct batch *batch, uint64_t mask)
{
	struct flow_reader *reader = CONTAINER_OF(flows, struct flow_reader, flows);
	uint64_t fresh = mask & ~flows->parsed, others = fresh;

	flows->known = (flows->known & flows->parsed) | fresh;
	flows->parsed |= fresh;
	if (LIKELY(batch->linktype == LINK_ETHERNET))
		others = read_all_plain(reader, batch, fresh);
	for (; others; others &= others - 1)
		if (!read_any(reader, batch, (unsigned)__builtin_ctzll(others)))
			flows->known ^= others & -others;
	return flows->known & mask;
}
