/*
 * The text of a statement, or the rows of an insert, as it is put together. It starts as zeroes,
 * and its owner frees `text`. A want of memory is remembered, and fails the request.
 */
#ifndef RCAP_FLEET_CLICKHOUSE_SQL_H
#define RCAP_FLEET_CLICKHOUSE_SQL_H

#include <inttypes.h>
#include <stdbool.h>

#include "base/macros.h"

struct sql {
	char *text;
	size_t length, capacity;
	bool lacks_memory;
};

/* Only for our own words and for numbers. */
void sql_add(struct sql *sql, const char *fmt, ...) PRINTF_LIKE(2, 3);

/* A string constant. It is spelt in hexadecimal, so no byte of it can mean anything else. */
void sql_add_string(struct sql *sql, const void *data, size_t bytes);
/* Our words, and then users' text as such a constant. */
void sql_add_text(struct sql *sql, const char *words, const char *text);

/* A value as the format RowBinary has it. */
void sql_add_binary_number(struct sql *sql, uint64_t value, size_t bytes);
void sql_add_binary_text(struct sql *sql, const char *text);

#endif
