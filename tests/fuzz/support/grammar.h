/*
 * Mutates filters and rules by whole clauses. libpcap's parser gives libFuzzer no coverage to
 * steer by, so mutations of bytes alone would seldom get past it.
 */
#ifndef RCAP_TESTS_GRAMMAR_H
#define RCAP_TESTS_GRAMMAR_H

#include <stddef.h>
#include <stdint.h>

enum language { LANGUAGE_FILTER, LANGUAGE_RULES };

/* Changes the input's first piece by a clause, or any of it by bytes. Returns the new count. */
size_t grammar_mutate(enum language language, uint8_t *data, size_t count, size_t room,
		      unsigned seed);

/* A target that defines this has libFuzzer call it. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t count, size_t room, unsigned seed);

#endif
