#include "base/net/layout.h"

#include "base/net/packet.h"
#include "base/net/protocols.h"

struct layout layout_of(uint32_t linktype)
{
	struct layout typed = { .known = true, .has_type = true };

	switch (linktype) {
	case LINK_ETHERNET:
		typed.has_macs = true;
		typed.type_offset = MAC_PAIR_BYTES;
		typed.header_bytes = ETH_HLEN;
		return typed;
	case LINK_SLL:
		typed.type_offset = 14;
		typed.header_bytes = SLL_BYTES;
		return typed;
	case LINK_SLL2:
		typed.header_bytes = SLL2_BYTES;
		return typed;
	default:
		return (struct layout){ .known = linktype == LINK_RAW };
	}
}
