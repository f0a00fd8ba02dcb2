/* The directory of a rules file: what the archives in it share. Any thread may call. */
#ifndef RCAP_WRITER_STORE_H
#define RCAP_WRITER_STORE_H

#include <sys/stat.h>

#include "writer/shelf.h"

struct store;

/* An archive's place in the store. The fields are the store's. */
struct store_member {
	LIST_ENTRY(store_member) link;
	struct shelf *shelf;
};

/* Makes the directory. With `exclusive`, fails if another process has it so. */
struct store *store_open(const char *directory, bool exclusive, struct error *err);
/* Adds a reference, which store_close() drops. */
struct store *store_share(struct store *store);
void store_close(struct store *store);

bool store_is_at(const struct store *store, const struct stat *directory);
const char *store_directory(const struct store *store);
/* Makes a directory and its parents, and checks that files can be made in it. */
int store_make_directory(const char *path, struct error *err);

void store_join(struct store *store, struct store_member *member, struct shelf *shelf);
void store_leave(struct store *store, struct store_member *member);
unsigned store_member_count(const struct store *store);

/*
 * Removes the oldest files of all members until this many bytes can be written and leave the floor
 * free. Fails if that is not enough.
 */
int store_keep_floor(struct store *store, uint64_t floor_bytes, uint64_t bytes, struct error *err);
/* UINT64_MAX if unknown. */
uint64_t store_free_bytes(const struct store *store);
/* The size of its file system; UINT64_MAX if unknown. */
uint64_t store_capacity_bytes(const struct store *store);

/* Recovery reads whole files, so archives take turns at it. False after a short wait. */
bool store_begin_recovery(struct store *store);
void store_end_recovery(struct store *store);

#endif
