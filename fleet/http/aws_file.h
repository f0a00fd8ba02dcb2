/*
 * Reads AWS's shared credentials and config files: [sections] of `key = value`, where a key with no
 * value heads the lines that are indented under it. Errors give file and line, and never the line's
 * text, which may be a secret. For one thread at a time.
 */
#ifndef RCAP_FLEET_HTTP_AWS_FILE_H
#define RCAP_FLEET_HTTP_AWS_FILE_H

#include <limits.h>

#include "base/text_file.h"

struct aws_entry {
	const char *kind;	 /* "profile" in [profile lab]; "" in [lab] */
	const char *section;	 /* "lab" in both */
	const char *parent;	 /* the key that it is indented under, or "" */
	const char *key, *value; /* both "" for the line that opens a section */
	unsigned line;
};

/* Starts as zeroes, with the path filled in. */
struct aws_file {
	char path[PATH_MAX];
	int absence; /* the errno value that says why it is not there, or 0 */
	struct text_file text;
	struct aws_entry *entries;
	size_t count, capacity;
};

/* A file that is not there is empty. It needs aws_file_free() either way. */
int aws_file_read(struct aws_file *file, struct error *err);
void aws_file_free(struct aws_file *file);

/*
 * Finds the entry that is like `wanted` but for its value and line, or leaves `*found` NULL. The
 * kind "profile" may be left out in the file. Two that differ in value are an error.
 */
int aws_file_find(const struct aws_file *file, struct aws_entry wanted,
		  const struct aws_entry **found, struct error *err);

#endif
