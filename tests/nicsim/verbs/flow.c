/* Commands on flow rules and flow counters. */
#include <endian.h>
#include <netinet/in.h>
#include <string.h>

#include "tests/nicsim/card/eswitch.h"
#include "tests/nicsim/verbs/verbs.h"

enum { SPECS_MAX = 10, TAG_BITS = 24, FLOW_LABEL_BITS = 20 };

/* A spec's value or mask. A short one, such as the first IPv4 form, ends in zeroes. */
union filter {
	struct ib_uverbs_flow_eth_filter eth;
	struct ib_uverbs_flow_ipv4_filter ipv4;
	struct ib_uverbs_flow_ipv6_filter ipv6;
	struct ib_uverbs_flow_tcp_udp_filter ports;
	uint8_t bytes[sizeof(struct ib_uverbs_flow_ipv6_filter)];
};

struct spec {
	union filter value, mask;
};

#define TAKE(field, member) \
	do { \
		memcpy(&rule->value.field, &spec->value.member, sizeof(spec->value.member)); \
		memcpy(&rule->mask.field, &spec->mask.member, sizeof(spec->mask.member)); \
	} while (0)

static int protocol_set(struct call *call, struct rule *rule, uint8_t value, uint8_t mask)
{
	if (!mask)
		return 0;
	if (rule->mask.protocol && (rule->mask.protocol != mask || rule->value.protocol != value))
		return refuse(call, EINVAL, "two specs name different protocols");
	rule->value.protocol = value;
	rule->mask.protocol = mask;
	return 0;
}

static int eth_add(struct call *call, struct rule *rule, const struct spec *spec)
{
	if (spec->mask.eth.ether_type && spec->mask.eth.ether_type != UINT16_MAX)
		return refuse(call, EINVAL, "ether_type is partly masked");
	TAKE(dst_mac, eth.dst_mac);
	TAKE(src_mac, eth.src_mac);
	TAKE(ether_type, eth.ether_type);
	TAKE(vlan_tag, eth.vlan_tag);
	rule->value.has_c_tag = rule->mask.has_c_tag = !!spec->mask.eth.vlan_tag;
	return 0;
}

static int ipv4_add(struct call *call, struct rule *rule, const struct spec *spec)
{
	if (spec->mask.ipv4.ttl || spec->mask.ipv4.flags)
		return refuse(call, EOPNOTSUPP, "the card cannot match ttl or flags");
	rule->value.ip_version = 4;
	rule->mask.ip_version = UINT8_MAX;
	TAKE(src_ip, ipv4.src_ip);
	TAKE(dst_ip, ipv4.dst_ip);
	TAKE(traffic_class, ipv4.tos);
	return protocol_set(call, rule, spec->value.ipv4.proto, spec->mask.ipv4.proto);
}

static int ipv6_add(struct call *call, struct rule *rule, const struct spec *spec)
{
	if (spec->mask.ipv6.hop_limit)
		return refuse(call, EOPNOTSUPP, "the card cannot match hop_limit");
	if (be32toh(spec->mask.ipv6.flow_label) >> FLOW_LABEL_BITS)
		return refuse(call, EINVAL, "a flow label has 20 bits");
	rule->value.ip_version = 6;
	rule->mask.ip_version = UINT8_MAX;
	TAKE(src_ip, ipv6.src_ip);
	TAKE(dst_ip, ipv6.dst_ip);
	TAKE(flow_label, ipv6.flow_label);
	TAKE(traffic_class, ipv6.traffic_class);
	return protocol_set(call, rule, spec->value.ipv6.next_hdr, spec->mask.ipv6.next_hdr);
}

/*
 * With no port masked, the driver's parse_flow_attr() gives the card nothing but the IP header's
 * protocol to match, and fragments have that.
 */
static int ports_add(struct call *call, struct rule *rule, const struct spec *spec,
		     uint8_t protocol)
{
	TAKE(src_port, ports.src_port);
	TAKE(dst_port, ports.dst_port);
	rule->value.has_ports = spec->mask.ports.src_port || spec->mask.ports.dst_port;
	rule->mask.has_ports = rule->value.has_ports;
	return protocol_set(call, rule, protocol, UINT8_MAX);
}

static int match_add(struct call *call, struct rule *rule,
		     const struct ib_uverbs_flow_spec_hdr *header)
{
	size_t bytes = (header->size - sizeof(*header)) / 2;
	const uint8_t *body = (const uint8_t *)(header + 1);
	struct spec spec;

	if (bytes > sizeof(spec.value))
		return refuse(call, EINVAL, "a spec is too long");
	memset(&spec, 0, sizeof(spec));
	memcpy(&spec.value, body, bytes);
	memcpy(&spec.mask, body + bytes, bytes);
	for (size_t i = 0; i < bytes; i++)
		if (spec.value.bytes[i] & ~spec.mask.bytes[i])
			return refuse(call, EINVAL, "a value has a bit outside its mask");
	switch (header->type & ~IBV_FLOW_SPEC_INNER) {
	case IBV_FLOW_SPEC_ETH:
		return eth_add(call, rule, &spec);
	case IBV_FLOW_SPEC_IPV4: /* IPV4_EXT arrives under this type too */
		return ipv4_add(call, rule, &spec);
	case IBV_FLOW_SPEC_IPV6:
		return ipv6_add(call, rule, &spec);
	case IBV_FLOW_SPEC_TCP:
		return ports_add(call, rule, &spec, IPPROTO_TCP);
	case IBV_FLOW_SPEC_UDP:
		return ports_add(call, rule, &spec, IPPROTO_UDP);
	default:
		return refuse(call, EOPNOTSUPP, "tunnel and ESP specs are not modelled");
	}
}

static int inner_add(struct call *call, struct rule *rule,
		     const struct ib_uverbs_flow_spec_hdr *header)
{
	struct rule inner = { .value = fields_of_inner(&rule->value),
			      .mask = fields_of_inner(&rule->mask) };
	int result = match_add(call, &inner, header);
	struct fields kept;

	if (result)
		return result;
	if (!call->nic->switches[SW_TUNNEL_OFFLOADS])
		return refuse(call, EINVAL, "firmware that parses no tunnels has no inner fields");
	fields_set_inner(&rule->value, &inner.value);
	fields_set_inner(&rule->mask, &inner.mask);
	kept = fields_of_inner(&rule->mask);
	if (memcmp(&kept, &inner.mask, sizeof(kept)) != 0)
		return refuse(call, EOPNOTSUPP,
			      "of inner fields, only addresses, protocol and ports are modelled");
	return 0;
}

static int spec_add(struct call *call, struct rule *rule,
		    const struct ib_uverbs_flow_spec_hdr *header)
{
	const struct ib_uverbs_flow_spec_action_count *count = (const void *)header;
	const struct ib_uverbs_flow_spec_action_tag *tag = (const void *)header;

	switch (header->type) {
	case IBV_FLOW_SPEC_ACTION_TAG:
		rule->tag = tag->tag_id;
		return rule->tag >> TAG_BITS ? refuse(call, EINVAL, "a tag has 24 bits") : 0;
	case IBV_FLOW_SPEC_ACTION_DROP:
		rule->drops = true;
		return 0;
	case IBV_FLOW_SPEC_ACTION_COUNT:
		if (rule->counters)
			return refuse(call, EINVAL, "a rule has one counter at most");
		rule->counters = object_find(call->context, count->handle, COUNTERS);
		return rule->counters ? 0 : refuse(call, EINVAL, "no such counters");
	default:
		return (header->type & IBV_FLOW_SPEC_INNER ? inner_add : match_add)(call, rule,
										    header);
	}
}

/* The driver's flow_is_multicast_only(), which looks at the first spec alone. */
static bool names_multicast(const struct rule *rule)
{
	if (rule->value.ip_version == 4)
		return IN_MULTICAST(load_be32(rule->value.dst_ip));
	return rule->value.dst_mac[0] & 1;
}

static int specs_read(struct call *call, struct rule *rule, unsigned count)
{
	size_t at = sizeof(struct ib_uverbs_create_flow);
	unsigned ip_type;

	rule->table = 2 * rule->priority + !rule->dont_trap;
	for (unsigned i = 0; i < count; i++) {
		const struct ib_uverbs_flow_spec_hdr *header = (void *)(call->in.data + at);
		int result;

		if (at + sizeof(*header) > call->in.bytes || header->size < sizeof(*header) ||
		    at + header->size > call->in.bytes)
			return refuse(call, EINVAL, "the specs do not fit their request");
		result = spec_add(call, rule, header);
		if (result)
			return result;
		if (!i && !rule->dont_trap && names_multicast(rule))
			rule->table = MULTICAST_TABLE;
		at += header->size;
	}
	ip_type = rule->value.ip_version == 4 ? ETH_P_IP : ETH_P_IPV6;
	if (rule->mask.ip_version && rule->mask.ether_type[0] &&
	    load_be16(rule->value.ether_type) != ip_type)
		return refuse(call, EINVAL, "ether_type is at odds with the IP spec");
	return 0;
}

/* What to count arrives with the first flow that uses the counters. */
static int counters_describe(struct call *call, struct counters *counters)
{
	VIEW(request, mlx5_ib_create_flow, driver_in);
	const struct mlx5_ib_flow_counters_data *data = request->data;

	if (!request->ncounters_data != !!counters->object.users)
		return refuse(call, EINVAL, "counters are described once, by their first flow");
	if (counters->object.users)
		return 0;
	if (data->ncounters > COUNTER_POINTS_MAX)
		return refuse(call, EINVAL, "too many counter points for the model");
	counters->point_count = data->ncounters;
	if (memory_read(call->caller->tid, counters->points, (uintptr_t)data->counters_data,
			data->ncounters * sizeof(*counters->points)))
		return refuse(call, EFAULT, "the counter points are not mapped");
	for (unsigned i = 0; i < counters->point_count; i++)
		if (counters->points[i].description >= COUNT_OF(counters->values))
			return refuse(call, EINVAL, "only packets and bytes are counted");
	return 0;
}

static int firmware_check(struct call *call, const struct rule *rule)
{
	const int64_t *switches = call->nic->switches;

	if (rule->is_sniffer && switches[SW_NO_SNIFFER])
		return refuse(call, EOPNOTSUPP, "the firmware has no sniffer tables");
	if (rule->dont_trap && switches[SW_NO_DONT_TRAP])
		return refuse(call, EOPNOTSUPP, "the firmware lacks nic_rx_multi_path_tirs");
	if (rule->dont_trap && rule->counters && switches[SW_NO_COUNTED_COPIES])
		return refuse(call, EOPNOTSUPP, "the firmware cannot count a DONT_TRAP rule");
	if (rule->mask.protocol && rule->mask.protocol != UINT8_MAX &&
	    switches[SW_NO_PROTOCOL_MASKS])
		return refuse(call, EINVAL, "the firmware matches only whole protocols");
	return 0;
}

static int rule_read(struct call *call, struct rule *rule)
{
	VIEW(in, ib_uverbs_create_flow, in);
	const struct ib_uverbs_flow_attr *attr = &in->flow_attr;
	int result;

	rule->qp = object_find(call->context, in->qp_handle, QP);
	rule->priority = attr->priority;
	rule->dont_trap = attr->flags & IBV_FLOW_ATTR_FLAGS_DONT_TRAP;
	rule->is_sniffer = attr->type == IBV_FLOW_ATTR_SNIFFER;
	rule->is_elsewhere = call->context->is_idle || attr->port != device_port(call->nic);
	if (!rule->qp || !attr->port || attr->port > eswitch_count_ports(call->nic->switches))
		return refuse(call, EINVAL, "no such QP or port");
	/* In switchdev mode only ordinary rules match on their port (fs.c:_create_flow_rule). */
	if (call->nic->switches[SW_SWITCHDEV] && rule->is_sniffer)
		rule->is_elsewhere = call->context->is_idle;
	else if (call->nic->switches[SW_SWITCHDEV] &&
		 eswitch_vport(call->nic->switches, attr->port) == VPORT_UNUSED)
		return refuse(call, EINVAL, "the port represents no vport");
	rule->is_elsewhere |= call->nic->switches[SW_UPLINK_RULES_MISS] && !rule->is_sniffer;
	if (attr->num_of_specs > SPECS_MAX)
		return refuse(call, EINVAL, "a rule has 10 specs at most");
	if (attr->type != IBV_FLOW_ATTR_NORMAL && !rule->is_sniffer)
		return refuse(call, rule->dont_trap ? EINVAL : EOPNOTSUPP,
			      "default rules cannot have DONT_TRAP, and are not modelled");
	if (attr->flags & ~IBV_FLOW_ATTR_FLAGS_DONT_TRAP)
		return refuse(call, EOPNOTSUPP, "no flag but DONT_TRAP is modelled");
	if (rule->priority > PRIORITY_MAX)
		return refuse(call, ENOMEM, "priorities end at 15");
	/* A sniffer's specs and actions are silently ignored. */
	result = rule->is_sniffer ? 0 : specs_read(call, rule, attr->num_of_specs);
	if (!result)
		result = firmware_check(call, rule);
	return result || !rule->counters ? result : counters_describe(call, rule->counters);
}

static void flow_release(struct object *object)
{
	steering_remove(&object->context->nic->steering, (struct flow *)object);
}

int create_flow(struct call *call)
{
	VIEW(out, ib_uverbs_create_flow_resp, out);
	int result = require_net_raw(call);
	struct rule rule = { 0 };
	struct flow *flow;

	if (!result)
		result = rule_read(call, &rule);
	if (result)
		return result;
	flow = object_new(call->context, FLOW, sizeof(*flow));
	flow->rule = rule;
	result = steering_add(&call->nic->steering, flow);
	if (result) {
		object_destroy(&flow->object);
		return refuse(call, -result,
			      result == -EEXIST ? "the same match is there with another action"
						: "the flow table is full");
	}
	flow->object.release = flow_release;
	object_use(&flow->object, &rule.qp->object);
	if (rule.counters)
		object_use(&flow->object, &rule.counters->object);
	out->flow_handle = flow->object.handle;
	return 0;
}

int destroy_flow(struct call *call)
{
	VIEW(in, ib_uverbs_destroy_flow, in);
	const struct flow *flow = object_find(call->context, in->flow_handle, FLOW);
	struct rq *rq;

	/*
	 * The last chance to see that a buffer went before its rule, if no frame came to show it.
	 */
	if (flow && !flow->rule.drops && flow->rule.qp->object.users == 1) {
		TAILQ_FOREACH(rq, &call->nic->rqs, link)
			if (qp_leads_to(flow->rule.qp, rq))
				rq_check_buffers(rq, NULL);
	}
	return destroy(call, in->flow_handle, FLOW);
}

static uint32_t counters_handle(const struct call *call)
{
	uint64_t handle;

	memcpy(&handle, call->in.data, sizeof(handle));
	return handle;
}

int create_counters(struct call *call)
{
	const struct object *counters;
	uint64_t handle;

	if (call->nic->switches[SW_NO_COUNTERS])
		return refuse(call, EOPNOTSUPP, "the device has no flow counters");
	counters = object_new(call->context, COUNTERS, sizeof(struct counters));
	handle = counters->handle;
	memcpy(call->out.data, &handle, sizeof(handle));
	return 0;
}

int read_counters(struct call *call)
{
	const struct counters *counters =
		object_find(call->context, counters_handle(call), COUNTERS);
	uint64_t *values = (void *)call->out.data;

	if (!counters)
		return refuse(call, EINVAL, "no such counters");
	if (!counters->object.users) /* as in Linux's uverbs_std_types_counters.c */
		return refuse(call, EINVAL, "counters can be read only while a flow uses them");
	for (unsigned i = 0; i < counters->point_count; i++) {
		const struct mlx5_ib_flow_counters_desc *point = &counters->points[i];

		if (point->index >= call->out.bytes / sizeof(*values))
			return refuse(call, EINVAL, "the buffer is too short for the points");
		values[point->index] += counters->values[point->description];
	}
	return 0;
}

int destroy_counters(struct call *call)
{
	return destroy(call, counters_handle(call), COUNTERS);
}
