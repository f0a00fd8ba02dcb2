/*
 * Decides which files a search of flows must read. Flow files come first. Where the sidecars show
 * that they stand for all that was captured, the other files of that recording and time are left
 * out. What remains may overlap, which overlap.h settles. For the main thread.
 */
#ifndef RCAP_ENGINE_FLOWS_PLAN_H
#define RCAP_ENGINE_FLOWS_PLAN_H

#include "engine/flows/catalog.h"

/* Starts as all zeroes. */
struct flow_plan {
	struct minutes recorded;     /* that a wanted flow file may tell of */
	struct minutes shared;	     /* that more than one source may */
	struct minutes from_packets; /* for which the captures of outputs must be read */
	bool has_other_captures;     /* they may be of any time, and are always read */
};

/* Marks the wanted flow files. */
int flow_plan_make(struct flow_plan *plan, struct catalog *catalog, struct time_window window,
		   struct error *err);
/* Once `from_packets` is final, marks the wanted captures. Returns whether there are any. */
bool flow_plan_choose_captures(const struct flow_plan *plan, struct catalog *catalog);
void flow_plan_destroy(struct flow_plan *plan);

#endif
