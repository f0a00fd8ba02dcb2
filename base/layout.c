#include "base/layout.h"

#include "base/packet.h"

struct layout layout_of(uint32_t linktype)
{
	struct layout typed = { .known = true, .has_type = true };

	switch (linktype) {
	case LINK_ETHERNET:
		typed.has_macs = true;
		typed.type_offset = 12;
		typed.header_bytes = 14;
		return typed;
	case LINK_SLL:
		typed.type_offset = 14;
		typed.header_bytes = 16;
		return typed;
	case LINK_SLL2:
		typed.header_bytes = 20;
		return typed;
	default:
		return (struct layout){ .known = linktype == LINK_RAW };
	}
}
