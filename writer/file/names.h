/* Chooses the names of an output's files, and creates them. For one thread. */
#ifndef RCAP_WRITER_FILE_NAMES_H
#define RCAP_WRITER_FILE_NAMES_H

#include <limits.h>
#include <stdbool.h>

#include "writer/file/series.h"
#include "writer/retention/hook_mark.h"

enum naming {
	NAMING_SINGLE,	 /* the name as given, emptied if it exists */
	NAMING_NUMBERED, /* NAME, NAME1, NAME2...: the next that does not exist */
	NAMING_RING,	 /* NAME0 to NAMEn, overwriting the oldest */
};

struct names_config {
	const char *pattern;
	enum naming naming;
	bool dated;	     /* the pattern goes through strftime(), and its directories are made */
	bool by_period;	     /* with the start of the period, and not that of the file */
	unsigned ring_files; /* 0 unless it is a ring */
	bool has_hook;	     /* closed files get a mark (writer/retention/hook_mark.h) */
};

struct series *names_new(const struct names_config *config, struct error *err);

/* These take what names_new() returned. */

bool names_are_dated(const struct series *series);
/* Whether the series could give a file this name. */
bool names_include(const struct series *series, const char *path);
/* How many files have such a name. */
size_t names_count_files(const struct series *series);
/* The number in the name of the last file opened. */
uint64_t names_last_number(const struct series *series);
/* Numbers the next file after this one, if their names are otherwise the same. */
void names_go_on_after(struct series *series, const char *path, uint64_t number);
/* Submits the files whose hooks an earlier run did not run to their end. */
void names_resume_hooks(const struct series *series, const struct hook_queue *hook);

/* Whether a dated pattern gives the same name to two periods. */
bool name_repeats(const char *pattern, uint64_t period_ns);

/* ring_files is 0 for a series without end. False if the name is too long. */
bool name_in_series(char name[PATH_MAX], const char *stem, uint64_t number, unsigned ring_files);

/* "out.pcap.zst" and 2 give "out-q2.pcap.zst". */
int name_for_queue(char name[PATH_MAX], const char *path, unsigned queue, struct error *err);

#endif
