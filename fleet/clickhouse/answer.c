#include "fleet/clickhouse/answer.h"

#include <stdio.h>
#include <string.h>

/* Each digit's value plus one. hex() writes capitals. */
static const uint8_t digit_values[256] = {
	['0'] = 1,  ['1'] = 2,	['2'] = 3,  ['3'] = 4,	['4'] = 5,  ['5'] = 6,
	['6'] = 7,  ['7'] = 8,	['8'] = 9,  ['9'] = 10, ['A'] = 11, ['B'] = 12,
	['C'] = 13, ['D'] = 14, ['E'] = 15, ['F'] = 16,
};

static unsigned value_of(char digit)
{
	return digit_values[(uint8_t)digit] - 1u;
}

static struct answer_cell take_cell(struct answer_row *row)
{
	if (row->taken < row->count)
		return row->cells[row->taken++];
	row->is_wrong = true;
	return (struct answer_cell){ "", 0 };
}

uint64_t answer_take_number(struct answer_row *row)
{
	struct answer_cell cell = take_cell(row);
	bool is_wrong = !cell.length;
	uint64_t value = 0;

	for (size_t i = 0; i < cell.length; i++)
		is_wrong |= cell.digits[i] > '9' || __builtin_mul_overflow(value, 10, &value) ||
			    __builtin_add_overflow(value, value_of(cell.digits[i]), &value);
	row->is_wrong |= is_wrong;
	return is_wrong ? 0 : value;
}

static void decode(struct answer_cell cell, uint8_t *to)
{
	for (size_t i = 0; i < cell.length; i += 2)
		*to++ = (uint8_t)(value_of(cell.digits[i]) << 4 | value_of(cell.digits[i + 1]));
}

void answer_take_bytes(struct answer_row *row, void *to, size_t bytes)
{
	struct answer_cell cell = take_cell(row);

	if (cell.length == 2 * bytes) {
		decode(cell, to);
		return;
	}
	row->is_wrong = true;
	memset(to, 0, bytes);
}

void answer_take_text(struct answer_row *row, char *text, size_t bytes)
{
	struct answer_cell cell = take_cell(row);

	if (cell.length % 2 || cell.length / 2 >= bytes) {
		row->is_wrong = true;
		cell.length = 0;
	}
	decode(cell, (uint8_t *)text);
	text[cell.length / 2] = '\0';
	row->is_wrong |= strlen(text) != cell.length / 2;
}

/* Engines differ in whether they quote a 64-bit number. */
static bool split_row(const char *at, struct answer_row *row)
{
	row->count = row->taken = 0;
	row->is_wrong = false;
	if (*at != '[')
		return false;
	do {
		const char *digits;
		bool is_quoted;

		at += 1 + (at[1] == ' ');
		is_quoted = *at == '"';
		for (digits = at += is_quoted; digit_values[(uint8_t)*at];)
			at++;
		if (row->count == ANSWER_CELLS_MAX || (is_quoted ? *at != '"' : at == digits))
			return false;
		row->cells[row->count++] = (struct answer_cell){ digits, (size_t)(at - digits) };
		at += is_quoted;
	} while (*at == ',');
	return !strcmp(at, "]") || !strcmp(at, "],");
}

static enum answer_stage read_row(struct select_answer *answer, const char *text, struct error *err)
{
	struct answer_row row;
	int result;

	if (!strcmp(text, "],"))
		return ANSWER_TAIL;
	if (!answer->rows && !strcmp(text, "["))
		return ANSWER_ROWS;
	if (!split_row(text, &row))
		return ANSWER_TROUBLE;
	answer->rows++;
	result = answer->visit(answer->context, &row, err);
	if (!answer_row_is_sound(&row))
		return ANSWER_TROUBLE;
	return !result ? ANSWER_ROWS : result > 0 ? ANSWER_UNWANTED : ANSWER_REFUSED;
}

static enum answer_stage read_tail(const struct select_answer *answer, const char *text)
{
	char count[40];
	size_t length = (size_t)sprintf(count, "\"rows\": %llu", (unsigned long long)answer->rows);

	if (strncmp(text, "\"rows\":", strlen("\"rows\":")) != 0)
		return answer->stage;
	return !strncmp(text, count, length) && (!text[length] || text[length] == ',')
		       ? ANSWER_COUNTED
		       : ANSWER_TROUBLE;
}

static enum answer_stage read_line(struct select_answer *answer, struct error *err)
{
	const char *line = answer->line, *text = line + strspn(line, "\t ");

	if (strlen(line) != answer->length)
		return ANSWER_TROUBLE;
	if (!*text)
		return answer->stage;
	if (answer->stage == ANSWER_ROWS)
		return read_row(answer, text, err);
	if (answer->stage == ANSWER_HEAD && !strcmp(line, "{"))
		return ANSWER_HEAD;
	if (answer->stage == ANSWER_COUNTED && !strcmp(line, "}"))
		return ANSWER_WHOLE;
	/* All else is indented. */
	if (text == line || answer->stage == ANSWER_WHOLE || strstr(text, "\"exception\"") ||
	    strstr(text, "Code: "))
		return ANSWER_TROUBLE;
	if (answer->stage == ANSWER_HEAD)
		return strcmp(text, "\"data\":") != 0 ? ANSWER_HEAD : ANSWER_ROWS;
	return read_tail(answer, text);
}

/* Returns whether all of it fitted. */
static bool append(struct select_answer *answer, const char *data, size_t bytes, size_t most)
{
	size_t fitting = MIN(bytes, most - MIN(most, answer->length));

	memcpy(answer->line + answer->length, data, fitting);
	answer->line[answer->length += fitting] = '\0';
	return fitting == bytes;
}

int answer_feed(struct select_answer *answer, const char *data, size_t bytes, struct error *err)
{
	const char *end = data + bytes;

	while (data < end && answer->stage <= ANSWER_WHOLE) {
		const char *newline = memchr(data, '\n', (size_t)(end - data));

		if (!append(answer, data, (size_t)((newline ?: end) - data), ANSWER_LINE_MAX))
			answer->stage = ANSWER_TROUBLE;
		else if (newline)
			answer->stage = read_line(answer, err);
		data = newline ?: end;
		if (newline && answer->stage != ANSWER_TROUBLE) {
			answer->length = 0;
			data++;
		}
	}
	if (answer->stage == ANSWER_TROUBLE)
		return !append(answer, data, (size_t)(end - data), ANSWER_TROUBLE_MAX);
	return answer->stage == ANSWER_REFUSED ? -1 : answer->stage == ANSWER_UNWANTED;
}

void answer_end(struct select_answer *answer)
{
	if (answer->length && (answer->stage == ANSWER_WHOLE ||
			       (answer->stage < ANSWER_WHOLE && strstr(answer->line, "Code: "))))
		answer->stage = ANSWER_TROUBLE;
}
