#include "format/flow/ipfix.h"

#include "base/macros.h"

enum { VERSION = 10, HEAD_BYTES = 16, SET_HEAD_BYTES = 4, TEMPLATE_SET = 2, FIRST_TEMPLATE = 256 };
enum { RECORD_BYTES_MAX = 80 };

/* Information elements, by their numbers at IANA. */
enum ipfix_element {
	IP_OCTETS = 1,
	PACKETS = 2,
	PROTOCOL = 4,
	TCP_FLAGS = 6,
	SOURCE_PORT = 7,
	SOURCE_IPV4 = 8,
	DESTINATION_PORT = 11,
	DESTINATION_IPV4 = 12,
	SOURCE_IPV6 = 27,
	DESTINATION_IPV6 = 28,
	ICMP_TYPE_CODE_IPV4 = 32,
	VLAN = 58,
	ICMP_TYPE_CODE_IPV6 = 139,
	START_MS = 152,
	END_MS = 153,
	ETHERTYPE = 256,
	FRAME_OCTETS = 352,
};

enum ipfix_template { PLAIN_IPV4, PLAIN_IPV6, ICMP_IPV4, ICMP_IPV6, NOT_IP, TEMPLATES };

/* Sets of templates. */
enum {
	IN_PLAIN = 1 << PLAIN_IPV4 | 1 << PLAIN_IPV6,
	IN_IPV4 = 1 << PLAIN_IPV4 | 1 << ICMP_IPV4,
	IN_IPV6 = 1 << PLAIN_IPV6 | 1 << ICMP_IPV6,
	IN_ALL = (1 << TEMPLATES) - 1,
};

static const struct ipfix_field {
	enum ipfix_element element;
	uint16_t bytes;
	unsigned templates;
} fields[] = {
	{ START_MS, 8, IN_ALL },
	{ END_MS, 8, IN_ALL },
	{ IP_OCTETS, 8, IN_IPV4 | IN_IPV6 },
	{ FRAME_OCTETS, 8, 1 << NOT_IP },
	{ PACKETS, 8, IN_ALL },
	{ VLAN, 2, IN_ALL },
	{ ETHERTYPE, 2, 1 << NOT_IP },
	{ SOURCE_IPV4, 4, IN_IPV4 },
	{ DESTINATION_IPV4, 4, IN_IPV4 },
	{ SOURCE_IPV6, 16, IN_IPV6 },
	{ DESTINATION_IPV6, 16, IN_IPV6 },
	{ PROTOCOL, 1, IN_IPV4 | IN_IPV6 },
	{ SOURCE_PORT, 2, IN_PLAIN },
	{ DESTINATION_PORT, 2, IN_PLAIN },
	{ TCP_FLAGS, 1, IN_PLAIN }, /* 2 would say that the upper bits were seen (RFC 9565) */
	{ ICMP_TYPE_CODE_IPV4, 2, 1 << ICMP_IPV4 },
	{ ICMP_TYPE_CODE_IPV6, 2, 1 << ICMP_IPV6 },
};

#define FOR_EACH_FIELD(field, template) \
	for (const struct ipfix_field *(field) = fields; (field) < fields + ARRAY_SIZE(fields); \
	     (field)++) \
		if ((field)->templates >> (template) & 1)

static enum ipfix_template template_for(const struct flow_tuple *tuple)
{
	if (tuple->ip_version == 4)
		return tuple->protocol == IPPROTO_ICMP ? ICMP_IPV4 : PLAIN_IPV4;
	if (tuple->ip_version == 6)
		return tuple->protocol == IPPROTO_ICMPV6 ? ICMP_IPV6 : PLAIN_IPV6;
	return NOT_IP;
}

static void put(struct ipfix_message *message, const void *value, uint16_t bytes)
{
	memcpy(message->data + message->bytes, value, bytes);
	message->bytes += bytes;
}

static void put_number(struct ipfix_message *message, uint64_t number, uint16_t bytes)
{
	number = htobe64(number);
	put(message, (const uint8_t *)(&number + 1) - bytes, bytes);
}

static void begin_set(struct ipfix_message *message, uint16_t id)
{
	message->set_at = message->bytes = MAX(message->bytes, HEAD_BYTES);
	put_number(message, (uint32_t)id << 16, SET_HEAD_BYTES);
}

static void update_set_length(struct ipfix_message *message)
{
	store_be16(message->data + message->set_at + 2, message->bytes - message->set_at);
}

/* A type that has a partner has no code but 0. */
static uint16_t icmp_type_and_code(const struct flow_tuple *tuple, unsigned sender)
{
	uint16_t type = tuple->ports[sender];

	return (uint16_t)(type << 8 |
			  (flow_icmp_partner(tuple->protocol, type) < 0 ? tuple->ports[!sender]
									: 0));
}

static uint64_t number_for(enum ipfix_element element, const struct flow_record *record,
			   unsigned sender)
{
	const struct flow_tuple *tuple = &record->tuple;

	switch (element) {
	case START_MS:
		return record->first_ns / NS_PER_MS;
	case END_MS:
		return record->last_ns / NS_PER_MS;
	case IP_OCTETS:
	case FRAME_OCTETS:
		return record->bytes[sender];
	case PACKETS:
		return record->packets[sender];
	case VLAN:
		return tuple->vlans[0];
	case ETHERTYPE:
		return tuple->ethertype;
	case PROTOCOL:
		return tuple->protocol;
	case SOURCE_PORT:
		return tuple->ports[sender];
	case DESTINATION_PORT:
		return tuple->ports[!sender];
	case TCP_FLAGS:
		return record->tcp_flags_sent[sender];
	default:
		return icmp_type_and_code(tuple, sender);
	}
}

bool ipfix_add(struct ipfix_message *message, const struct flow_record *record, unsigned sender)
{
	enum ipfix_template template = template_for(&record->tuple);
	uint16_t id = (uint16_t)(FIRST_TEMPLATE + template);

	if (message->bytes + SET_HEAD_BYTES + RECORD_BYTES_MAX > IPFIX_MESSAGE_MAX)
		return false;
	if (!message->set_at || load_be16(message->data + message->set_at) != id)
		begin_set(message, id);
	FOR_EACH_FIELD(field, template) {
		enum ipfix_element element = field->element;

		if (element == SOURCE_IPV4 || element == SOURCE_IPV6)
			put(message, record->tuple.addresses[sender], field->bytes);
		else if (element == DESTINATION_IPV4 || element == DESTINATION_IPV6)
			put(message, record->tuple.addresses[!sender], field->bytes);
		else
			put_number(message, number_for(element, record, sender), field->bytes);
	}
	update_set_length(message);
	message->records++;
	message->packets += record->packets[sender];
	return true;
}

void ipfix_add_templates(struct ipfix_message *message)
{
	begin_set(message, TEMPLATE_SET);
	for (unsigned template = 0; template <TEMPLATES; template ++) {
		unsigned count = 0;

		FOR_EACH_FIELD(field, template)
			count++;
		put_number(message, FIRST_TEMPLATE + template, 2);
		put_number(message, count, 2);
		FOR_EACH_FIELD(field, template) {
			put_number(message, field->element, 2);
			put_number(message, field->bytes, 2);
		}
	}
	update_set_length(message);
}

void ipfix_seal(struct ipfix_message *message, uint32_t domain, uint32_t sequence, uint64_t now_ns)
{
	store_be16(message->data, VERSION);
	store_be16(message->data + 2, message->bytes);
	store_be32(message->data + 4, (uint32_t)(now_ns / NS_PER_S));
	store_be32(message->data + 8, sequence);
	store_be32(message->data + 12, domain);
}
