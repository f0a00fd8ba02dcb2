/*
 * The programs of one test, compiled once for each member of a set, and their joint verdict.
 *
 * The programs of `host 10.0.0.1` and `host 10.0.0.2` differ only in the constants that they
 * compare for equality. Such programs are kept as one pattern, with a table of those constants. So
 * the members that might accept a packet can be looked up, and need not be tried in turn.
 *
 * One thread adds the members. Once finished they are immutable, and workers share them.
 */
#ifndef RCAP_STEER_CLASSIFY_MEMBERS_H
#define RCAP_STEER_CLASSIFY_MEMBERS_H

#include <pcap/pcap.h>
#include <stdbool.h>

#include "base/net/packet.h"

/* The joint verdict of several programs is the greatest of theirs. */
enum verdict {
	VERDICT_REJECT,
	VERDICT_ABORT, /* it read past the end, which rejects a packet even under `not` */
	VERDICT_ACCEPT,
};

struct pattern;

/* All zeroes is empty, and rejects everything. Immutable once finished. */
struct members {
	struct pattern *patterns; /* a list */
	void *by_code;		  /* a search tree of the same, which owns them */
};

/* Keeps no pointer to the program. Returns 0 or -ENOMEM. */
int members_add(struct members *members, const struct bpf_program *program);
void members_finish(struct members *members);
void members_free(struct members *members);

/* The programs see the packet's bytes as they are. */
enum verdict members_judge(const struct members *members, const struct packet *packet);

#endif
