/*
 * Finds where a packet's headers end, for `snaplen headers`. It errs on the short side: what it
 * cannot vouch for as a header counts as payload. It keeps no state, so any thread may call.
 */
#ifndef RCAP_DECODE_PAYLOAD_H
#define RCAP_DECODE_PAYLOAD_H

#include "base/net/packet.h"

/* Never more than was captured, but at least the first byte, even of an unknown link type. */
uint32_t payload_offset(uint32_t linktype, const struct packet *packet);

bool payload_knows_link(uint32_t linktype);

#endif
