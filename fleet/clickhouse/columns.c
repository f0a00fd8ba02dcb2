#include "fleet/clickhouse/columns.h"

#include <limits.h>
#include <stdlib.h>

#include "base/bytes.h"

void columns_list(const struct table_column *columns, enum column_use use, struct sql *sql)
{
	for (const struct table_column *it = columns; it->name; it++) {
		bool is_text = it->kind == COLUMN_TEXT || it->kind == COLUMN_STRING;

		sql_add(sql, use == COLUMNS_TO_SELECT && is_text ? "%shex(%s)" : "%s%s",
			it > columns ? ", " : "", it->name);
		if (use == COLUMNS_TO_CREATE && is_text)
			sql_add(sql, " String");
		else if (use == COLUMNS_TO_CREATE)
			sql_add(sql, " UInt%zu", 8 * it->bytes);
	}
}

void columns_write(const struct table_column *columns, const void *item, struct sql *rows)
{
	for (const struct table_column *it = columns; it->name; it++) {
		const void *field = (const char *)item + it->offset;

		if (it->kind == COLUMN_NUMBER)
			sql_add_binary_number(rows, it->bytes == 8 ? load64(field) : load32(field),
					      it->bytes);
		else if (it->kind == COLUMN_FLAG)
			sql_add_binary_number(rows, *(const bool *)field, 1);
		else if (it->kind == COLUMN_TEXT)
			sql_add_binary_text(rows, field);
		else
			sql_add_binary_text(rows, *(const char *const *)field ?: "");
	}
}

bool columns_read(const struct table_column *columns, struct answer_row *row, void *item)
{
	char text[2 * PATH_MAX];
	bool fits = true;

	for (const struct table_column *it = columns; it->name; it++) {
		void *field = (char *)item + it->offset;

		if (it->kind == COLUMN_NUMBER && it->bytes == 8) {
			*(uint64_t *)field = answer_take_number(row);
		} else if (it->kind == COLUMN_NUMBER) {
			store32(field, (uint32_t)answer_take_number(row));
		} else if (it->kind == COLUMN_FLAG) {
			*(bool *)field = answer_take_number(row);
		} else if (it->kind == COLUMN_TEXT) {
			answer_take_text(row, field, it->bytes);
		} else {
			answer_take_text(row, text, sizeof(text));
			fits &= !!(*(char **)field = strdup(text));
		}
	}
	return fits;
}

void columns_free(const struct table_column *columns, void *item)
{
	for (const struct table_column *it = columns; it->name; it++)
		if (it->kind == COLUMN_STRING)
			free(*(char **)(void *)((char *)item + it->offset));
}
