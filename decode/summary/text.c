#include "decode/summary/text.h"

#include "base/bytes.h"

enum { IPV6_GROUPS = 8 };

char *text_digits(char *at, uint32_t value, unsigned digits)
{
	for (unsigned i = digits; i--; value /= 10)
		at[i] = (char)('0' + value % 10);
	return at + digits;
}

char *text_decimal(char *at, uint32_t value)
{
	unsigned digits = 1;

	for (uint64_t limit = 10; limit <= value; limit *= 10)
		digits++;
	return text_digits(at, value, digits);
}

char *text_hex(char *at, uint32_t value, unsigned digits)
{
	for (unsigned i = digits; i--; value >>= 4)
		at[i] = "0123456789abcdef"[value & 0xf];
	return at + digits;
}

char *text_hardware_address(char *at, const uint8_t *address, unsigned bytes)
{
	for (unsigned i = 0; i < bytes; i++)
		at = text_hex(i ? text_put(at, ":") : at, address[i], 2);
	return at;
}

char *text_ipv4(char *at, const uint8_t address[4])
{
	for (unsigned i = 0; i < 4; i++)
		at = text_decimal(i ? text_put(at, ".") : at, address[i]);
	return at;
}

static char *put_groups(char *at, const uint8_t *address, size_t from, size_t to)
{
	for (size_t i = from; i < to; i++) {
		unsigned group = load_be16(address + 2 * i);

		at = text_hex(i > from ? text_put(at, ":") : at, group,
			      1U + (group > 0xf) + (group > 0xff) + (group > 0xfff));
	}
	return at;
}

char *text_ipv6(char *at, const uint8_t address[16])
{
	size_t gap_end = 0, gap = 0, zeroes = 0;

	if (!load64(address) && load_be32(address + 8) == 0xffff)
		return text_ipv4(text_put(at, "::ffff:"), address + 12);
	for (size_t i = 0; i < IPV6_GROUPS; i++) {
		zeroes = load16(address + 2 * i) ? 0 : zeroes + 1;
		if (zeroes > gap) {
			gap = zeroes;
			gap_end = i + 1;
		}
	}
	if (gap < 2)
		return put_groups(at, address, 0, IPV6_GROUPS);
	at = text_put(put_groups(at, address, 0, gap_end - gap), "::");
	return put_groups(at, address, gap_end, IPV6_GROUPS);
}
