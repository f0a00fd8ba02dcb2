#include "base/unicode.h"

/* By the length of a sequence: the first code that needs it, and the marks of its first byte. */
static const uint32_t first_code[] = { 0, 0, 0x80, 0x800, 0x10000 };
static const uint8_t lead_marks[] = { 0, 0, 0xc0, 0xe0, 0xf0 };

static bool is_character(uint32_t code)
{
	return code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
}

unsigned unicode_decode(const char *text, uint32_t *code)
{
	const uint8_t *bytes = (const uint8_t *)text;
	unsigned count = 1 + (*bytes >= 0xc0) + (*bytes >= 0xe0) + (*bytes >= 0xf0);
	uint32_t value = *bytes ^ lead_marks[count];

	*code = *bytes < 0x80 ? *bytes : UNICODE_INVALID;
	if (count == 1)
		return 1;
	for (unsigned i = 1; i < count; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return 1;
		value = value << 6 | (bytes[i] & 0x3f);
	}
	if (value < first_code[count] || !is_character(value))
		return 1;
	*code = value;
	return count;
}

unsigned unicode_encode(uint32_t code, char *text)
{
	unsigned count = 1;

	if (!is_character(code))
		code = UNICODE_INVALID;
	while (count < UNICODE_BYTES_MAX && code >= first_code[count + 1])
		count++;
	for (unsigned i = count - 1; i; i--, code >>= 6)
		text[i] = (char)(0x80 | (code & 0x3f));
	text[0] = (char)(lead_marks[count] | code);
	return count;
}

const char *unicode_skip(const char *text, size_t characters)
{
	uint32_t code;

	for (; *text && characters; characters--)
		text += unicode_decode(text, &code);
	return text;
}

/* Unicode's bidirectional controls, and its line and paragraph separators. */
static bool moves_text(uint32_t code)
{
	return code == 0x61c || code == 0x200e || code == 0x200f ||
	       (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

bool unicode_is_printable(uint32_t code)
{
	return code >= ' ' && (code < 0x7f || code >= 0xa0) && code != UNICODE_INVALID &&
	       !moves_text(code);
}
