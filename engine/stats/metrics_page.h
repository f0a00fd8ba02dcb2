/*
 * Writes metrics in Prometheus's text format. The caller owns the page, which one thread may use.
 */
#ifndef RCAP_ENGINE_STATS_METRICS_PAGE_H
#define RCAP_ENGINE_STATS_METRICS_PAGE_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

struct metrics_page {
	FILE *stream;
	char *text;
	size_t bytes;
	const char *label, *instance;
	const char *name, *help; /* of the current family; no help once it is written */
};

/* Pairs of a name and a value. */
#define LABELS(...) ((const char *const[]){ __VA_ARGS__, NULL })
#define NO_LABELS LABELS(NULL)

/* Each sample gets this label, which tells apart the programs that share a collector. */
bool page_open(struct metrics_page *page, const char *label, const char *instance);
/* Returns the text for the caller to free, or NULL if memory was short. */
char *page_close(struct metrics_page *page);

/*
 * The name follows "rcap_". One that ends in _total is a counter's, and any other a gauge's. The
 * heading is written with the first sample, so a family with no sample leaves no trace.
 */
void page_family(struct metrics_page *page, const char *name, const char *help);
/* A count that is LOSS_UNKNOWN gets no sample. */
void page_count(struct metrics_page *page, const char *const *labels, uint64_t count);
void page_duration(struct metrics_page *page, const char *const *labels, uint64_t ns);
/* A time of 0 gets no sample. */
void page_time(struct metrics_page *page, const char *const *labels, uint64_t ns);
/* A family with one sample. */
void page_single(struct metrics_page *page, const char *name, const char *help, uint64_t count);

#endif
