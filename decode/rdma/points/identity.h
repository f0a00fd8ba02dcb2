/*
 * What stays the same about a packet on its way, and so tells it again at another capture point.
 * Any thread may call.
 */
#ifndef RCAP_DECODE_RDMA_POINTS_IDENTITY_H
#define RCAP_DECODE_RDMA_POINTS_IDENTITY_H

#include "base/net/packet.h"
#include "decode/rdma/findings.h"

enum packet_role {
	ROLE_NONE, /* it follows no path; of these, only a pause frame has a fingerprint */
	ROLE_TCP,  /* offloads cut segments anew, so one that is missing need not be lost */
	ROLE_CNP,
	ROLE_UNRELIABLE,
	/* These are sent again if they are lost. */
	ROLE_REQUEST,
	ROLE_READ_RESPONSE,
	ROLE_ACK,
	ROLE_NAK,
};

struct packet_identity {
	/* Hashes: of the packet, of one direction of its connection, and of its two hosts. */
	uint64_t fingerprint, flow, hosts;
	uint32_t psn;
	uint32_t ecn_at; /* the byte in which `ecn_bits` would mark it as congested */
	uint8_t ecn_bits, role, ttl;
	bool is_congested;
	bool is_reversed; /* it goes from the higher address to the lower */
};

/* Returns how many of the packet's bytes the analysis can need. */
uint32_t identity_read(struct packet_identity *identity, uint64_t seed, uint32_t linktype,
		       const struct packet *packet);

/* For a packet that has a role. The lower address comes first. */
void identity_word_hosts(char hosts[2][RDMA_ADDRESS_TEXT_MAX], uint32_t linktype,
			 const struct packet *packet);

#endif
