#include "decode/rdma/points/identity.h"

#include <linux/if_ether.h>

#include "base/hash.h"
#include "decode/rdma/rdma.h"
#include "decode/rdma/state.h"

enum { TCP_IDENTITY_BYTES = 16, PAYLOAD_KEPT_BYTES = 32 };

struct parsed {
	struct rdma_frame frame;
	const uint8_t *source, *destination;
	unsigned address_bytes;
};

static enum packet_role role_of(const struct roce *roce)
{
	if (roce->kind == ROCE_CNP)
		return ROLE_CNP;
	if (roce->transport != TRANSPORT_RC && roce->transport != TRANSPORT_XRC)
		return ROLE_UNRELIABLE;
	if (roce->kind < ROCE_READ_RESPONSE)
		return ROLE_REQUEST;
	if (roce->kind == ROCE_READ_RESPONSE)
		return ROLE_READ_RESPONSE;
	return roce->answer == ANSWER_ACK ? ROLE_ACK : ROLE_NAK;
}

static enum packet_role parse(struct parsed *parsed, uint32_t linktype, const struct packet *packet)
{
	const struct headers *headers = &parsed->frame.headers;
	const struct roce *roce = &parsed->frame.roce;

	frame_read(&parsed->frame, linktype, packet);
	if (parsed->frame.kind == FRAME_ROCE) {
		parsed->source = roce->source;
		parsed->destination = roce->destination;
		parsed->address_bytes = roce->address_bytes;
		return role_of(roce);
	}
	if (parsed->frame.kind != FRAME_TCP || slice_check(&headers->rest, TCP_IDENTITY_BYTES))
		return ROLE_NONE;
	parsed->source = headers->source;
	parsed->destination = headers->destination;
	parsed->address_bytes = headers->ip_version == 4 ? 4 : 16;
	return ROLE_TCP;
}

static bool is_reversed(const struct parsed *parsed)
{
	return memcmp(parsed->source, parsed->destination, parsed->address_bytes) > 0;
}

static void read_ip(struct packet_identity *identity, const struct headers *headers,
		    const struct packet *packet)
{
	identity->ttl = headers->ip[headers->ip_version == 4 ? 8 : 7];
	identity->is_congested = headers->ecn == ECN_CE;
	identity->ecn_at = (uint32_t)(headers->ip + 1 - packet->data);
	identity->ecn_bits = headers->ip_version == 4 ? ECN_CE : ECN_CE << 4;
}

/* With no IP header, the mark is FECN on InfiniBand, and in the GRH in RoCE version 1. */
static void read_mark(struct packet_identity *identity, const struct rdma_frame *frame,
		      const struct packet *packet)
{
	bool is_fecn = frame->roce.version == INFINIBAND_VERSION;
	const uint8_t *byte = is_fecn ? frame->infiniband.fecn : frame->headers.rest.data + 1;

	identity->is_congested = frame->roce.congested;
	identity->ecn_at = (uint32_t)(byte - packet->data);
	identity->ecn_bits = is_fecn ? FECN_BIT : ECN_CE << 4;
}

static void read_tcp(struct packet_identity *identity, const struct slice *tcp)
{
	identity->flow = hash_mix(identity->flow, UINT64_C(1) << 32 | load32(tcp->data));
	identity->fingerprint =
		hash_mix(hash_bytes(identity->flow, tcp->data, TCP_IDENTITY_BYTES), tcp->length);
}

/* No payload is hashed, since the points may have cut it at different lengths. */
static void read_roce(struct packet_identity *identity, const struct rdma_frame *frame)
{
	const struct roce *roce = &frame->roce;
	const uint8_t *ip = frame->headers.ip;
	uint64_t id = ip && frame->headers.ip_version == 4 ? load_be16(ip + 4) : 0;
	uint64_t what = (uint64_t)roce->opcode << 8 | roce->answer << 5 | roce->answer_code;

	identity->psn = roce->psn;
	identity->flow = hash_mix(identity->flow, roce->qp);
	identity->fingerprint =
		hash_mix(hash_mix(identity->flow, id << 48 | what << 32 | roce->psn),
			 (uint64_t)roce->source_qp << 32 | roce->payload_bytes);
}

static void read_pause(struct packet_identity *identity, uint64_t seed,
		       const struct rdma_frame *frame)
{
	const struct pause *pause = &frame->pause;
	uint64_t hash = hash_mix(hash_bytes(seed, frame->sender, ETH_ALEN), pause->priorities);

	identity->fingerprint =
		hash_bytes(hash, (const uint8_t *)pause->quanta, sizeof(pause->quanta));
}

uint32_t identity_read(struct packet_identity *identity, uint64_t seed, uint32_t linktype,
		       const struct packet *packet)
{
	struct parsed parsed;
	const struct headers *headers = &parsed.frame.headers;
	uint64_t from, to;

	*identity = (struct packet_identity){ .role = (uint8_t)parse(&parsed, linktype, packet) };
	if (parsed.frame.kind == FRAME_PAUSE && parsed.frame.sender)
		read_pause(identity, seed, &parsed.frame);
	if (!identity->role)
		return MIN(packet->caplen, 2 * RDMA_HEADER_BYTES);
	from = hash_bytes(seed, parsed.source, parsed.address_bytes);
	to = hash_bytes(seed, parsed.destination, parsed.address_bytes);
	identity->is_reversed = is_reversed(&parsed);
	identity->hosts = hash_mix(hash_mix(seed, MIN(from, to)), MAX(from, to));
	identity->flow = hash_mix(identity->hosts, identity->is_reversed);
	if (headers->ip)
		read_ip(identity, headers, packet);
	else
		read_mark(identity, &parsed.frame, packet);
	if (identity->role == ROLE_TCP) {
		read_tcp(identity, &headers->rest);
		return packet->caplen;
	}
	read_roce(identity, &parsed.frame);
	if (parsed.frame.roce.cm_message)
		return packet->caplen;
	return MIN(packet->caplen,
		   (uint32_t)(parsed.frame.roce.payload - packet->data) + PAYLOAD_KEPT_BYTES);
}

void identity_word_hosts(char hosts[2][RDMA_ADDRESS_TEXT_MAX], uint32_t linktype,
			 const struct packet *packet)
{
	struct half_key key;
	struct parsed parsed;

	if (!parse(&parsed, linktype, packet))
		return;
	key_set_addresses(&key, parsed.source, parsed.destination, parsed.address_bytes);
	write_address(hosts[is_reversed(&parsed)], key.source);
	write_address(hosts[!is_reversed(&parsed)], key.destination);
}
