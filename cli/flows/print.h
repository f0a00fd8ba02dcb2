/* Prints rows of flow totals: as a table, JSON lines or CSV. It keeps no state. */
#ifndef RCAP_CLI_FLOWS_PRINT_H
#define RCAP_CLI_FLOWS_PRINT_H

#include <stdio.h>

#include "engine/flows/totals.h"

enum flow_form { FORM_TABLE, FORM_JSON, FORM_CSV };

/* The first `rows` of them. It stops if the stream fails. */
void flows_print(FILE *out, const struct flow_totals *totals, size_t rows, enum flow_form form);

#endif
