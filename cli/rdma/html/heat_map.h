/* The page's heat map: a row for each host that sends, and a column for each that receives. */
#ifndef RCAP_CLI_RDMA_HTML_HEAT_MAP_H
#define RCAP_CLI_RDMA_HTML_HEAT_MAP_H

#include <stdio.h>

#include "decode/rdma/diagnosis.h"

/* There is at least one host. */
void html_write_heat_map(FILE *out, const struct rdma_diagnosis *diagnosis);

#endif
