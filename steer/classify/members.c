/*
 * A pattern's table has a row for each member. Its columns are the constants that vary between
 * members: `host $set` compares the same IPv4 address several times, and has one column.
 *
 * To judge a packet, a small interpreter runs the pattern with the columns unknown. Where the
 * program compares a value with an unknown column, it follows both edges, and on the "equal" edge
 * it has learnt what that column must be. A path that reaches "accept" has thus learnt a whole row.
 * A binary search says whether some member has that row, and if so libpcap's interpreter confirms
 * the verdict with that member's program.
 *
 * The lookup gives up on instructions that it does not know, such as the `>` of a port range. Then
 * every row is run in turn.
 */
#include "steer/classify/members.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/macros.h"
#include "steer/filter/loops.h"

enum {
	COMPARE = BPF_JMP | BPF_JEQ | BPF_K,
	RETURN = BPF_RET | BPF_K,
	/* libpcap's interpreter returns 0 when it aborts, so programs here return these. */
	RETURNED_REJECT = 1,
	RETURNED_ACCEPT = 2,
	LOOKUP_COLUMNS_MAX = 8,
	LOOKUP_STEPS_MAX = 1024,
};

struct pattern {
	struct pattern *next;
	struct bpf_insn *code; /* of the first member */
	uint32_t length;
	/*
	 * A row for each member. At first it has a constant for each COMPARE. Once finished, it has
	 * one for each column, and the rows are sorted.
	 */
	uint32_t *rows;
	size_t row_count, cell_capacity, width;
	/* For each instruction, the column that holds its constant, from 1; or 0. */
	uint32_t *columns;
};

/* Programs are equal if they differ only in the constants of their COMPAREs. */
static int compare_patterns(const void *left, const void *right)
{
	const struct pattern *one = left, *other = right;

	if (one->length != other->length)
		return one->length < other->length ? -1 : 1;
	for (uint32_t pc = 0; pc < one->length; pc++) {
		size_t bytes = one->code[pc].code == COMPARE ? offsetof(struct bpf_insn, k)
							     : sizeof(struct bpf_insn);
		int order = memcmp(&one->code[pc], &other->code[pc], bytes);

		if (order)
			return order;
	}
	return 0;
}

/* A copy to run, whose return value tells a rejection from an abort. */
static struct bpf_insn *code_of(const struct bpf_program *program, uint32_t *length)
{
	struct bpf_insn *code = loops_unroll(program);

	*length = loops_unrolled_length(program);
	/* A return that the unrolling has added stays 0. */
	for (uint32_t pc = 0; code && pc < *length; pc++)
		if (program->bf_insns[pc % program->bf_len].code == RETURN)
			code[pc].k = code[pc].k ? RETURNED_ACCEPT : RETURNED_REJECT;
	return code;
}

/* Takes the code if it succeeds. */
static struct pattern *start_pattern(struct members *members, const struct pattern *like)
{
	struct pattern *pattern = malloc(sizeof(*pattern));

	if (!pattern)
		return NULL;
	*pattern = *like;
	for (uint32_t pc = 0; pc < pattern->length; pc++)
		pattern->width += pattern->code[pc].code == COMPARE;
	pattern->columns = calloc(pattern->length + 1, sizeof(*pattern->columns));
	if (!pattern->columns || !tsearch(pattern, &members->by_code, compare_patterns)) {
		free(pattern->columns);
		free(pattern);
		return NULL;
	}
	pattern->next = members->patterns;
	members->patterns = pattern;
	return pattern;
}

static int add_row(struct pattern *pattern, const struct bpf_insn *code)
{
	uint32_t *row;

	/* One cell more, so that there is an array even if the rows are empty. */
	if (!ARRAY_RESERVE(pattern->rows, pattern->cell_capacity,
			   (pattern->row_count + 1) * pattern->width + 1))
		return -ENOMEM;
	row = pattern->rows + pattern->row_count++ * pattern->width;
	for (uint32_t pc = 0; pc < pattern->length; pc++)
		if (code[pc].code == COMPARE)
			*row++ = code[pc].k;
	return 0;
}

int members_add(struct members *members, const struct bpf_program *program)
{
	struct pattern like = { 0 }, *pattern, **found;
	int result;

	like.code = code_of(program, &like.length);
	if (!like.code)
		return -ENOMEM;
	found = tfind(&like, &members->by_code, compare_patterns);
	pattern = found ? *found : start_pattern(members, &like);
	result = pattern ? add_row(pattern, like.code) : -ENOMEM;
	if (found || !pattern)
		free(like.code);
	return result;
}

/*
 * Whether in each row the cell `one` equals the cell `other`: of the same row if `stride` is the
 * width, or of the first row if it is 0.
 */
static bool cells_agree(const struct pattern *pattern, size_t one, size_t other, size_t stride)
{
	for (size_t row = 0; row < pattern->row_count; row++)
		if (pattern->rows[row * pattern->width + one] !=
		    pattern->rows[row * stride + other])
			return false;
	return true;
}

/* Moves the constants that vary to the front of each row, each once. Returns how many there are. */
static size_t find_columns(struct pattern *pattern)
{
	size_t width = pattern->width, count = 0, cell = 0;

	for (uint32_t pc = 0; pc < pattern->length; pc++) {
		size_t column = 0;

		if (pattern->code[pc].code != COMPARE)
			continue;
		if (!cells_agree(pattern, cell, cell, 0)) {
			while (column < count && !cells_agree(pattern, cell, column, width))
				column++;
			for (size_t row = 0; column == count && row < pattern->row_count; row++)
				pattern->rows[row * width + column] =
					pattern->rows[row * width + cell];
			count += column == count;
			pattern->columns[pc] = column + 1;
		}
		cell++;
	}
	return count;
}

static int compare_rows(const void *left, const void *right, void *width)
{
	return memcmp(left, right, *(const size_t *)width * sizeof(uint32_t));
}

static void finish_pattern(struct pattern *pattern)
{
	size_t width = find_columns(pattern);
	uint32_t *smaller;

	for (size_t row = 0; row < pattern->row_count; row++)
		memmove(pattern->rows + row * width, pattern->rows + row * pattern->width,
			width * sizeof(*pattern->rows));
	pattern->width = width;
	if (width)
		qsort_r(pattern->rows, pattern->row_count, width * sizeof(*pattern->rows),
			compare_rows, &width);
	smaller = reallocarray(pattern->rows, pattern->row_count * width + 1, sizeof(*smaller));
	if (smaller)
		pattern->rows = smaller;
}

void members_finish(struct members *members)
{
	for (struct pattern *pattern = members->patterns; pattern; pattern = pattern->next)
		finish_pattern(pattern);
}

static void free_pattern(void *node)
{
	struct pattern *pattern = node;

	free(pattern->code);
	free(pattern->rows);
	free(pattern->columns);
	free(pattern);
}

void members_free(struct members *members)
{
	tdestroy(members->by_code, free_pattern);
	*members = (struct members){ 0 };
}

static enum verdict interpret(const struct bpf_insn *code, const struct packet *packet)
{
	unsigned returned = bpf_filter(code, packet->data, packet->wirelen, packet->caplen);

	if (!returned)
		return VERDICT_ABORT;
	return returned == RETURNED_ACCEPT ? VERDICT_ACCEPT : VERDICT_REJECT;
}

/* Runs each row's program, until one gives at least the verdict `enough`. */
static enum verdict run_rows(const struct pattern *pattern, const uint32_t *rows, size_t count,
			     const struct packet *packet, enum verdict enough)
{
	struct bpf_insn code[pattern->length];
	enum verdict best = VERDICT_REJECT;

	memcpy(code, pattern->code, sizeof(code));
	for (size_t row = 0; row < count && best < enough; row++) {
		enum verdict verdict;

		for (uint32_t pc = 0; pc < pattern->length; pc++)
			if (pattern->columns[pc])
				code[pc].k = rows[row * pattern->width + pattern->columns[pc] - 1];
		verdict = interpret(code, packet);
		best = MAX(best, verdict);
	}
	return best;
}

static bool has_row(const struct pattern *pattern, const uint32_t *row)
{
	size_t low = 0, high = pattern->row_count;

	while (low < high) {
		size_t middle = (low + high) / 2;
		int order = memcmp(row, pattern->rows + middle * pattern->width,
				   pattern->width * sizeof(*row));

		if (!order)
			return true;
		if (order < 0)
			high = middle;
		else
			low = middle + 1;
	}
	return false;
}

/* One lookup of one packet, over all its paths. */
struct lookup {
	const struct pattern *pattern;
	const struct packet *packet;
	unsigned steps;
	bool accepted, aborted;
	bool failed; /* the pattern is not of a kind that can be looked up */
};

struct lookup_path {
	uint32_t pc, a, x;
	uint32_t learnt; /* a bit for each column */
	uint32_t row[LOOKUP_COLUMNS_MAX];
};

static bool load(struct lookup *lookup, uint32_t *value, uint64_t offset, unsigned size)
{
	unsigned bytes = size == BPF_W ? 4 : size == BPF_H ? 2 : 1;

	if (offset + bytes > lookup->packet->caplen) {
		lookup->aborted = true;
		return false;
	}
	*value = 0;
	for (unsigned i = 0; i < bytes; i++)
		*value = *value << 8 | lookup->packet->data[offset + i];
	return true;
}

/* A path has reached "accept". If it has not learnt every column, no search is possible. */
static void arrive(struct lookup *lookup, const struct lookup_path *path)
{
	const struct pattern *pattern = lookup->pattern;

	if (path->learnt != (1u << pattern->width) - 1)
		lookup->failed = true;
	else if (has_row(pattern, path->row))
		lookup->accepted |= run_rows(pattern, path->row, 1, lookup->packet,
					     VERDICT_ACCEPT) == VERDICT_ACCEPT;
}

static void follow(struct lookup *lookup, struct lookup_path path);

/* Whether this path takes the "equal" edge. At an unknown column it forks, and takes the other. */
static bool is_equal(struct lookup *lookup, const struct lookup_path *path,
		     const struct bpf_insn *insn)
{
	uint32_t column = lookup->pattern->columns[path->pc - 1];
	struct lookup_path equal;

	if (!column--)
		return path->a == insn->k;
	if (path->learnt & 1u << column)
		return path->a == path->row[column];
	equal = *path;
	equal.pc += insn->jt;
	equal.learnt |= 1u << column;
	equal.row[column] = path->a;
	follow(lookup, equal);
	return false;
}

/* Knows the instructions of tests of addresses and numbers. False at the end of the path. */
static bool take_step(struct lookup *lookup, struct lookup_path *path)
{
	const struct bpf_insn *insn = &lookup->pattern->code[path->pc++];

	switch (insn->code) {
	case BPF_LD | BPF_ABS | BPF_W:
	case BPF_LD | BPF_ABS | BPF_H:
	case BPF_LD | BPF_ABS | BPF_B:
		return load(lookup, &path->a, insn->k, BPF_SIZE(insn->code));
	case BPF_LD | BPF_IND | BPF_W:
	case BPF_LD | BPF_IND | BPF_H:
	case BPF_LD | BPF_IND | BPF_B:
		return load(lookup, &path->a, (uint64_t)path->x + insn->k, BPF_SIZE(insn->code));
	case BPF_LDX | BPF_MSH | BPF_B:
		if (!load(lookup, &path->x, insn->k, BPF_B))
			return false;
		path->x = (path->x & 0xf) * 4;
		return true;
	case BPF_ALU | BPF_AND | BPF_K:
		path->a &= insn->k;
		return true;
	case BPF_JMP | BPF_JSET | BPF_K:
		path->pc += path->a & insn->k ? insn->jt : insn->jf;
		return true;
	case COMPARE:
		path->pc += is_equal(lookup, path, insn) ? insn->jt : insn->jf;
		return true;
	case RETURN:
		if (insn->k == RETURNED_ACCEPT)
			arrive(lookup, path);
		return false;
	default:
		lookup->failed = true;
		return false;
	}
}

static void follow(struct lookup *lookup, struct lookup_path path)
{
	while (!lookup->accepted && !lookup->failed && take_step(lookup, &path))
		lookup->failed |= ++lookup->steps > LOOKUP_STEPS_MAX;
}

static enum verdict judge_pattern(const struct pattern *pattern, const struct packet *packet)
{
	struct lookup lookup = {
		.pattern = pattern,
		.packet = packet,
		.failed = pattern->width > LOOKUP_COLUMNS_MAX,
	};

	if (!pattern->width)
		return interpret(pattern->code, packet);
	follow(&lookup, (struct lookup_path){ 0 });
	if (lookup.accepted)
		return VERDICT_ACCEPT;
	if (!lookup.failed && !lookup.aborted)
		return VERDICT_REJECT;
	/* After a lookup no member accepts, so the first to abort decides. */
	return run_rows(pattern, pattern->rows, pattern->row_count, packet,
			lookup.failed ? VERDICT_ACCEPT : VERDICT_ABORT);
}

enum verdict members_judge(const struct members *members, const struct packet *packet)
{
	enum verdict best = VERDICT_REJECT;

	for (const struct pattern *pattern = members->patterns; pattern && best != VERDICT_ACCEPT;
	     pattern = pattern->next) {
		enum verdict verdict = judge_pattern(pattern, packet);

		best = MAX(best, verdict);
	}
	return best;
}
