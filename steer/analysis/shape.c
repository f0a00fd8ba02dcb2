#include "steer/analysis/shape.h"

#include "base/macros.h"
#include "base/net/protocols.h"

static const struct test unknown = { .kind = TEST_UNKNOWN };

static struct test verdict(bool holds)
{
	return (struct test){ .kind = holds ? TEST_ALWAYS : TEST_NEVER };
}

bool shape_holds(const struct shape *shape, const struct load *load)
{
	uint32_t end = shape_network_offset(shape);

	if (load->after_ipv4)
		end += PORTS_BYTES;
	else if (shape_has_family(shape) && shape->family != FAMILY_OTHER)
		end += (shape->family == FAMILY_IPV4 ? IPV4_BYTES : IPV6_BYTES) + PORTS_BYTES;
	else if (shape_has_family(shape) && shape->arp_addresses)
		end += ARP_BYTES;
	return (uint64_t)load->offset + load->bytes <= end;
}

static bool load_is(const struct load *load, uint32_t offset, uint32_t bytes)
{
	return load->offset == offset && load->bytes == bytes;
}

static bool load_within(const struct load *load, uint32_t offset, uint32_t bytes)
{
	return load->offset >= offset && (uint64_t)load->offset + load->bytes <= offset + bytes;
}

/*
 * The load is the field under a mask. The result is a range only if the mask drops nothing but low
 * bits, as in `ip[9] & 0xfc = 4`. The bounds are then extended over the dropped bits.
 */
static struct test test_field(enum field field, const struct load *load, struct range bounds)
{
	uint32_t dropped = field_max(field) ^ load->mask;
	uint32_t low = (bounds.low + dropped) & ~dropped, high = bounds.high | dropped;

	if (load->mask > field_max(field) || dropped & (dropped + 1))
		return unknown;
	if (low > high)
		return verdict(false);
	return (struct test){ .kind = TEST_RANGE, .field = field, .range = { low, high } };
}

static struct test test_address(uint32_t first, const struct load *load, uint32_t low,
				uint32_t high)
{
	uint32_t loose = low ^ high;

	/* One value, or an aligned block of them, as in `ip multicast`. */
	if (loose & (loose + 1) || low & loose)
		return unknown;
	if (low & ~load->mask)
		return verdict(false);
	return (struct test){ .kind = TEST_ADDRESS,
			      .first = first,
			      .bytes = load->bytes,
			      .value = low,
			      .mask = load->mask & ~loose };
}

/* The shape says that this EtherType is a tag's, so it is 0x8100, 0x88a8 or 0x9100. */
static struct test test_tag_kind(unsigned tag, const struct load *load, struct range bounds)
{
	int kind = tag_kind(bounds.low);

	if (load->mask != UINT16_MAX)
		return unknown;
	if (bounds.high < ETH_P_8021Q || bounds.low > ETH_P_QINQ1)
		return verdict(false);
	if (bounds.low <= ETH_P_8021Q && bounds.high >= ETH_P_QINQ1)
		return verdict(true);
	if (bounds.low == bounds.high && kind < 0)
		return verdict(false);
	if (bounds.low != bounds.high || tag >= 2)
		return unknown;
	return (struct test){ .kind = TEST_RANGE,
			      .field = tag ? FIELD_INNER_KIND : FIELD_OUTER_KIND,
			      .range = { kind, kind } };
}

/* The EtherType after the tags. The shape has fixed it, unless the family is FAMILY_OTHER. */
static struct test test_ethertype(enum family family, const struct load *load, struct range bounds)
{
	uint32_t type = (family == FAMILY_IPV4 ? ETH_P_IP : ETH_P_IPV6) & load->mask;

	if (family != FAMILY_OTHER)
		return verdict(bounds.low <= type && type <= bounds.high);
	if (load->mask == UINT16_MAX && bounds.low == bounds.high &&
	    (bounds.low == ETH_P_IP || bounds.low == ETH_P_IPV6 || tag_kind(bounds.low) >= 0))
		return verdict(false);
	return test_field(FIELD_ETHERTYPE, load, bounds);
}

/* On raw IP, libpcap tells the family by the version in the top four bits of the first byte. */
static struct test test_version(enum family family, struct range bounds)
{
	uint32_t version = family == FAMILY_IPV4 ? 0x40 : 0x60;

	if (family != FAMILY_OTHER)
		return verdict(bounds.low <= version && version <= bounds.high);
	if (bounds.low == bounds.high && (bounds.low == 0x40 || bounds.low == 0x60))
		return verdict(false);
	return unknown;
}

static struct test test_link_field(const struct shape *shape, const struct load *load,
				   struct range bounds)
{
	const struct layout *layout = &shape->layout;

	for (unsigned tag = 0; tag < shape->tags; tag++) {
		if (load_is(load, layout_type_offset(layout, tag), 2))
			return test_tag_kind(tag, load, bounds);
		if (tag < 2 && load_is(load, layout->header_bytes + tag * TAG_BYTES, 2))
			return test_field(tag ? FIELD_INNER_ID : FIELD_OUTER_ID, load, bounds);
	}
	if (shape_has_family(shape) && load_is(load, layout_type_offset(layout, shape->tags), 2))
		return test_ethertype(shape->family, load, bounds);
	return unknown;
}

static struct test test_ports(const struct load *load, uint32_t transport, struct range bounds)
{
	if (load_is(load, transport, 2))
		return test_field(FIELD_SRC_PORT, load, bounds);
	if (load_is(load, transport + 2, 2))
		return test_field(FIELD_DST_PORT, load, bounds);
	return unknown;
}

/* For loads of one or two bytes. */
static struct test test_small_field(const struct shape *shape, const struct load *load,
				    struct range bounds)
{
	uint32_t ip = shape_network_offset(shape);

	if (load->after_ipv4)
		return test_ports(load, ip, bounds);
	if (load->offset < ip)
		return test_link_field(shape, load, bounds);
	if (!shape_has_family(shape))
		return unknown;
	if (!shape->layout.has_type && load_is(load, 0, 1) && load->mask == 0xf0)
		return test_version(shape->family, bounds);
	if (shape->family == FAMILY_OTHER)
		return unknown;
	if (load_is(load, ip + (shape->family == FAMILY_IPV4 ? 9 : 6), 1))
		return test_field(FIELD_PROTOCOL, load, bounds);
	if (shape->family == FAMILY_IPV6)
		return test_ports(load, ip + IPV6_BYTES, bounds);
	return load_is(load, ip + 6, 2) ? test_field(FIELD_FRAGMENT, load, bounds) : unknown;
}

static int arp_address_of(const struct shape *shape, const struct load *load)
{
	if (load_is(load, shape_network_offset(shape) + ARP_SENDER_OFFSET, 4))
		return ADDRESS_SRC_IP;
	if (load_is(load, shape_network_offset(shape) + ARP_TARGET_OFFSET, 4))
		return ADDRESS_DST_IP;
	return -1;
}

/* Where the loaded bytes are in union addresses, or -1. */
static int address_of(const struct shape *shape, const struct load *load)
{
	uint32_t bytes = shape->family == FAMILY_IPV4 ? 4 : 16;
	uint32_t source = shape_network_offset(shape) + (shape->family == FAMILY_IPV4 ? 12 : 8);

	if (load->after_ipv4)
		return -1;
	if (shape->layout.has_macs && load_within(load, 0, 2 * ETH_ALEN))
		return ADDRESS_DST_MAC + (int)load->offset;
	if (!shape_has_family(shape))
		return -1;
	if (shape->family == FAMILY_OTHER)
		return shape->arp_addresses ? arp_address_of(shape, load) : -1;
	if (load_within(load, source, bytes))
		return ADDRESS_SRC_IP + (int)(load->offset - source);
	if (load_within(load, source + bytes, bytes))
		return ADDRESS_DST_IP + (int)(load->offset - source - bytes);
	return -1;
}

struct test shape_test(const struct shape *shape, const struct load *load, uint32_t low,
		       uint32_t high)
{
	int address = address_of(shape, load);

	high = MIN(high, load->mask);
	if (low > high || (!low && high == load->mask))
		return verdict(low <= high);
	if (address >= 0)
		return test_address(address, load, low, high);
	if (load->bytes > 2)
		return unknown;
	return test_small_field(shape, load, (struct range){ low, high });
}
