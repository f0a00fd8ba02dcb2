/* Chooses the names of an output's files, and creates them. For one thread. */
#ifndef RCAP_WRITER_NAMES_H
#define RCAP_WRITER_NAMES_H

#include <limits.h>
#include <stdbool.h>

#include "writer/series.h"

enum naming {
	NAMING_SINGLE,	 /* the name as given, emptied if it exists */
	NAMING_NUMBERED, /* NAME, NAME1, NAME2...: the next that does not exist */
	NAMING_RING,	 /* NAME0 to NAMEn, overwriting the oldest */
};

/* With `dated`, the pattern goes through strftime(), and its directories are made. */
struct series *names_new(const char *pattern, enum naming naming, bool dated, unsigned ring_files,
			 struct error *err);

/* Opens for writing without emptying, and without waiting for a FIFO's reader. -1 with errno. */
int open_for_writing(const char *path);
/* Words its failure, from errno. Returns -1. */
int fail_to_write(const char *path, struct error *err);

/* ring_files is 0 for a series without end. False if the name is too long. */
bool name_in_series(char name[PATH_MAX], const char *stem, uint64_t number, unsigned ring_files);

/* "out.pcap.zst" and 2 give "out-q2.pcap.zst". */
int name_for_queue(char name[PATH_MAX], const char *path, unsigned queue, struct error *err);

#endif
