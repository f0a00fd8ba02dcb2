/* Each step takes one carrier off, and leaves the EtherType of what follows, or 0. */
#include "base/flow/carriers.h"

#include "base/net/headers_walk.h"

enum { LINK_PPP = 9, LINK_PPP_HDLC = 50, ETHERTYPE_ARISTA = 0xd28b, CARRIERS_MAX = 4 };
enum { PPP_FRAMING = 0xff03, PPP_MPLS = 0x281, CONTROL_WORD_BYTES = 4, ARISTA_HEAD_BYTES = 4 };

static uint16_t take_word(struct headers *headers)
{
	const uint8_t *at = headers->flaw ? NULL : walk_take(headers, 2);

	return at ? load_be16(at) : 0;
}

static uint16_t take_ppp(struct headers *headers)
{
	uint16_t protocol = take_word(headers);

	switch (protocol == PPP_FRAMING ? take_word(headers) : protocol) {
	case PPP_IPV4:
		return ETH_P_IP;
	case PPP_IPV6:
		return ETH_P_IPV6;
	case PPP_MPLS:
		return ETH_P_MPLS_UC;
	default:
		return 0;
	}
}

/* Only its first four bits say what is under the labels (RFC 4385). */
static uint16_t take_mpls(struct headers *headers)
{
	const uint8_t *label;

	while ((label = walk_take(headers, MPLS_LABEL_BYTES)) && !(label[2] & 1))
		;
	if (!label || !headers->rest.captured)
		return 0;
	if (*headers->rest.data >> 4)
		return *headers->rest.data >> 4 == 6 ? ETH_P_IPV6 : ETH_P_IP;
	walk_take(headers, CONTROL_WORD_BYTES + 2 * ETH_ALEN);
	return take_word(headers);
}

/* Its format gives four bytes of seconds or two, and four of nanoseconds. */
static uint16_t take_arista(struct headers *headers)
{
	const uint8_t *head = walk_take(headers, ARISTA_HEAD_BYTES);

	if (head)
		walk_take(headers, head[3] >> 4 == 1 ? 8 : 6);
	return take_word(headers);
}

static uint16_t take_carrier(struct headers *headers)
{
	switch (headers->ethertype) {
	case ETH_P_PPP_SES:
		walk_take(headers, PPPOE_BYTES - 2);
		return take_ppp(headers);
	case ETH_P_MPLS_UC:
	case ETH_P_MPLS_MC:
		return take_mpls(headers);
	case ETHERTYPE_ARISTA:
		return take_arista(headers);
	default:
		return 0;
	}
}

void carriers_walk(struct headers *headers, uint32_t linktype)
{
	bool is_ppp = linktype == LINK_PPP || linktype == LINK_PPP_HDLC;

	for (unsigned i = 0; i < CARRIERS_MAX && !headers->flaw && !headers->ip_version; i++) {
		headers->ethertype = is_ppp && !i ? take_ppp(headers) : take_carrier(headers);
		walk_tags(headers, VIEW_HOST);
		if (headers->ethertype == ETH_P_IP)
			walk_ipv4(headers, VIEW_HOST);
		else if (headers->ethertype == ETH_P_IPV6)
			walk_ipv6(headers, VIEW_HOST);
	}
}
