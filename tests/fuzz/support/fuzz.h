/* What every fuzz target has: its input, a way to fail, and a folder. For one thread. */
#ifndef RCAP_TESTS_FUZZ_H
#define RCAP_TESTS_FUZZ_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* What is left of the input. Past its end, it gives zeros and empty pieces. */
struct bytes {
	const uint8_t *data;
	size_t count;
};

/* Each target defines this. */
void fuzz_one(struct bytes input);

/* libFuzzer calls it, or replay.c does. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t count);

/* Little-endian, of up to eight bytes. */
uint64_t take_number(struct bytes *input, size_t count);
struct bytes take_bytes(struct bytes *input, size_t count);

/* Unlike a length in front, a mark between pieces survives most mutations. */
#define PIECE_END "\n--\n"
struct bytes take_piece(struct bytes *input);
/* A piece up to its first NUL, to free(). */
char *take_text(struct bytes *input);

#define TAKE_PICK(input, array) ((array)[take_number(input, 1) % ARRAY_SIZE(array)])

_Noreturn void report_finding(const char *file, int line, const char *claim);
#define require(claim) ((claim) ? (void)0 : report_finding(__FILE__, __LINE__, #claim))

/* Whether a failure was given a reason. Clears it for the next. */
bool is_explained(struct error *err);

/* A name in a folder under $TMPDIR that is removed at exit. Returns path. */
const char *scratch_path(char path[PATH_MAX], const char *name);
/* Makes these the file's only bytes. */
void scratch_write(const char *path, struct bytes contents);
/* To free(). */
uint8_t *scratch_read(const char *path, size_t *count);

#endif
