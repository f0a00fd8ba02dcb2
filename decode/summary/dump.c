#include "decode/summary/dump.h"

#include "base/macros.h"
#include "decode/summary/text.h"

enum { ROW_BYTES = 16, ROW_COLUMNS = ROW_BYTES / 2 * 5 };

static char *put_offset(char *at, const char *indent, size_t offset)
{
	at = text_put(text_put(text_put(at, "\n"), indent), "0x");
	return text_put(text_hex(at, (uint32_t)offset, offset >> 16 ? 5 : 4), ": ");
}

static char *put_row(char *at, const uint8_t *data, size_t bytes)
{
	for (size_t i = 0; i < bytes; i++)
		at = text_hex(i % 2 ? at : text_put(at, " "), data[i], 2);
	return at;
}

char *dump_hex(char *at, const char *indent, const uint8_t *data, size_t bytes)
{
	for (size_t done = 0; done < bytes; done += ROW_BYTES)
		at = put_row(put_offset(at, indent, done), data + done,
			     MIN(bytes - done, (size_t)ROW_BYTES));
	return at;
}

char *dump_hex_and_text(char *at, const uint8_t *data, size_t bytes)
{
	for (size_t done = 0; done < bytes; done += ROW_BYTES) {
		size_t count = MIN(bytes - done, (size_t)ROW_BYTES);

		at = put_offset(at, "\t", done);
		put_row(memset(at, ' ', ROW_COLUMNS + 2), data + done, count);
		at += ROW_COLUMNS + 2;
		for (const uint8_t *byte = data + done; byte < data + done + count; byte++)
			*at++ = (char)(*byte > ' ' && *byte <= '~' ? *byte : '.');
	}
	return at;
}

char *dump_text(char *at, const uint8_t *data, size_t bytes)
{
	if (bytes)
		*at++ = '\n';
	for (size_t i = 0; i < bytes; i++) {
		uint8_t byte = data[i];

		/* tcpdump takes a return in the last two bytes, too, for the end of a line. */
		if (byte == '\r' && (i + 2 >= bytes || data[i + 1] == '\n'))
			continue;
		*at++ = (char)((byte >= ' ' && byte <= '~') || byte == '\t' || byte == '\n' ? byte
											    : '.');
	}
	return at;
}
