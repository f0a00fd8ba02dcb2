/*
 * The figures of traffic that the heat map and the table of hosts show, and how any figure reads.
 */
#ifndef RCAP_CLI_RDMA_HTML_MEASURES_H
#define RCAP_CLI_RDMA_HTML_MEASURES_H

#include "cli/rdma/report.h"
#include "decode/rdma/hosts.h"

/* Errors are a count that is 0 on a healthy fabric. */
enum figure_unit { IN_COUNT, IN_ERRORS, IN_BYTES, IN_BITS_PER_S, IN_NS };

enum measure {
	MEASURE_BYTES,
	MEASURE_ACK,
	MEASURE_GAPS,
	MEASURE_RESENT,
	MEASURE_NAKS,
	MEASURE_RNR,
	MEASURE_CNPS,
	MEASURE_ECN,
	MEASURES,
};

struct measure_words {
	const char *name; /* in the style sheet */
	const char *label, *meaning;
	enum figure_unit unit;
};

extern const struct measure_words html_measures[MEASURES];

/* NAN if it was not measured. */
double html_measure_of(const struct rdma_traffic *traffic, enum measure measure);
const char *html_word_figure(double value, enum figure_unit unit, char text[CELL_MAX]);

#endif
