/* The directory of a rules file: what the archives in it share. Any thread may call. */
#ifndef RCAP_WRITER_ARCHIVE_VOLUME_H
#define RCAP_WRITER_ARCHIVE_VOLUME_H

#include <sys/stat.h>

#include "writer/archive/reserve.h"
#include "writer/archive/survey.h"

struct volume;

/* Makes the directory. With `exclusive`, fails if another process has it so. */
struct volume *volume_open(const char *directory, bool exclusive, struct error *err);
/* Adds a reference, which volume_close() drops. */
struct volume *volume_share(struct volume *volume);
void volume_close(struct volume *volume);

bool volume_is_at(const struct volume *volume, const struct stat *directory);
const char *volume_directory(const struct volume *volume);
/* Makes a directory and its parents, and checks that files can be made in it. */
int volume_make_directory(const char *path, struct error *err);

/* Both are for the control thread. */
void volume_join(struct volume *volume, struct floor_member *member);
void volume_leave(struct volume *volume, struct floor_member *member);
unsigned volume_member_count(const struct volume *volume);

struct floor *volume_floor(struct volume *volume);
struct volume_survey *volume_survey(struct volume *volume);
struct reserve *volume_reserve(struct volume *volume);

/* UINT64_MAX if unknown. */
uint64_t volume_free_bytes(const struct volume *volume);

/* Recovery reads whole files, so archives take turns at it. False after a short wait. */
bool volume_begin_recovery(struct volume *volume);
void volume_end_recovery(struct volume *volume);

#endif
