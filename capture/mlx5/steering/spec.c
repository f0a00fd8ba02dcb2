#include "capture/mlx5/steering/spec.h"

#include <net/ethernet.h>
#include <netinet/in.h>

#include "base/bytes.h"
#include "base/net/layout.h"
#include "base/net/rss_class.h"
#include "capture/mlx5/cqe.h"

static void append(struct flow_rule_spec *request, const void *spec, uint16_t size)
{
	memcpy(request->specs + (request->attr.size - sizeof(request->attr)), spec, size);
	request->attr.size += size;
	request->attr.num_of_specs++;
}

static void fill_ethernet(struct ibv_flow_eth_filter *filter, const struct match_fields *fields)
{
	memcpy(filter->dst_mac, fields->dst_mac, sizeof(filter->dst_mac));
	memcpy(filter->src_mac, fields->src_mac, sizeof(filter->src_mac));
	filter->ether_type = htobe16(fields->ethertype);
}

static void fill_ipv4(struct ibv_flow_ipv4_ext_filter *filter, const struct match_fields *fields)
{
	filter->src_ip = load32(fields->src_ip);
	filter->dst_ip = load32(fields->dst_ip);
	filter->proto = fields->protocol;
}

static void fill_ipv6(struct ibv_flow_ipv6_filter *filter, const struct match_fields *fields)
{
	memcpy(filter->src_ip, fields->src_ip, sizeof(filter->src_ip));
	memcpy(filter->dst_ip, fields->dst_ip, sizeof(filter->dst_ip));
	filter->next_hdr = fields->protocol;
}

static void fill_ports(struct ibv_flow_tcp_udp_filter *filter, const struct match_fields *fields)
{
	filter->src_port = htobe16(fields->src_port);
	filter->dst_port = htobe16(fields->dst_port);
}

/* Padding is zeroed too, since the kernel takes any bit that it does not know for a request. */
static void begin(struct ibv_flow_spec *spec, enum ibv_flow_spec_type type, uint16_t size)
{
	memset(spec, 0, sizeof(*spec));
	spec->hdr.type = type;
	spec->hdr.size = size;
}

/* `layer` is 0 or IBV_FLOW_SPEC_INNER. */
static void append_ip(struct flow_rule_spec *request, const struct match *rule, unsigned layer)
{
	struct ibv_flow_spec spec;

	if (rule->value.ethertype == ETHERTYPE_IP) {
		begin(&spec, IBV_FLOW_SPEC_IPV4_EXT | layer, sizeof(spec.ipv4_ext));
		fill_ipv4(&spec.ipv4_ext.val, &rule->value);
		fill_ipv4(&spec.ipv4_ext.mask, &rule->mask);
		append(request, &spec, spec.hdr.size);
	} else if (rule->value.ethertype == ETHERTYPE_IPV6) {
		begin(&spec, IBV_FLOW_SPEC_IPV6 | layer, sizeof(spec.ipv6));
		fill_ipv6(&spec.ipv6.val, &rule->value);
		fill_ipv6(&spec.ipv6.mask, &rule->mask);
		append(request, &spec, spec.hdr.size);
	}
}

/* It needs no spec for the tunnel itself, and verbs has none for GENEVE. */
static void append_inner(struct flow_rule_spec *request, const struct rss_traffic *traffic)
{
	struct match inner = {
		.value = { .ethertype = traffic->ethertype, .protocol = traffic->protocol },
		.mask.protocol = UINT8_MAX,
	};

	append_ip(request, &inner, IBV_FLOW_SPEC_INNER);
}

static void append_headers(struct flow_rule_spec *request, const struct flow_entry *entry,
			   uint16_t vlan_id)
{
	const struct match *rule = &entry->part;
	struct ibv_flow_spec spec;

	begin(&spec, IBV_FLOW_SPEC_ETH, sizeof(spec.eth));
	/* A trap whose first spec names a multicast address would lose its priority (Linux
	 * fs.c:flow_is_multicast_only). So the first is empty, and the second overwrites it. */
	if (rule->action != MATCH_COPY && rule->value.dst_mac[0] & 1)
		append(request, &spec, spec.hdr.size);
	fill_ethernet(&spec.eth.val, &rule->value);
	fill_ethernet(&spec.eth.mask, &rule->mask);
	if (entry->omits_ethertype)
		spec.eth.val.ether_type = spec.eth.mask.ether_type = 0;
	/* Unmasked, it matches tagged and untagged frames alike. */
	spec.eth.val.vlan_tag = htobe16(vlan_id);
	spec.eth.mask.vlan_tag = htobe16(vlan_id ? VLAN_ID_MASK : 0);
	append(request, &spec, spec.hdr.size);

	append_ip(request, rule, 0);

	/* Only where it is needed, since a rule with this spec misses fragments. */
	if (rule->mask.src_port || rule->mask.dst_port) {
		begin(&spec,
		      rule->value.protocol == IPPROTO_TCP ? IBV_FLOW_SPEC_TCP : IBV_FLOW_SPEC_UDP,
		      sizeof(spec.tcp_udp));
		fill_ports(&spec.tcp_udp.val, &rule->value);
		fill_ports(&spec.tcp_udp.mask, &rule->mask);
		append(request, &spec, spec.hdr.size);
	}
}

void flow_rule_spec_build(struct flow_rule_spec *request, const struct flow_entry *entry,
			  const struct rdma_port *port, uint16_t priority,
			  struct ibv_counters *counters)
{
	struct ibv_flow_spec spec;

	memset(request, 0, sizeof(*request));
	request->attr.type = IBV_FLOW_ATTR_NORMAL;
	request->attr.size = sizeof(request->attr);
	request->attr.priority = priority;
	request->attr.port = port->number;
	append_headers(request, entry, port->vlan_id);
	if (entry->part.mask.inner)
		append_inner(request, &rss_classes[rss_class_of(&entry->part)]);

	/*
	 * DONT_TRAP lets the frame go on to the later tables, and so to the host. Such a rule gets
	 * no tag, which the host might find in skb->mark.
	 */
	if (entry->rule.action == MATCH_COPY) {
		request->attr.flags = IBV_FLOW_ATTR_FLAGS_DONT_TRAP;
	} else if (entry->rule.action == MATCH_TAKE) {
		begin(&spec, IBV_FLOW_SPEC_ACTION_TAG, sizeof(spec.flow_tag));
		spec.flow_tag.tag_id = FLOW_TAG_TRAPPED;
		append(request, &spec, spec.hdr.size);
	} else {
		begin(&spec, IBV_FLOW_SPEC_ACTION_DROP, sizeof(spec.drop));
		append(request, &spec, spec.hdr.size);
	}
	if (counters) {
		begin(&spec, IBV_FLOW_SPEC_ACTION_COUNT, sizeof(spec.flow_count));
		spec.flow_count.counters = counters;
		append(request, &spec, spec.hdr.size);
	}
}
