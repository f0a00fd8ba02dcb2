/* The RDMA report, in its three forms. The caller checks the stream for errors. */
#ifndef RCAP_CLI_RDMA_REPORT_H
#define RCAP_CLI_RDMA_REPORT_H

#include <stdio.h>

#include "cli/args/options.h"
#include "decode/rdma/diagnosis.h"

struct rdma_report {
	const struct rdma *rdma; /* finished */
	const struct rdma_diagnosis *diagnosis;
	const struct options *options;
	const struct rdma_readings *readings; /* of the adapters' counters */
	const struct rdma_points *points;
	uint64_t capture_lost;
	bool loss_is_likely; /* beyond what is counted */
	bool loss_is_known;  /* capture_lost can be trusted */
};

void rdma_write_table(FILE *out, const struct rdma_report *report);
void rdma_write_json(FILE *out, const struct rdma_report *report);
int rdma_write_html(FILE *out, const struct rdma_report *report, struct error *err);

/* What the forms share, from labels.c. It holds no text of a user's, so needs no escaping. */

enum { RDMA_COLUMNS = 14, RDMA_TEXT_COLUMNS = 3, CELL_MAX = 96, TROUBLE_MAX = 512 };

struct rdma_row {
	char cells[RDMA_COLUMNS][CELL_MAX];
	char trouble[TROUBLE_MAX]; /* empty if there is none */
};

extern const char *const rdma_headings[RDMA_COLUMNS];

void rdma_word_row(const struct rdma_report *report, size_t rank, struct rdma_row *row);
const char *rdma_word_time(double time_ns, char text[CELL_MAX]);
const char *rdma_word_quantity(double value, const char *unit, char text[CELL_MAX]);
const char *rdma_protocol_name(enum rdma_protocol protocol);
const char *rdma_state_name(enum rdma_state state);
/* 0 if all its packets came at one time. */
double rdma_bits_per_s(const struct rdma_connection *connection);

/* Lines of plain text, from totals.c: about the whole capture, and each paused priority. */
void rdma_word_totals(FILE *out, const struct rdma_report *report);
void rdma_word_pauses(FILE *out, const struct rdma_report *report);

/* The diagnosis in words, from findings.c. A finding may name files, so it does need escaping. */

enum { FINDING_TEXT_MAX = 1024 };

const char *rdma_word_finding(const struct rdma_report *report, const struct rdma_finding *finding,
			      char text[FINDING_TEXT_MAX]);
const char *rdma_word_no_finding(const struct rdma_report *report);
/* A space and a sentence, or nothing if the priority (or WHOLE_LINK) was never paused. */
const char *rdma_word_time_paused(const struct rdma_report *report, unsigned priority,
				  char text[FINDING_TEXT_MAX]);
/* NULL for zeroes, which stand for an unknown address. */
const char *rdma_word_mac(const uint8_t mac[MAC_BYTES], char text[CELL_MAX]);

struct json_t;

/* From json.c. Both free the value, and write null for NULL. An item is a line of an array. */
void rdma_write_json_value(FILE *out, struct json_t *value);
void rdma_write_json_item(FILE *out, bool is_first, struct json_t *item);

/* Members, from findings_json.c. The first ends with a comma, and the second starts with one. */
void rdma_write_diagnosis_json(FILE *out, const struct rdma_report *report);
void rdma_write_time_paused_json(FILE *out, const double time_ns[PAUSE_SPEEDS]);

#endif
