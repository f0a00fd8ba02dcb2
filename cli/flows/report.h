/*
 * The end of a search of flows, on one recorder or on many: its rows in one order, and what the
 * reader must know of them. For the main thread.
 */
#ifndef RCAP_CLI_FLOWS_REPORT_H
#define RCAP_CLI_FLOWS_REPORT_H

#include "cli/args/options.h"
#include "engine/flows/search.h"

struct recorder_search {
	const char *recorder; /* NULL unless it is one of a fleet */
	struct flow_search *search;
};

int flows_check_form(const struct options *options, struct error *err);

/* For one that answers from packets alone. Flow files are usually kept for longer than those. */
void flows_warn_of_reach(struct recorder_search of, struct time_span packets);
/* For one that is about to read its captures. */
void flows_warn_of_cutoff(struct recorder_search of);
/* Once the searches have their plans. */
void flows_warn_of_losses(const struct recorder_search *searches, size_t count);

/* Once they are settled. It sorts their totals, and prints to standard output. */
int flows_report(const struct recorder_search *searches, size_t count,
		 const struct options *options, bool has_recorders, struct error *err);

#endif
