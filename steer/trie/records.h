/*
 * Numbers small records from 1, in the order in which they first appear. Equal records get the same
 * number. It is used while rules are compiled, by one thread.
 */
#ifndef RCAP_STEER_TRIE_RECORDS_H
#define RCAP_STEER_TRIE_RECORDS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { RECORD_BYTES = 20 };

/* All zeroes is empty. Its owner frees `items` and `slots`. */
struct records {
	void *items; /* by number; the first is unused */
	uint32_t *slots;
	uint32_t count, slot_count;
	bool failed; /* memory ran short */
};

/* Keeps a copy, which may move `items`. Returns 0 if memory is short. */
uint32_t records_number(struct records *records, const void *record);

#endif
