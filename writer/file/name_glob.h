/* Finds the files of a series, whose name may hold strftime()'s fields. Any thread may call. */
#ifndef RCAP_WRITER_FILE_NAME_GLOB_H
#define RCAP_WRITER_FILE_NAME_GLOB_H

#include <glob.h>
#include <stdbool.h>

/*
 * Finds what matches the short wildcard `last` in the directory of `path`, in the order of their
 * numbers. With `dated`, strftime()'s fields in the path stand for anything. For globfree().
 */
glob_t name_glob(const char *path, bool dated, const char *last);

/* Whether the pattern could give this path, with `numbered` followed by any digits. */
bool name_matches(const char *pattern, bool dated, bool numbered, const char *path);

#endif
