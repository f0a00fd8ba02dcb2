/*
 * A trie cannot hold the loop of `protochain`. But the programs of `protochain $s` differ only in
 * one constant, the key, which they compare for equality. So they are kept as one pattern, with a
 * list of keys. A packet runs the pattern as if its key equalled nothing. That is the way of every
 * member, except those whose keys it meets, and only these need a run of their own.
 */
#include "steer/classify/members.h"

#include <errno.h>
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
	COPIED_LENGTH_MAX = 1024, /* a longer program has too many paths */
};

struct pattern {
	struct pattern *next;
	struct bpf_insn *code; /* of the first member */
	uint32_t length;
	/* These are NULL until a second member has shown where the key is. */
	bool *has_key;	/* for each instruction */
	uint32_t *keys; /* once finished, sorted and distinct */
	size_t key_count, key_capacity;
};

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

/* Whether the code is the pattern's, with one other key or the same. Sets *at to where that is. */
static bool fits(const struct pattern *pattern, const struct bpf_insn *code, uint32_t length,
		 uint32_t *at)
{
	const struct bpf_insn *first = pattern->code;

	if (length != pattern->length)
		return false;
	for (*at = 0; *at < length && !memcmp(&code[*at], &first[*at], sizeof(*code));)
		++*at;
	for (uint32_t pc = 0; pc < length && *at < length; pc++) {
		bool differs = code[pc].k != first[pc].k;

		if (memcmp(&code[pc], &first[pc], offsetof(struct bpf_insn, k)) ||
		    (pattern->has_key && pattern->has_key[pc] != differs) ||
		    (differs && (code[pc].code != COMPARE || code[pc].k != code[*at].k ||
				 first[pc].k != first[*at].k)))
			return false;
	}
	return true;
}

static int add_key(struct pattern *pattern, const struct bpf_insn *code, uint32_t at)
{
	if (!ARRAY_RESERVE(pattern->keys, pattern->key_capacity, pattern->key_count + 2))
		return -ENOMEM;
	if (!pattern->has_key) {
		pattern->has_key = calloc(pattern->length, sizeof(*pattern->has_key));
		if (!pattern->has_key)
			return -ENOMEM;
		for (uint32_t pc = 0; pc < pattern->length; pc++)
			pattern->has_key[pc] = code[pc].k != pattern->code[pc].k;
		pattern->keys[pattern->key_count++] = pattern->code[at].k;
	}
	pattern->keys[pattern->key_count++] = code[at].k;
	return 0;
}

static int add_to_patterns(struct members *members, const struct bpf_program *program)
{
	struct pattern *pattern = members->patterns;
	uint32_t length, at;
	struct bpf_insn *code = code_of(program, &length);
	int result = -ENOMEM;

	if (code && pattern && fits(pattern, code, length, &at)) {
		result = at < length ? add_key(pattern, code, at) : 0;
	} else if (code && (pattern = malloc(sizeof(*pattern)))) {
		*pattern = (struct pattern){ .next = members->patterns,
					     .code = code,
					     .length = length };
		members->patterns = pattern;
		return 0;
	}
	free(code);
	return result;
}

int members_add(struct members *members, const struct bpf_program *program, bool alone)
{
	int result;

	if (alone)
		return add_to_patterns(members, program);
	if (!members->paths && !(members->paths = calloc(1, sizeof(*members->paths))))
		return -ENOMEM;
	result = paths_add(members->paths, program, 0);
	return result == -E2BIG ? add_to_patterns(members, program) : result;
}

static int compare_keys(const void *left, const void *right)
{
	uint32_t one = *(const uint32_t *)left, other = *(const uint32_t *)right;

	return (one > other) - (one < other);
}

static void sort_keys(struct pattern *pattern)
{
	size_t kept = 1;

	qsort(pattern->keys, pattern->key_count, sizeof(*pattern->keys), compare_keys);
	for (size_t i = 1; i < pattern->key_count; i++)
		if (pattern->keys[i] != pattern->keys[kept - 1])
			pattern->keys[kept++] = pattern->keys[i];
	pattern->key_count = kept;
}

int members_finish(struct members *members)
{
	for (struct pattern *pattern = members->patterns; pattern; pattern = pattern->next)
		if (pattern->keys)
			sort_keys(pattern);
	if (!members->paths)
		return 0;
	members->trie = trie_build(members->paths);
	free(members->paths);
	members->paths = NULL;
	return members->trie ? 0 : -ENOMEM;
}

void members_free(struct members *members)
{
	for (struct pattern *pattern = members->patterns, *next; pattern; pattern = next) {
		next = pattern->next;
		free(pattern->code);
		free(pattern->has_key);
		free(pattern->keys);
		free(pattern);
	}
	if (members->paths)
		paths_free(members->paths);
	free(members->paths);
	trie_free(members->trie);
	*members = (struct members){ 0 };
}

static enum verdict verdict_of(unsigned returned)
{
	if (!returned)
		return VERDICT_ABORT;
	return returned == RETURNED_ACCEPT ? VERDICT_ACCEPT : VERDICT_REJECT;
}

/* What a packet does to the members whose keys it has met. */
struct met_keys {
	enum verdict best;
	size_t count; /* a key that is met twice counts twice */
};

static void meet(const struct pattern *pattern, const struct packet *packet, uint32_t value,
		 struct met_keys *met);

/* Runs the program of the member with this key; or, given `met`, of one that equals nothing. */
static enum verdict run_pattern(const struct pattern *pattern, const struct packet *packet,
				uint32_t key, struct met_keys *met)
{
	const struct machine_input input = { .code = pattern->code, .packet = packet };
	struct machine machine = { 0 };
	const struct bpf_insn *insn;

	while ((insn = machine_run(&machine, &input)) && BPF_CLASS(insn->code) == BPF_JMP) {
		struct expression test = { insn->code, machine.a,
					   machine_argument(&machine, insn) };
		struct operand taken = { 0 };

		if (!pattern->has_key[machine.pc])
			machine_apply(&taken, test, &input);
		else if (!met)
			taken.constant = machine.a.constant == key;
		else if (met->best != VERDICT_ACCEPT)
			meet(pattern, packet, machine.a.constant, met);
		else
			return VERDICT_ACCEPT;
		machine.pc += 1 + (taken.constant ? insn->jt : insn->jf);
	}
	return verdict_of(insn ? insn->k : 0);
}

static void meet(const struct pattern *pattern, const struct packet *packet, uint32_t value,
		 struct met_keys *met)
{
	enum verdict verdict;

	if (!bsearch(&value, pattern->keys, pattern->key_count, sizeof(value), compare_keys))
		return;
	verdict = run_pattern(pattern, packet, value, NULL);
	met->best = MAX(met->best, verdict);
	met->count++;
}

static enum verdict judge_pattern(const struct pattern *pattern, const struct packet *packet)
{
	struct met_keys met = { 0 };
	enum verdict verdict;

	if (!pattern->keys)
		return verdict_of(
			bpf_filter(pattern->code, packet->data, packet->wirelen, packet->caplen));
	verdict = run_pattern(pattern, packet, 0, &met);
	if (met.count < pattern->key_count)
		return MAX(verdict, met.best);
	/* There are so few keys that the packet may have met them all. */
	for (size_t i = 0; i < pattern->key_count && met.best != VERDICT_ACCEPT; i++)
		meet(pattern, packet, pattern->keys[i], &met);
	return met.best;
}

enum verdict members_judge(const struct members *members, const struct packet *packet)
{
	enum verdict best = members->trie ? trie_judge(members->trie, packet) : VERDICT_REJECT;

	for (const struct pattern *pattern = members->patterns; pattern && best != VERDICT_ACCEPT;
	     pattern = pattern->next) {
		enum verdict verdict = judge_pattern(pattern, packet);

		best = MAX(best, verdict);
	}
	return best;
}

size_t members_steps_max(const struct members *members)
{
	size_t steps = members->trie ? trie_lookups_max(members->trie) : 0;

	for (const struct pattern *pattern = members->patterns; pattern; pattern = pattern->next)
		steps++;
	return steps;
}

static int copy_pattern(const struct pattern *pattern, struct paths *paths, uint32_t id)
{
	struct bpf_insn code[COPIED_LENGTH_MAX];

	if (pattern->keys || pattern->length > COPIED_LENGTH_MAX)
		return -E2BIG;
	for (uint32_t pc = 0; pc < pattern->length; pc++) {
		code[pc] = pattern->code[pc];
		if (code[pc].code == RETURN)
			code[pc].k = code[pc].k == RETURNED_ACCEPT;
	}
	return paths_add(paths, &(struct bpf_program){ pattern->length, code }, id);
}

int members_copy_paths(const struct members *members, struct paths *paths, uint32_t id)
{
	int result = members->trie ? trie_copy_paths(members->trie, paths, id) : 0;

	for (const struct pattern *it = members->patterns; it && !result; it = it->next)
		result = copy_pattern(it, paths, id);
	return result;
}
