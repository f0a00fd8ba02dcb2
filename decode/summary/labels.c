#include "decode/summary/labels.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/bytes.h"
#include "base/net/checksum.h"

enum { FORMATTED_MAX = 256 };

char *show_format(char *at, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	vsnprintf(at, FORMATTED_MAX, fmt, args);
	va_end(args);
	return at + strlen(at);
}

const char *address_text(char text[INET6_ADDRSTRLEN], unsigned version, const uint8_t *address)
{
	*(version == 4 ? text_ipv4(text, address) : text_ipv6(text, address)) = '\0';
	return text;
}

char *show_bits(char *at, const struct name *names, unsigned bits)
{
	char *start = at;

	for (; names->text; names++)
		if (bits & names->number)
			at = text_put(at == start ? at : text_put(at, ", "), names->text);
	return at == start ? text_put(at, "none") : at;
}

char *show_bytes(char *at, const uint8_t *data, size_t bytes)
{
	for (size_t i = 0; i < bytes; i++)
		at = text_hex(at, data[i], 2);
	return at;
}

/* A right checksum makes the sum all ones, so adding what the sum lacks corrects the field. */
struct checked_sum checksum_of(uint32_t start, const uint8_t *data, uint32_t bytes, unsigned offset)
{
	uint16_t lack = (uint16_t)~checksum_add(start, data, bytes);

	return (struct checked_sum){ load_be16(data + offset), checksum_add(lack, data + offset, 2),
				     !lack };
}

bool checksum_of_transport(struct checked_sum *checksum, const struct subject *subject,
			   uint32_t bytes, unsigned offset)
{
	const struct headers *headers = subject->headers;
	uint32_t address_bytes = headers->ip_version == 4 ? 4 : 16, pseudo;

	if (headers->more_fragments || bytes > headers->rest.captured)
		return false;
	pseudo = checksum_add(headers->protocol + bytes, headers->source, address_bytes);
	pseudo = checksum_add(pseudo, subject->final_destination, address_bytes);
	*checksum = checksum_of(pseudo, headers->rest.data, bytes, offset);
	return true;
}

char *show_sum_verdict(char *at, const struct subject *subject, const char *protocol,
		       uint32_t bytes, unsigned offset)
{
	struct checked_sum checksum;

	if (!checksum_of_transport(&checksum, subject, bytes, offset))
		return at;
	if (checksum.is_right)
		return text_put(text_put(text_put(at, "["), protocol), " sum ok] ");
	return show_format(at, "[bad %s cksum 0x%04x -> 0x%04x!] ", protocol, checksum.found,
			   checksum.right);
}
