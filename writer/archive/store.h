/* The directory of a rules file: what the archives in it share. Any thread may call. */
#ifndef RCAP_WRITER_ARCHIVE_STORE_H
#define RCAP_WRITER_ARCHIVE_STORE_H

#include <sys/stat.h>

#include "writer/archive/reserve.h"
#include "writer/archive/survey.h"

struct store;

/* Makes the directory. With `exclusive`, fails if another process has it so. */
struct store *store_open(const char *directory, bool exclusive, struct error *err);
/* Adds a reference, which store_close() drops. */
struct store *store_share(struct store *store);
void store_close(struct store *store);

bool store_is_at(const struct store *store, const struct stat *directory);
const char *store_directory(const struct store *store);
/* Makes a directory and its parents, and checks that files can be made in it. */
int store_make_directory(const char *path, struct error *err);

/* Both are for the control thread. */
void store_join(struct store *store, struct floor_member *member);
void store_leave(struct store *store, struct floor_member *member);
unsigned store_member_count(const struct store *store);

struct floor *store_floor(struct store *store);
struct survey *store_survey(struct store *store);
struct reserve *store_reserve(struct store *store);

/* UINT64_MAX if unknown. */
uint64_t store_free_bytes(const struct store *store);

/* Recovery reads whole files, so archives take turns at it. False after a short wait. */
bool store_begin_recovery(struct store *store);
void store_end_recovery(struct store *store);

#endif
