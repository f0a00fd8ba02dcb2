#include "engine/input/flow_query.h"

#include "base/net/protocols.h"
#include "engine/input/filter_query.h"

static struct number_range exactly(uint16_t number)
{
	return (struct number_range){ number, number };
}

/* The index has no keys for what MPLS and PPPoE carry. */
static int add_carriers(struct index_query *query, bool inner)
{
	static const uint16_t types[] = { ETH_P_MPLS_UC, ETH_P_MPLS_MC, ETH_P_PPP_SES };
	struct query_term term = { .family_row = ROW_NOT_IP, .inner = inner };

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		term.ethertype = exactly(types[i]);
		if (index_query_add(query, &term))
			return -1;
	}
	return 0;
}

static int add_flow(struct index_query *query, const struct flow_tuple *tuple, bool inner)
{
	struct query_term hosts = { .family_row = tuple->ip_version == 4 ? ROW_IPV4 : ROW_IPV6,
				    .ports = { { 0, UINT16_MAX }, { 0, UINT16_MAX } },
				    .protocol = exactly(tuple->protocol),
				    .inner = inner };
	struct query_term whole;

	for (unsigned end = 0; end < 2; end++) {
		memcpy(hosts.prefixes[end].address, tuple->addresses[end],
		       sizeof(*tuple->addresses));
		hosts.prefixes[end].bits = tuple->ip_version == 4 ? 32 : 128;
	}
	whole = hosts;
	if (tuple->protocol == IPPROTO_TCP || tuple->protocol == IPPROTO_UDP)
		for (unsigned end = 0; end < 2; end++)
			whole.ports[end] = exactly(tuple->ports[end]);
	if (index_query_add(query, &whole))
		return -1;
	/* The index has the protocol of the fixed header. Later IPv4 fragments it finds itself. */
	for (unsigned protocol = 0; protocol <= UINT8_MAX; protocol++) {
		hosts.protocol = exactly((uint16_t)protocol);
		if ((tuple->ip_version == 6 ? is_ipv6_extension((uint8_t)protocol)
					    : protocol == IPPROTO_AH) &&
		    index_query_add(query, &hosts))
			return -1;
	}
	return 0;
}

void query_ask_for_flows(struct index_query *query, const struct flow_ids *ids,
			 const struct tunnel_set *tunnels)
{
	struct index_query flows = {
		.window = query->window,
		.link_kinds = link_kind_bit(LINK_ETHERNET) | link_kind_bit(LINK_RAW) |
			      link_kind_bit(LINK_SLL) | link_kind_bit(LINK_SLL2),
	};
	struct error ignored;
	bool failed = query_add_decap(&flows, tunnels, &ignored);

	for (unsigned inner = 0; inner < 2; inner++) {
		failed |= add_carriers(&flows, inner) != 0;
		for (unsigned i = 0; i < ids->count; i++)
			failed |= add_flow(&flows, &ids->tuples[i], inner) != 0;
	}
	index_query_destroy(failed ? &flows : query);
	if (!failed)
		*query = flows;
}
