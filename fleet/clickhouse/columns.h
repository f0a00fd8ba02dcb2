/*
 * Lists that tie a table's columns to the fields of a struct, for making, writing and reading it.
 */
#ifndef RCAP_FLEET_CLICKHOUSE_COLUMNS_H
#define RCAP_FLEET_CLICKHOUSE_COLUMNS_H

#include "fleet/clickhouse/answer.h"
#include "fleet/clickhouse/sql.h"

enum column_kind {
	COLUMN_NUMBER, /* unsigned, of the field's size */
	COLUMN_FLAG,   /* bool */
	COLUMN_TEXT,   /* an array */
	COLUMN_STRING, /* a pointer. NULL is stored as "" */
};

/* A list ends with a name of NULL. */
struct table_column {
	const char *name;
	enum column_kind kind;
	size_t offset, bytes;
};

#define TABLE_COLUMN(name, kind, type, field) \
	{ \
		name, kind, offsetof(type, field), sizeof(((type *)0)->field) \
	}

enum column_use { COLUMNS_TO_CREATE, COLUMNS_TO_INSERT, COLUMNS_TO_SELECT };

void columns_list(const struct table_column *columns, enum column_use use, struct sql *sql);
void columns_write(const struct table_column *columns, const void *item, struct sql *rows);
/* Into a zeroed item. False for want of memory. Either way, columns_free() frees its strings. */
bool columns_read(const struct table_column *columns, struct answer_row *row, void *item);
void columns_free(const struct table_column *columns, void *item);

#endif
