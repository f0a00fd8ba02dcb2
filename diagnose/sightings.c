#include "diagnose/sightings.h"

#include <linux/if_ether.h>
#include <netinet/in.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/hash.h"
#include "base/net/headers.h"
#include "base/net/layout.h"
#include "base/net/match.h"
#include "base/net/protocols.h"
#include "base/net/rss_class.h"
#include "base/net/tunnel.h"

/* A hash table with linear probing. Once it is crowded, the rest is kept for the rarer kinds. */
enum { SLOTS = 1 << 18, CROWDED = SLOTS / 2, FULL = SLOTS / 4 * 3 };
enum { KEY_BYTES_MAX = 160, KEY_BYTES_NOT_IP = 44 };
enum { UDP_CHECKSUM_OFFSET = 6, IPV4_CHECKSUM_OFFSET = 10 };

const struct tunnel_set sighted_tunnels = {
	.kinds = 1 << TUNNEL_VXLAN | 1 << TUNNEL_GENEVE | 1 << TUNNEL_GRE,
	.port_count = 2,
	.ports = { { 4789, TUNNEL_VXLAN }, { 6081, TUNNEL_GENEVE } },
};

static bool is_transport(uint8_t protocol)
{
	return protocol == IPPROTO_TCP || protocol == IPPROTO_UDP;
}

static size_t link_header_bytes(const struct headers *headers)
{
	return ETH_HLEN + TAG_BYTES * headers->tag_count;
}

/*
 * Identifies a frame by its first bytes, never as 0. It leaves out the tags, the padding and the
 * last byte, so that a copy which is wrong in those is still known for a copy; and the checksums,
 * which a sending host leaves to the adapter.
 */
static uint64_t key_of(const struct packet *packet, const struct headers *headers)
{
	size_t start = MIN(link_header_bytes(headers), packet->caplen), bytes = KEY_BYTES_NOT_IP;
	size_t transport = (size_t)(headers->rest.data - packet->data) - start;
	size_t checksum = transport + (headers->protocol == IPPROTO_TCP ? TCP_CHECKSUM_OFFSET
									: UDP_CHECKSUM_OFFSET);
	uint8_t head[KEY_BYTES_MAX] = { 0 };

	if (headers->ip_version)
		bytes = MIN(transport + headers->rest.length - 1, sizeof(head));
	memcpy(head, packet->data + start, MIN(bytes, packet->caplen - start));
	if (headers->ip_version == 4)
		store16(head + IPV4_CHECKSUM_OFFSET, 0);
	if (is_transport(headers->protocol) && checksum + 2 <= sizeof(head))
		store16(head + checksum, 0);
	return hash_bytes(hash_bytes(headers->ethertype, packet->data, MAC_PAIR_BYTES), head,
			  bytes) |
	       1;
}

static enum frame_kind kind_of(const struct packet *packet, const struct headers *headers,
			       const struct match *frame)
{
	const uint8_t *ip = packet->data + link_header_bytes(headers);
	bool is_ipv6 = frame->value.ethertype == ETH_P_IPV6;

	if (!is_transport(frame->value.protocol))
		return KIND_OTHER;
	if (headers->fragment_offset || headers->more_fragments) {
		if (headers->tag_count)
			return KIND_OTHER;
		return headers->fragment_offset ? KIND_LATER_FRAGMENT : KIND_FIRST_FRAGMENT;
	}
	if (!frame->mask.src_port)
		return KIND_OTHER;
	if (*ip >> 4 != (is_ipv6 ? 6 : 4))
		return headers->tag_count ? KIND_OTHER : KIND_ODD_IP;
	if (headers->flaw)
		return KIND_OTHER;
	if (is_ipv6 && headers->rest.data != ip + IPV6_BYTES)
		return headers->tag_count ? KIND_OTHER : KIND_EXTENSIONS;
	return (enum frame_kind)(KIND_PLAIN + headers->tag_count);
}

static uint64_t connection_of(const struct match_fields *is, uint64_t source, uint64_t destination)
{
	uint64_t hosts = hash_bytes(0, is->src_ip, sizeof(is->src_ip)) +
			 hash_bytes(0, is->dst_ip, sizeof(is->dst_ip));

	return hash_mix(hosts, is->protocol) << 32 | (uint32_t)(source + destination) | 1;
}

/* Alike for both directions, and never 0. */
static uint64_t flow_of(const struct headers *headers)
{
	size_t bytes = headers->ip_version == 4 ? sizeof(struct in_addr) : sizeof(struct in6_addr);
	bool has_ports = is_transport(headers->protocol) && !headers->is_fragment &&
			 headers->rest.captured >= PORTS_BYTES;
	uint64_t sum = 0;

	for (size_t end = 0; end < 2; end++)
		sum += hash_bytes(has_ports ? load16(headers->rest.data + 2 * end) : 0,
				  headers->source + end * bytes, bytes);
	return hash_mix(sum, headers->protocol) | 1;
}

static void describe_tunnel(struct sighting *entry, const struct headers *outer)
{
	struct tunnel tunnel;
	struct headers inner;

	entry->is_fragment = outer->is_fragment;
	if (outer->is_fragment) {
		entry->tunnel = outer->protocol == IPPROTO_GRE ? flow_of(outer) : 0;
		entry->inner_flow = outer->fragment_id;
		return;
	}
	if (tunnel_find(&tunnel, &sighted_tunnels, outer) != TUNNEL_FOUND)
		return;
	headers_parse(&inner, tunnel.linktype,
		      &(struct packet){ .data = tunnel.inner.data,
					.caplen = tunnel.inner.captured,
					.wirelen = tunnel.inner.length });
	if (inner.flaw || !inner.ip_version || !is_transport(inner.protocol))
		return;
	entry->tunnel = flow_of(outer);
	entry->inner_flow = flow_of(&inner);
}

static void describe(struct sighting *entry, const struct sightings *sightings,
		     const struct packet *packet, const struct headers *headers)
{
	struct match frame = match_of_frame(packet);
	const struct match_fields *is = &frame.value;
	uint64_t source = hash_bytes(is->src_port, is->src_ip, sizeof(is->src_ip));
	uint64_t destination = hash_bytes(is->dst_port, is->dst_ip, sizeof(is->dst_ip));
	bool to_own_mac = !memcmp(is->dst_mac, sightings->host_mac, ETH_ALEN);

	entry->kind = kind_of(packet, headers, &frame);
	describe_tunnel(entry, headers);
	entry->bytes = packet->wirelen;
	entry->connection = frame.mask.src_port ? connection_of(is, source, destination) : 0;
	entry->rss_class = rss_class_of(&frame);
	entry->is_reply = source > destination;
	entry->is_tcp4 = is->ethertype == ETH_P_IP && is->protocol == IPPROTO_TCP;
	entry->is_tagged = headers->tag_count;
	entry->is_oversize = packet->wirelen > link_header_bytes(headers) + sightings->mtu;
	entry->is_roce = is->ethertype == ROCE_V1_TYPE ||
			 (is->protocol == IPPROTO_UDP && is->dst_port == ROCE_V2_UDP_PORT);
	entry->from_host = !memcmp(is->src_mac, sightings->host_mac, ETH_ALEN);
	entry->to_host = to_own_mac || !memcmp(is->dst_mac, "\xff\xff\xff\xff\xff\xff", ETH_ALEN);
	entry->to_others = !to_own_mac && !(is->dst_mac[0] & 1);
}

int sightings_init(struct sightings *sightings, const uint8_t host_mac[6], unsigned mtu,
		   struct error *err)
{
	*sightings =
		(struct sightings){ .entries = calloc(SLOTS, sizeof(struct sighting)), .mtu = mtu };
	memcpy(sightings->host_mac, host_mac, ETH_ALEN);
	return sightings->entries ? 0 : fail(err, 0, NULL, "cannot allocate the table of frames");
}

void sightings_free(struct sightings *sightings)
{
	free(sightings->entries);
}

bool sightings_add(struct sightings *sightings, enum observer observer, unsigned ring,
		   const struct packet *packet, uint64_t now_ns)
{
	struct sighting *entry;
	struct headers headers;
	uint64_t key;

	if (packet->caplen < ETH_HLEN)
		return true;
	headers_parse(&headers, LINK_ETHERNET, packet);
	key = key_of(packet, &headers);
	entry = &sightings->entries[(key >> 32) % SLOTS];
	while (entry->key && entry->key != key)
		entry = entry + 1 == sightings->entries + SLOTS ? sightings->entries : entry + 1;
	/* The host's view of a frame counts, should the adapter have altered it. */
	if (!entry->key || observer >= BY_HOST_IN)
		describe(entry, sightings, packet, &headers);
	if (observer == BY_HOST_IN)
		sightings->unanswered_ns = 0;
	else if (observer == BY_ALL_RULE && sighting_is_owed_to_host(entry) &&
		 !entry->counts[BY_HOST_IN] && !sightings->unanswered_ns)
		sightings->unanswered_ns = now_ns;
	if (!entry->key) {
		if (sightings->crowded_ns && entry->kind <= KIND_ONE_TAG)
			return true;
		if (sightings->count == FULL)
			return false;
		if (++sightings->count == CROWDED)
			sightings->crowded_ns = now_ns;
		entry->key = key;
		entry->first_ns = now_ns;
	}
	entry->last_ns = now_ns;
	entry->counts[observer]++;
	entry->stamps_ns[observer] = packet->time_ns;
	if (observer != BY_PROTOCOL_RULES && observer != BY_PORT_RULES)
		entry->digests[observer] += (uint32_t)hash_bytes(0, packet->data, packet->caplen);
	if (observer < ADAPTER_OBSERVERS)
		entry->rings[observer] |= 1U << ring;
	return true;
}

static int compare_connections(const void *first, const void *second)
{
	const struct sighting *a = first, *b = second;

	return (a->connection > b->connection) - (a->connection < b->connection);
}

const struct sighting *sightings_skip_connection(const struct sightings *sightings,
						 const struct sighting *first)
{
	const struct sighting *end = first;

	while (end < sightings->entries + sightings->count && end->connection == first->connection)
		end++;
	return end;
}

static bool host_saw(const struct sighting *entry)
{
	return entry->counts[BY_HOST_IN] || entry->counts[BY_HOST_OUT];
}

static bool adapter_saw(const struct sighting *entry)
{
	return entry->counts[BY_ALL_RULE] || entry->counts[BY_SNIFFER];
}

/*
 * GRO, LRO and TSO show as a long packet that only the host saw, among shorter ones that only the
 * adapter saw. A loss on either side leaves just one of the two.
 */
static void mark_offloads(struct sighting *first, const struct sighting *end)
{
	uint32_t longest_whole[2] = { 0, 0 }, shortest_piece[2] = { UINT32_MAX, UINT32_MAX };

	for (const struct sighting *entry = first; entry < end; entry++) {
		unsigned way = entry->is_reply;

		if (!adapter_saw(entry))
			longest_whole[way] = MAX(longest_whole[way], entry->bytes);
		if (!host_saw(entry))
			shortest_piece[way] = MIN(shortest_piece[way], entry->bytes);
	}
	for (struct sighting *entry = first; entry < end; entry++)
		entry->is_offloaded =
			entry->connection && host_saw(entry) != adapter_saw(entry) &&
			longest_whole[entry->is_reply] > shortest_piece[entry->is_reply];
}

void sightings_finish(struct sightings *sightings, uint64_t from_ns, uint64_t until_ns,
		      uint64_t margin_ns)
{
	uint64_t common_until_ns =
		sightings->crowded_ns ? MIN(until_ns, sightings->crowded_ns - margin_ns) : until_ns;
	struct sighting *entries = sightings->entries, *end = entries;

	for (struct sighting *entry = entries; entry < entries + SLOTS; entry++) {
		if (!entry->key)
			continue;
		entry->is_inside =
			entry->first_ns > from_ns &&
			entry->last_ns < (entry->kind <= KIND_ONE_TAG ? common_until_ns : until_ns);
		*end++ = *entry;
	}
	qsort(entries, sightings->count, sizeof(*entries), compare_connections);
	for (struct sighting *first = entries; first < end;) {
		const struct sighting *next = sightings_skip_connection(sightings, first);

		mark_offloads(first, next);
		first += next - first;
	}
}
