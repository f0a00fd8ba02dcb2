#include "decode/summary/labels.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/bytes.h"

enum { FORMATTED_MAX = 256 };

char *word_format(char *at, const char *fmt, ...)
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

char *word_bits(char *at, const struct name *names, unsigned bits)
{
	char *start = at;

	for (; names->text; names++)
		if (bits & names->number)
			at = text_put(at == start ? at : text_put(at, ", "), names->text);
	return at == start ? text_put(at, "none") : at;
}

char *word_bytes(char *at, const uint8_t *data, size_t bytes)
{
	for (size_t i = 0; i < bytes; i++)
		at = text_hex(at, data[i], 2);
	return at;
}

static uint64_t add_words(const uint8_t *data, uint32_t bytes)
{
	uint64_t sum = bytes % 2 ? (unsigned)data[bytes - 1] << 8 : 0;

	for (size_t i = 0; i + 1 < bytes; i += 2)
		sum += load_be16(data + i);
	return sum;
}

static uint16_t fold(uint64_t sum)
{
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return (uint16_t)sum;
}

static struct checked_sum judge(uint64_t sum, const uint8_t *field)
{
	uint16_t lack = (uint16_t)~fold(sum), found = load_be16(field);

	return (struct checked_sum){ found, fold((uint64_t)found + lack), !lack };
}

struct checked_sum checksum_of(const uint8_t *data, uint32_t bytes, unsigned offset)
{
	return judge(add_words(data, bytes), data + offset);
}

bool checksum_of_transport(struct checked_sum *checksum, const struct subject *subject,
			   uint32_t bytes, unsigned offset)
{
	const struct headers *headers = subject->headers;
	uint32_t address_bytes = headers->ip_version == 4 ? 4 : 16;

	if (headers->more_fragments || bytes > headers->rest.captured)
		return false;
	*checksum = judge(add_words(headers->source, address_bytes) +
				  add_words(subject->final_destination, address_bytes) +
				  headers->protocol + bytes + add_words(headers->rest.data, bytes),
			  headers->rest.data + offset);
	return true;
}
