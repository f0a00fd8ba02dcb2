/*
 * Builds IPFIX messages (RFC 7011) that each fit one UDP datagram. Few collectors add up two-way
 * records, so each direction of a flow record is a data record of its own. Any thread may call.
 */
#ifndef RCAP_FORMAT_FLOW_IPFIX_H
#define RCAP_FORMAT_FLOW_IPFIX_H

#include "base/flow/record.h"

/* With IPv6's and UDP's headers, that is the least MTU of IPv6. */
enum { IPFIX_MESSAGE_MAX = 1232 };

/* All zeroes is an empty one. */
struct ipfix_message {
	uint64_t packets; /* that its records stand for */
	uint16_t records, bytes;
	uint16_t set_at; /* where its last set begins, or 0 */
	uint8_t data[IPFIX_MESSAGE_MAX];
};

/* Adds what one end sent, as metered with COUNT_IP_BYTES. False if the message is full. */
bool ipfix_add(struct ipfix_message *message, const struct flow_record *record, unsigned sender);
/* Fills an empty message with the templates of all records. */
void ipfix_add_templates(struct ipfix_message *message);

/* Writes the header. The sequence number counts the data records of all earlier messages. */
void ipfix_seal(struct ipfix_message *message, uint32_t domain, uint32_t sequence, uint64_t now_ns);

#endif
