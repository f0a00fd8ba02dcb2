/* A busy link ends tens of thousands of records a second, and a search reads millions. */
#include "format/flow/line.h"

#include <arpa/inet.h>

#include "base/flow/community_id.h"
#include "base/macros.h"

enum { DIGITS_MAX = 20 };

static ALWAYS_INLINE char *put(char *at, const char *text)
{
	return mempcpy(at, text, strlen(text));
}

static char *put_number(char *at, uint64_t number)
{
	char digits[2 * DIGITS_MAX] = "", *end = digits + DIGITS_MAX, *first = end;

	do
		*--first = (char)('0' + number % 10);
	while (number /= 10);
	memcpy(at, first, DIGITS_MAX); /* a fixed size is quicker, and more keys follow */
	return at + (end - first);
}

static char *put_address(char *at, const struct flow_tuple *tuple, unsigned end)
{
	const uint8_t *address = tuple->addresses[end];

	if (!tuple->ip_version)
		return put(at, "null");
	if (tuple->ip_version == 4) {
		for (unsigned i = 0; i < 4; i++)
			at = put_number(put(at, i ? "." : "\""), address[i]);
	} else {
		at = put(at, "\"");
		at += strlen(inet_ntop(AF_INET6, address, at, INET6_ADDRSTRLEN));
	}
	return put(at, "\"");
}

char *flow_line_write(char *at, const struct flow_record *record)
{
	const struct flow_tuple *tuple = &record->tuple;

	at = put_number(put(at, FLOW_LINE_START), record->first_ns);
	at = put_number(put(at, ",\"last_ns\":"), record->last_ns);
	at = put(at, ",\"protocol\":");
	at = tuple->ip_version ? put_number(at, tuple->protocol) : put(at, "null");
	at = put_address(put(at, ",\"src\":"), tuple, FLOW_SRC);
	at = put_number(put(at, ",\"src_port\":"), tuple->ports[FLOW_SRC]);
	at = put_address(put(at, ",\"dst\":"), tuple, FLOW_DST);
	at = put_number(put(at, ",\"dst_port\":"), tuple->ports[FLOW_DST]);
	at = put_number(put(at, ",\"packets\":"), record->packets[FLOW_SRC]);
	at = put_number(put(at, ",\"bytes\":"), record->bytes[FLOW_SRC]);
	at = put_number(put(at, ",\"reverse_packets\":"), record->packets[FLOW_DST]);
	at = put_number(put(at, ",\"reverse_bytes\":"), record->bytes[FLOW_DST]);
	at = put_number(put(at, ",\"tcp_flags\":"), record->tcp_flags);
	at = put(at, ",\"community_id\":");
	if (flow_has_community_id(tuple))
		at = put(community_id_format(tuple, put(at, "\"")) + COMMUNITY_ID_LENGTH, "\"");
	else
		at = put(at, "null");
	at = put_number(put(at, ",\"ethertype\":"), tuple->ethertype);
	at = put(at, ",\"vlans\":[");
	for (unsigned i = 0; i < FLOW_VLANS_MAX && tuple->vlans[i]; i++)
		at = put_number(put(at, i ? "," : ""), tuple->vlans[i]);
	at = put(at, "],\"tunnel_ids\":[");
	for (unsigned i = 0; i < tuple->tunnel_count; i++)
		at = put_number(put(at, i ? "," : ""), tuple->tunnel_ids[i]);
	return put(at, "]}\n");
}

/* It never moves past the newline. */
struct line_cursor {
	const char *at, *newline;
	bool is_sound;
};

static ALWAYS_INLINE bool accept_text(struct line_cursor *cursor, const char *text)
{
	size_t bytes = strlen(text);

	if ((size_t)(cursor->newline - cursor->at) < bytes || memcmp(cursor->at, text, bytes) != 0)
		return false;
	cursor->at += bytes;
	return true;
}

static ALWAYS_INLINE void expect(struct line_cursor *cursor, const char *text)
{
	cursor->is_sound &= accept_text(cursor, text);
}

static ALWAYS_INLINE uint64_t read_number(struct line_cursor *cursor, const char *before,
					  uint64_t most)
{
	uint64_t number = 0;
	const char *first;

	expect(cursor, before);
	for (first = cursor->at; (unsigned)(*cursor->at - '0') < 10; cursor->at++)
		number = number * 10 + (unsigned)(*cursor->at - '0');
	cursor->is_sound &= cursor->at > first && number <= most;
	if (UNLIKELY(cursor->at - first >= DIGITS_MAX))
		cursor->is_sound &= cursor->at - first == DIGITS_MAX &&
				    memcmp(first, "18446744073709551615", DIGITS_MAX) <= 0;
	return number;
}

/* Returns the IP version, or 0 for null. */
static uint8_t read_address(struct line_cursor *cursor, uint8_t address[16])
{
	char text[INET6_ADDRSTRLEN] = "";
	struct line_cursor ipv4;
	const char *quote;

	if (accept_text(cursor, "null"))
		return 0;
	expect(cursor, "\"");
	ipv4 = *cursor;
	for (unsigned i = 0; i < 4; i++)
		address[i] = (uint8_t)read_number(&ipv4, i ? "." : "", UINT8_MAX);
	if (ipv4.is_sound && accept_text(&ipv4, "\"")) {
		*cursor = ipv4;
		return 4;
	}
	quote = memchr(cursor->at, '"', MIN((size_t)(cursor->newline - cursor->at), sizeof(text)));
	if (quote) {
		memcpy(text, cursor->at, (size_t)(quote - cursor->at));
		cursor->at = quote + 1;
	}
	cursor->is_sound &= inet_pton(AF_INET6, text, address) == 1;
	return 6;
}

static void read_ends(struct line_cursor *cursor, struct flow_tuple *tuple)
{
	expect(cursor, ",\"protocol\":");
	if (!accept_text(cursor, "null"))
		tuple->protocol = (uint8_t)read_number(cursor, "", UINT8_MAX);
	expect(cursor, ",\"src\":");
	tuple->ip_version = read_address(cursor, tuple->addresses[FLOW_SRC]);
	tuple->ports[FLOW_SRC] = (uint16_t)read_number(cursor, ",\"src_port\":", UINT16_MAX);
	expect(cursor, ",\"dst\":");
	if (read_address(cursor, tuple->addresses[FLOW_DST]) != tuple->ip_version)
		cursor->is_sound = false;
	tuple->ports[FLOW_DST] = (uint16_t)read_number(cursor, ",\"dst_port\":", UINT16_MAX);
}

static void read_tenant(struct line_cursor *cursor, struct flow_tuple *tuple)
{
	tuple->ethertype = (uint16_t)read_number(cursor, ",\"ethertype\":", UINT16_MAX);
	expect(cursor, ",\"vlans\":[");
	for (unsigned i = 0; i < FLOW_VLANS_MAX && *cursor->at != ']'; i++)
		tuple->vlans[i] = (uint16_t)read_number(cursor, i ? "," : "", UINT16_MAX);
	expect(cursor, "],\"tunnel_ids\":[");
	for (unsigned i = 0; i < FLOW_TUNNELS_MAX && *cursor->at != ']'; i++)
		tuple->tunnel_ids[tuple->tunnel_count++] =
			(uint32_t)read_number(cursor, i ? "," : "", UINT32_MAX);
	expect(cursor, "]");
}

bool flow_line_read(const char *line, const char *newline, struct flow_record *record)
{
	struct line_cursor cursor = { line, newline, true };

	*record = (struct flow_record){ 0 };
	record->first_ns = read_number(&cursor, FLOW_LINE_START, UINT64_MAX);
	record->last_ns = read_number(&cursor, ",\"last_ns\":", UINT64_MAX);
	read_ends(&cursor, &record->tuple);
	record->packets[FLOW_SRC] = read_number(&cursor, ",\"packets\":", UINT64_MAX);
	record->bytes[FLOW_SRC] = read_number(&cursor, ",\"bytes\":", UINT64_MAX);
	record->packets[FLOW_DST] = read_number(&cursor, ",\"reverse_packets\":", UINT64_MAX);
	record->bytes[FLOW_DST] = read_number(&cursor, ",\"reverse_bytes\":", UINT64_MAX);
	record->tcp_flags = (uint8_t)read_number(&cursor, ",\"tcp_flags\":", UINT8_MAX);
	expect(&cursor, ",\"community_id\":");
	if (accept_text(&cursor, "null")) {
		record->tuple.lacks_ports = record->tuple.ip_version;
	} else {
		expect(&cursor, "\"");
		cursor.at += MIN(newline - cursor.at, COMMUNITY_ID_LENGTH);
		expect(&cursor, "\"");
	}
	read_tenant(&cursor, &record->tuple);
	return cursor.is_sound && (*cursor.at == ',' || cursor.at + 1 == newline) &&
	       newline[-1] == '}' && record->first_ns <= record->last_ns;
}

uint64_t flow_line_first_ns(const char *line)
{
	const char *digits = line + strlen(FLOW_LINE_START);

	return read_number(&(struct line_cursor){ digits, digits, true }, "", UINT64_MAX);
}
