/* The walk as an ordinary function, for the callers of base/net/headers.h. */
#include "base/net/headers_walk.h"

void headers_parse(struct headers *headers, uint32_t linktype, const struct packet *packet)
{
	headers_walk(headers, linktype, packet, VIEW_HOST);
}
