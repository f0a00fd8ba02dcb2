/*
 * The programs of one test, compiled once for each member of a set, and their joint verdict.
 *
 * They are merged into a trie (steer/trie/trie.h), so that no packet has to try them in turn.
 *
 * One thread adds the members. Once finished they are immutable, and workers share them.
 */
#ifndef RCAP_STEER_CLASSIFY_MEMBERS_H
#define RCAP_STEER_CLASSIFY_MEMBERS_H

#include "steer/trie/trie.h"

struct pattern;

/* All zeroes is empty, and rejects everything. */
struct members {
	struct paths *paths; /* only until it is finished */
	struct trie *trie;
	struct pattern *patterns; /* a list, of the programs that are not in the trie */
};

/* Both return 0 or -ENOMEM. A program that is `alone` has nothing to merge with, and is copied. */
int members_add(struct members *members, const struct bpf_program *program, bool alone);
int members_finish(struct members *members);
void members_free(struct members *members);

/* The programs see the packet's bytes as they are. */
enum verdict members_judge(const struct members *members, const struct packet *packet);

/* For tests: the most lookups and runs of a program that any packet can need. */
size_t members_steps_max(const struct members *members);

/* Adds what the members accept to the paths, under one id. Returns as paths_add(). */
int members_copy_paths(const struct members *members, struct paths *paths, uint32_t id);

#endif
