#include "fleet/clickhouse/sql.h"

#include <endian.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/hex.h"

/* Returns where the new bytes go, with room for a NUL after them; or NULL. */
static char *extend(struct sql *sql, size_t bytes)
{
	if (!ARRAY_RESERVE(sql->text, sql->capacity, sql->length + bytes + 1)) {
		sql->lacks_memory = true;
		return NULL;
	}
	sql->length += bytes;
	return sql->text + sql->length - bytes;
}

static void add_bytes(struct sql *sql, const void *data, size_t bytes)
{
	char *to = extend(sql, bytes);

	if (to)
		*(char *)mempcpy(to, data, bytes) = '\0';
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
	char *digits;

	sql_add(sql, "unhex('");
	if ((digits = extend(sql, 2 * bytes)))
		hex_format(digits, data, bytes);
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
