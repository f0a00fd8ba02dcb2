/*
 * A volume is the `directory` of a rules file, or one of its stripes. It holds what the archives in
 * it share: the lock against a second rcap, the floor of free space, the reserve and the survey.
 * Each archive holds a reference. Any thread may call.
 */
#ifndef RCAP_WRITER_ARCHIVE_VOLUME_H
#define RCAP_WRITER_ARCHIVE_VOLUME_H

#include <sys/stat.h>

#include "writer/archive/reserve.h"
#include "writer/archive/survey.h"

struct volume {
	int fd;
	dev_t device;
	ino_t inode;
	_Atomic unsigned references, member_count;
	pthread_mutex_t recovery; /* the archives take turns at reading whole files */
	struct floor floor;
	struct volume_survey *survey;
	struct reserve reserve;
	char directory[];
};

/* Makes the directory. With `exclusive`, fails if another process has it so. */
struct volume *volume_open(const char *directory, bool exclusive, struct error *err);
/* Adds a reference, which volume_close() drops. */
struct volume *volume_share(struct volume *volume);
void volume_close(struct volume *volume);

bool volume_is_at(const struct volume *volume, const struct stat *directory);
/* Makes a directory and its parents, and checks that files can be made in it. */
int volume_make_directory(const char *path, struct error *err);

/* Both are for the control thread. */
void volume_join(struct volume *volume, struct floor_member *member);
void volume_leave(struct volume *volume, struct floor_member *member);

/* UINT64_MAX if unknown. */
uint64_t volume_free_bytes(const struct volume *volume);

#endif
