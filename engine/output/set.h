/*
 * The outputs of a session, which it owns. During a reload it also holds new ones that have yet to
 * start, and retired ones that are still writing what they were given. Totals are kept by name, so
 * that an output's counters do not reset when a reload replaces it. For the control thread.
 */
#ifndef RCAP_ENGINE_OUTPUT_SET_H
#define RCAP_ENGINE_OUTPUT_SET_H

#include "engine/output/output.h"
#include "engine/stats/stats.h"

/* All zeroes is empty. */
struct output_set {
	struct output_slot *slots; /* oldest first */
	unsigned slot_count;
	struct unbudgeted unbudgeted[UNBUDGETED_MAX];
	struct output_stats *closed; /* by name: the totals of outputs that are gone */
	struct output_stats *stats;  /* the same names, with everything */
	void *names;		     /* a tsearch() tree, which owns their text */
	unsigned name_count;
	size_t slot_capacity, closed_capacity, stats_capacity;
};

/* Its writers must have ended, or never started. */
void output_set_destroy(struct output_set *set);

/* Takes over a new output, even on failure. */
int output_set_add(struct output_set *set, struct output *output, struct error *err);
/* Frees the outputs added since slot_count had this value, which no worker has used. */
void output_set_undo(struct output_set *set, unsigned slot_count);
/* No worker will use it again. It is finished, and freed when it has ended. */
void output_set_retire(struct output_set *set, const struct output *output);

/* These act on the outputs that have not started. */
int output_set_preopen(struct output_set *set, const struct identity *identity, bool give_away,
		       struct error *err);
int output_set_prepare(struct output_set *set, struct error *err);
/* Also fails if the process's limits leave the outputs, old and new, no room to run. */
int output_set_reserve(struct output_set *set, struct hooks *hooks, struct error *err);
/* Leaves for a later call any output whose name or target a retired one still has. */
int output_set_start(struct output_set *set, struct error *err);

enum drain_policy {
	WAIT_FOR_READERS,
	GIVE_UP_IF_STALLED, /* always so for retired outputs */
	GIVE_UP_NOW,
};

/* Returns the worst state of the outputs in use. With SINK_FAILED, err is filled in. */
enum sink_state output_set_service(struct output_set *set, enum drain_policy drain_policy,
				   struct error *err);

void output_set_rotate(struct output_set *set);
bool output_set_is_rotating(const struct output_set *set);
void output_set_finish(struct output_set *set);
/* With will_start, an output that has yet to start has not ended. */
bool output_set_has_ended(const struct output_set *set, bool will_start);
/* Once the writers and hooks have ended: brings figures and limits up to date. */
void output_set_conclude(struct output_set *set);

void output_set_stats(struct output_set *set, struct stats *stats);

#endif
