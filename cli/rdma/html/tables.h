/* The page's tables of hosts and of connections, with the values that its script sorts them by. */
#ifndef RCAP_CLI_RDMA_HTML_TABLES_H
#define RCAP_CLI_RDMA_HTML_TABLES_H

#include "cli/rdma/report.h"
#include "decode/rdma/diagnosis.h"

void html_write_hosts(FILE *out, const struct rdma_diagnosis *diagnosis);
void html_write_connections(FILE *out, const struct rdma_report *report);

#endif
