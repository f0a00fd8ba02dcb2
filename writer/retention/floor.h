/*
 * Keeps space free on a file system by removing files of the outputs that share it. Any thread may
 * call, and may have to wait for the disk.
 */
#ifndef RCAP_WRITER_RETENTION_FLOOR_H
#define RCAP_WRITER_RETENTION_FLOOR_H

#include <pthread.h>

#include "writer/retention/free_space.h"
#include "writer/retention/retention.h"

/* An output. The caller sets the first four before it joins; all outlive its membership. */
struct floor_member {
	struct retention *retention;
	const char *directory;
	const struct retention_policy *policy;
	const struct notifier *notifier;

	_Atomic unsigned sinks;		/* the caller counts them */
	_Atomic uint64_t written_bytes; /* the caller adds to it */
	_Atomic uint64_t room_bytes; /* each sink's part of what the floor leaves, or UINT64_MAX */
	LIST_ENTRY(floor_member) link;
	dev_t device; /* its directory may be a mount, or a link to another disk */
	uint64_t room_due_ns;
	/* Within one floor_keep(). */
	bool touched; /* it was asked to remove a file */
	bool spent;   /* it has no closed file left */
};

/* Past this many under one directory, the rest share the last entry. */
enum { FLOOR_DISKS = 16 };

struct floor_disk {
	dev_t device;
	struct free_space space;
	uint64_t warn_ns;
};

/* The fields are the module's. */
struct floor {
	pthread_mutex_t lock; /* taken before a retention's */
	LIST_HEAD(, floor_member) members;
	struct floor_disk disks[FLOOR_DISKS];
};

void floor_init(struct floor *floor);
/* For the control thread. */
void floor_join(struct floor *floor, struct floor_member *member);
void floor_leave(struct floor *floor, struct floor_member *member);

enum floor_coverage { COVERAGE_UNKNOWN, COVERAGE_NONE, COVERAGE_PLAIN, COVERAGE_WITH_HOOK };

/* Whether a member keeps this directory. COVERAGE_UNKNOWN while one is starting there. */
enum floor_coverage floor_coverage_of(struct floor *floor, const char *directory);

/*
 * Fails if the disk could not give the member's floor with all the members' files gone. Changes
 * nothing, and needs no member to have started. For the control thread.
 */
int floor_check(struct floor *floor, const struct floor_member *member, struct error *err);

/*
 * Removes files until this many bytes can be written and leave the member's floor free: each time
 * the oldest of the output that holds most. Fails, and removes nothing, if all would not be enough.
 * It stops removing where that is seen to free nothing.
 */
int floor_keep(struct floor *floor, struct floor_member *member, uint64_t bytes, struct error *err);

#endif
