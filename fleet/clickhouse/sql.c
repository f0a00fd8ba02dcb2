#include "fleet/clickhouse/sql.h"

#include <endian.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"

static void add_bytes(struct sql *sql, const void *data, size_t bytes)
{
	if (!ARRAY_RESERVE(sql->text, sql->capacity, sql->length + bytes + 1)) {
		sql->lacks_memory = true;
		return;
	}
	*(char *)mempcpy(sql->text + sql->length, data, bytes) = '\0';
	sql->length += bytes;
}

void sql_add(struct sql *sql, const char *fmt, ...)
{
	va_list arguments;
	char *text;
	int length;

	va_start(arguments, fmt);
	length = vasprintf(&text, fmt, arguments);
	va_end(arguments);
	if (length < 0) {
		sql->lacks_memory = true;
		return;
	}
	add_bytes(sql, text, (size_t)length);
	free(text);
}

void sql_add_string(struct sql *sql, const void *data, size_t bytes)
{
	static const char digits[] = "0123456789abcdef";

	sql_add(sql, "unhex('");
	for (const uint8_t *at = data; bytes--; at++)
		add_bytes(sql, (char[]){ digits[*at >> 4], digits[*at & 15] }, 2);
	sql_add(sql, "')");
}

void sql_add_text(struct sql *sql, const char *words, const char *text)
{
	sql_add(sql, "%s", words);
	sql_add_string(sql, text, strlen(text));
}

void sql_add_binary_number(struct sql *sql, uint64_t value, size_t bytes)
{
	value = htole64(value);
	add_bytes(sql, &value, bytes);
}

void sql_add_binary_text(struct sql *sql, const char *text)
{
	size_t length = strlen(text), left = length;

	for (; left > 0x7f; left >>= 7)
		sql_add_binary_number(sql, (left & 0x7f) | 0x80, 1);
	sql_add_binary_number(sql, left, 1);
	add_bytes(sql, text, length);
}
