/*
 * Runs many BPF programs on a packet at once, in a time that hardly grows with their number.
 *
 * Their paths (paths.h) form a trie. Each node evaluates an expression, such as a field of the
 * packet, and looks the value up among the ranges that the programs compare it with. Unlike a cover
 * it knows nothing of headers, so it is exact for any frame: cut, malformed or of any link type.
 *
 * The caller owns a trie. It is immutable once built, so workers share it.
 */
#ifndef RCAP_STEER_TRIE_TRIE_H
#define RCAP_STEER_TRIE_TRIE_H

#include "steer/trie/paths.h"

/* The joint verdict of several programs is the greatest of theirs. */
enum verdict {
	VERDICT_REJECT,
	VERDICT_ABORT, /* it read past the end, which rejects a packet even under `not` */
	VERDICT_ACCEPT,
};

struct trie;

/* Leaves the paths empty. NULL if memory is short. */
struct trie *trie_build(struct paths *paths);
void trie_free(struct trie *trie);

enum verdict trie_judge(const struct trie *trie, const struct packet *packet);

/* Calls `found` with the id of each program that accepts the packet, perhaps more than once. */
void trie_search(const struct trie *trie, const struct packet *packet,
		 void (*found)(void *context, uint32_t id), void *context);

/* The most lookups that any packet can need. */
size_t trie_lookups_max(const struct trie *trie);

/* Adds the paths that accept to those of another trie, under one id. Returns 0 or -ENOMEM. */
int trie_copy_paths(const struct trie *trie, struct paths *paths, uint32_t id);

#endif
