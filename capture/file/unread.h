/*
 * Counts and names the inputs that a command did not read to their end, so that it can go on with
 * the others and still fail at the end. The caller owns the struct, and one thread at a time may
 * use it.
 */
#ifndef RCAP_CAPTURE_FILE_UNREAD_H
#define RCAP_CAPTURE_FILE_UNREAD_H

#include "capture/file/directory.h"
#include "format/pcap/reader.h"

/* Starts as all zeroes but for the notifier. */
struct unread {
	const struct notifier *notifier;
	unsigned count;
	struct error first;
};

/* The first is left to the command's own error, and each of the others gets a notice. */
void unread_add(struct unread *unread, const struct error *why);
/* Fails if there is any. */
int unread_conclude(const struct unread *unread, struct error *err);

/* Gives the first a notice too, when another error ends the command. */
void unread_tell_first(const struct unread *unread);

/* Fails for a directory's entry that could not even be looked at. */
int listed_file_check(const struct listed_file *file, struct error *err);

enum shortfall {
	SHORTFALL_NONE,	   /* the file is no capture, or rcap has not finished it */
	SHORTFALL_PASSING, /* another program seems to be in the middle of writing a record */
	SHORTFALL_LASTING,
};

/* What a reader's failure means, for a file in a directory or one that is being written. */
enum shortfall shortfall_of(const struct reader *reader, const struct error *why);
/* By rcap, now or until it was killed. */
bool is_being_written(const char *path);

#endif
