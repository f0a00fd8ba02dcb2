/*
 * Reads the answer to a SELECT as it arrives. A server may send an error after a 200 and some rows,
 * and a proxy may cut an answer between two rows. So we ask for JSONCompact, whose end says how
 * many rows there were. Our queries select only unsigned numbers and hex(), a row is one line, and
 * anything else is trouble. The caller owns the struct.
 */
#ifndef RCAP_FLEET_CLICKHOUSE_ANSWER_H
#define RCAP_FLEET_CLICKHOUSE_ANSWER_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

enum { ANSWER_LINE_MAX = 64 << 10, ANSWER_CELLS_MAX = 48, ANSWER_TROUBLE_MAX = 4096 };

/* Its cells are taken in order. One that is missing or of the wrong kind reads as 0 or "". */
struct answer_row {
	struct answer_cell {
		const char *digits;
		size_t length;
	} cells[ANSWER_CELLS_MAX];
	unsigned count, taken;
	bool is_wrong;
};

uint64_t answer_take_number(struct answer_row *row);
void answer_take_bytes(struct answer_row *row, void *to, size_t bytes);
/* With its NUL, it must fit. */
void answer_take_text(struct answer_row *row, char *text, size_t bytes);

/* Whether each cell was taken, and was what it should be. */
static inline bool answer_row_is_sound(const struct answer_row *row)
{
	return !row->is_wrong && row->taken == row->count;
}

/* Returns 0, 1 to want no more, or -1. If the row proves unsound, the answer fails afterwards. */
typedef int answer_visitor(void *context, struct answer_row *row, struct error *err);

enum answer_stage {
	ANSWER_HEAD,
	ANSWER_ROWS,
	ANSWER_TAIL,
	ANSWER_COUNTED,
	ANSWER_WHOLE,
	ANSWER_UNWANTED, /* the visitor returned 1 */
	ANSWER_REFUSED,	 /* or -1 */
	ANSWER_TROUBLE,
};

/* Starts as zeroes, but for the first two. */
struct select_answer {
	answer_visitor *visit;
	void *context;

	enum answer_stage stage;
	uint64_t rows;
	size_t length;
	/* What has come of a line; in ANSWER_TROUBLE, the text from the line at fault on. */
	char line[ANSWER_LINE_MAX + 1];
};

/* Returns 0, 1 if nothing more is of use, or the visitor's -1. */
int answer_feed(struct select_answer *answer, const char *data, size_t bytes, struct error *err);
/* After the last bytes. */
void answer_end(struct select_answer *answer);

#endif
