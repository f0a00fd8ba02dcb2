/* Prints rows of flow totals: as a table, JSON lines or CSV. It keeps no state. */
#ifndef RCAP_CLI_FLOWS_PRINT_H
#define RCAP_CLI_FLOWS_PRINT_H

#include <stdio.h>

#include "engine/flows/totals.h"

enum flow_form { FORM_TABLE, FORM_JSON, FORM_CSV };

struct listed_flow {
	const struct flow_record *row;
	const char *recorder; /* any text; NULL unless the listing has recorders */
};

struct flow_listing {
	enum flow_grouping by;
	bool has_recorders;
	struct listed_flow *rows;
	size_t count;
	/* Also of the rows that --top leaves out. */
	size_t count_in_all;
	uint64_t packets, bytes;
};

/* It stops if the stream fails. */
void flows_print(FILE *out, const struct flow_listing *listing, enum flow_form form);

#endif
