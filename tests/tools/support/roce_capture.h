/*
 * Writes the headers of simulated RoCE packets and pauses as pcapng. Hosts are numbered from 0, and
 * host n is 10.0.0.1 + n or 2001:db8::1 + n. Payloads and ICRCs are zeros. Exits 2 if a write
 * fails.
 */
#ifndef TESTS_TOOLS_SUPPORT_ROCE_CAPTURE_H
#define TESTS_TOOLS_SUPPORT_ROCE_CAPTURE_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum {
	WRITE_FIRST = 6,
	WRITE_MIDDLE,
	WRITE_LAST,
	WRITE_LAST_IMMEDIATE,
	WRITE_ONLY,
	WRITE_ONLY_IMMEDIATE,
	ACKNOWLEDGE = 17,
	CONGESTION_NOTICE = 0x81,
};
enum { SYNDROME_ACK = 0x1f, SYNDROME_SEQUENCE_NAK = 0x60 };
enum { HOST_ADDRESS_MAX = 46, FIRST_TTL = 64 };

struct roce_packet {
	uint64_t psn;		/* only its low 24 bits are sent */
	uint32_t qp;		/* the destination's */
	uint32_t message_bytes; /* for a RETH */
	uint32_t msn;		/* for an AETH */
	uint16_t from, to, port, payload_bytes;
	uint8_t opcode, syndrome, dscp, ttl;
	bool wants_ack, is_marked;
};

/* How the file tells of packets that the recorder lost. */
enum loss_statement { STATES_NOTHING, STATES_IN_STATISTICS, STATES_IN_DROPCOUNTS };

struct roce_capture {
	FILE *file;
	bool is_ipv6, is_tagged, in_microseconds;
	enum loss_statement statement;
	uint64_t bits_per_s;
	uint64_t lost; /* the caller counts these */
	uint64_t lost_stated, last_ns;
};

/* The caller has set the fields up to bits_per_s. */
void roce_capture_begin(struct roce_capture *capture);
void roce_capture_packet(struct roce_capture *capture, uint64_t time_ns,
			 const struct roce_packet *packet);
/* A pause from the host, or from its switch port. No quanta end the pause. */
void roce_capture_pause(struct roce_capture *capture, uint64_t time_ns, unsigned host,
			bool from_switch, unsigned priority, unsigned quanta);
/* Closes the file. */
void roce_capture_end(struct roce_capture *capture);

const char *roce_capture_address(const struct roce_capture *capture, unsigned host,
				 char text[HOST_ADDRESS_MAX]);

#endif
