/* The page's chart of throughput and events over time. */
#ifndef RCAP_CLI_RDMA_HTML_CHART_H
#define RCAP_CLI_RDMA_HTML_CHART_H

#include "cli/rdma/report.h"

/* The timeline has at least one interval. */
void html_write_chart(FILE *out, const struct rdma_timeline *timeline);

#endif
