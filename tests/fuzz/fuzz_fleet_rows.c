/*
 * An answer of ClickHouse gives the same rows however it is divided, and no part of it passes for
 * all. The input is a byte for the kind of row, one for the size of the pieces, and the answer.
 */
#include <stdlib.h>

#include "base/hash.h"
#include "fleet/clickhouse/record_sql.h"
#include "fleet/clickhouse/schema.h"
#include "tests/fuzz/support/fuzz.h"

enum { KIND_FILE = SUM_BY_FILE_MINUTE + 1, KIND_RECORDER, ROW_KINDS };

struct rows_read {
	unsigned kind;
	uint64_t hash;
	bool is_whole;
};

static int take_row(void *context, struct answer_row *row, struct error *err)
{
	struct rows_read *read = context;
	struct recorder_status status = { 0 };
	struct shipped_file file = { 0 };
	struct found_record found;

	(void)err;
	if (read->kind == KIND_FILE) {
		require(columns_read(file_columns, row, &file));
		read->hash = hash_bytes(read->hash, (const uint8_t *)file.name, strlen(file.name));
		columns_free(file_columns, &file);
	} else if (read->kind == KIND_RECORDER) {
		require(columns_read(recorder_columns, row, &status));
		require(strnlen(status.name, sizeof(status.name)) <= RECORDER_NAME_MAX);
		read->hash = hash_mix(read->hash, status.report.heard_ns);
	} else {
		read->hash = hash_mix(read->hash, record_sql_read(read->kind, row, &found));
		require(found.record.tuple.tunnel_count <= FLOW_TUNNELS_MAX);
	}
	return 0;
}

static struct rows_read read_rows(unsigned kind, struct bytes text, size_t step)
{
	static struct select_answer answer;
	struct rows_read read = { .kind = kind };
	struct error err;

	answer = (struct select_answer){ .visit = take_row, .context = &read };
	while (text.count) {
		struct bytes piece = take_bytes(&text, step);

		if (answer_feed(&answer, (const char *)piece.data, piece.count, &err))
			break;
	}
	answer_end(&answer);
	require(answer.length <= ANSWER_LINE_MAX);
	read.is_whole = answer.stage == ANSWER_WHOLE;
	return read;
}

void fuzz_one(struct bytes input)
{
	unsigned kind = (unsigned)take_number(&input, 1) % ROW_KINDS;
	size_t step = 1 + take_number(&input, 1);
	struct rows_read whole = read_rows(kind, input, input.count);
	struct rows_read pieces = read_rows(kind, input, step);

	require(whole.is_whole == pieces.is_whole && whole.hash == pieces.hash);
	input.count -= MIN(input.count, step);
	pieces = read_rows(kind, input, input.count);
	require(!whole.is_whole || !pieces.is_whole || pieces.hash == whole.hash);
}
