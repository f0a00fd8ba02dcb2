/*
 * The floor is the free space that `directory DIR free SIZE` keeps on a disk. Before each write, a
 * member asks for room above it. If there is none, the oldest file of the member that holds most is
 * removed, and so on, so that a busy output cannot wipe out a quiet one's history.
 *
 * Removing a file does not always raise the free space, or not at once. free_space.h follows that,
 * and stops the removals before they empty the archives for nothing.
 */
#include "writer/retention/floor.h"

#include <string.h>
#include <sys/statvfs.h>

#include "base/clock.h"
#include "base/units.h"
#include "writer/archive/listing.h"

#define WARN_AFTER_NS (3 * NS_PER_S)
#define WARN_EVERY_NS (3600 * NS_PER_S)
#define ROOM_LASTS_NS NS_PER_S
/* With less, a file would be removed as soon as it was written. */
#define ROOM_MIN_BYTES (128 * KIB)

struct space {
	uint64_t capacity_bytes, free_bytes, floor_bytes;
};

/* False with no floor. A disk that cannot say is no reason to remove anything. */
static bool read_space(const struct floor_member *member, struct space *space)
{
	const struct retention_policy *policy = member->policy;
	struct statvfs status;

	if (!retention_policy_has_floor(policy) || statvfs(member->directory, &status) ||
	    !status.f_blocks)
		return false;
	space->capacity_bytes = (uint64_t)status.f_blocks * status.f_frsize;
	space->free_bytes = (uint64_t)status.f_bavail * status.f_frsize;
	space->floor_bytes =
		MAX(policy->free_bytes, space->capacity_bytes / 100 * policy->free_percent);
	return true;
}

static uint64_t room_above(const struct space *space, uint64_t bytes)
{
	return bytes - MIN(bytes, space->floor_bytes);
}

void floor_init(struct floor *floor)
{
	*floor = (struct floor){ 0 };
	pthread_mutex_init(&floor->lock, NULL);
}

void floor_join(struct floor *floor, struct floor_member *member)
{
	struct stat status;
	struct space space;

	member->device = stat(member->directory, &status) ? 0 : status.st_dev;
	member->room_bytes = read_space(member, &space)
				     ? MAX(room_above(&space, space.capacity_bytes), ROOM_MIN_BYTES)
				     : UINT64_MAX;
	pthread_mutex_lock(&floor->lock);
	LIST_INSERT_HEAD(&floor->members, member, link);
	pthread_mutex_unlock(&floor->lock);
}

void floor_leave(struct floor *floor, struct floor_member *member)
{
	pthread_mutex_lock(&floor->lock);
	LIST_REMOVE(member, link);
	pthread_mutex_unlock(&floor->lock);
}

/* The newest member comes first. */
static const struct floor_member *member_at(const struct floor *floor, const char *directory)
{
	const struct floor_member *member = LIST_FIRST(&floor->members);

	while (member && strcmp(member->directory, directory) != 0)
		member = LIST_NEXT(member, link);
	return member;
}

enum floor_coverage floor_coverage_of(struct floor *floor, const char *directory)
{
	const struct floor_member *member;
	enum floor_coverage coverage = COVERAGE_NONE;

	pthread_mutex_lock(&floor->lock);
	member = member_at(floor, directory);
	if (member && !retention_has_adopted(member->retention))
		coverage = COVERAGE_UNKNOWN;
	else if (member)
		coverage =
			retention_has_hook(member->retention) ? COVERAGE_WITH_HOOK : COVERAGE_PLAIN;
	pthread_mutex_unlock(&floor->lock);
	return coverage;
}

/* In a reload, members with another floor are on their way out, as is an older one of a name. */
static bool will_share_floor(const struct floor *floor, const struct floor_member *member,
			     const struct floor_member *other)
{
	return other->device == member->device &&
	       other->policy->free_bytes == member->policy->free_bytes &&
	       other->policy->free_percent == member->policy->free_percent &&
	       member_at(floor, other->directory) == other;
}

/* Only the control thread changes the members, so it reads them without holding up a writer. */
int floor_check(struct floor *floor, const struct floor_member *member, struct error *err)
{
	char wanted[QUANTITY_TEXT_MAX], size[QUANTITY_TEXT_MAX], most[QUANTITY_TEXT_MAX];
	const struct floor_member *other;
	uint64_t bytes, needed_bytes;
	struct space space;

	if (!read_space(member, &space))
		return 0;
	bytes = space.free_bytes;
	needed_bytes = MIN(space.floor_bytes, space.capacity_bytes) + ROOM_MIN_BYTES;
	LIST_FOREACH(other, &floor->members, link)
		if (bytes < needed_bytes && will_share_floor(floor, member, other))
			bytes += archive_freeable_bytes(retention_prefix(other->retention),
							needed_bytes - bytes);
	if (bytes >= needed_bytes)
		return 0;
	return fail(err, 0, "lower `free`, or make room on that disk",
		    "%s cannot keep a floor of %sB free: its disk of %sB would have only %sB free "
		    "with all of the outputs' files removed",
		    member->directory, format_quantity((double)space.floor_bytes, wanted),
		    format_quantity((double)space.capacity_bytes, size),
		    format_quantity((double)bytes, most));
}

struct usage {
	uint64_t bytes;
	unsigned sinks;
	bool complete; /* every member has looked at its directory */
};

static struct usage sum_usage(const struct floor *floor, dev_t device)
{
	struct usage sum = { .complete = true };
	const struct floor_member *member;

	LIST_FOREACH(member, &floor->members, link) {
		if (member->device != device)
			continue;
		sum.bytes += retention_freeable_bytes(member->retention);
		sum.sinks += MAX(member->sinks, 1);
		sum.complete &= retention_has_adopted(member->retention);
	}
	return sum;
}

static struct floor_member *largest_holder(const struct floor *floor, dev_t device)
{
	struct floor_member *member, *largest = NULL;
	uint64_t largest_bytes = 0;

	LIST_FOREACH(member, &floor->members, link) {
		uint64_t bytes = retention_freeable_bytes(member->retention);

		if (member->device == device && !member->spent && bytes > largest_bytes) {
			largest_bytes = bytes;
			largest = member;
		}
	}
	return largest;
}

static struct floor_disk *disk_of(struct floor *floor, dev_t device)
{
	struct floor_disk *disk = floor->disks;

	while (disk < floor->disks + FLOOR_DISKS - 1 && disk->device && disk->device != device)
		disk++;
	if (disk->device != device)
		*disk = (struct floor_disk){ .device = device };
	return disk;
}

/* One call of floor_keep(). */
struct demand {
	struct floor_member *member;
	struct floor_disk *disk;
	struct space space;
	uint64_t bytes, now_ns;
};

enum floor_verdict { FLOOR_KEPT, FLOOR_OUT_OF_REACH, FLOOR_SPACE_HELD };

static bool take_reading(struct demand *demand)
{
	if (!read_space(demand->member, &demand->space))
		return false;
	free_space_see(&demand->disk->space, demand->space.free_bytes,
		       atomic_exchange(&demand->member->written_bytes, 0));
	return true;
}

/* While removed space has yet to show, writing may go on down to half of the floor. */
static enum floor_verdict wait_for_space(const struct demand *demand)
{
	struct floor_disk *disk = demand->disk;

	if (free_space_is_held(&disk->space, demand->now_ns) ||
	    demand->space.free_bytes < demand->space.floor_bytes / 2 + demand->bytes)
		return FLOOR_SPACE_HELD;
	return FLOOR_KEPT;
}

static void warn_of_held_space(const struct demand *demand)
{
	struct floor_disk *disk = demand->disk;

	if (free_space_may_remove(&disk->space, demand->now_ns) || demand->now_ns < disk->warn_ns ||
	    free_space_wait_ns(&disk->space, demand->now_ns) < WARN_AFTER_NS)
		return;
	disk->warn_ns = demand->now_ns + WARN_EVERY_NS;
	notify(demand->member->notifier,
	       "warning: %s: removing files has freed no space yet, so the floor waits; a snapshot "
	       "or a reader may hold them",
	       demand->member->directory);
}

/*
 * Where the largest holder has only open files left, they are closed to be removed next. That is
 * worth a short time below the floor, since the alternative is another output's history.
 */
static enum floor_verdict free_up(struct floor *floor, struct demand *demand)
{
	uint64_t needed_bytes = demand->space.floor_bytes + demand->bytes, promised_bytes = 0;
	struct free_space *space = &demand->disk->space;
	dev_t device = demand->member->device;
	struct floor_member *member;
	uint64_t have_bytes;

	while ((have_bytes = free_space_expected(space, demand->now_ns)) + promised_bytes <
	       needed_bytes) {
		uint64_t freed_bytes = 0;

		if (have_bytes + sum_usage(floor, device).bytes < needed_bytes ||
		    !(member = largest_holder(floor, device)))
			return FLOOR_OUT_OF_REACH;
		if (!free_space_may_remove(space, demand->now_ns))
			return wait_for_space(demand);
		member->touched = true;
		member->spent = !retention_remove_oldest(member->retention, &freed_bytes);
		if (member->spent)
			promised_bytes += retention_ask_to_close(member->retention);
		free_space_removed(space, freed_bytes, demand->now_ns);
		take_reading(demand);
	}
	return FLOOR_KEPT;
}

static enum floor_verdict keep_locked(struct floor *floor, struct demand *demand)
{
	uint64_t have_bytes = free_space_expected(&demand->disk->space, demand->now_ns);
	struct floor_member *member = demand->member;
	struct usage usage;
	enum floor_verdict verdict;

	if (have_bytes >= demand->space.floor_bytes + demand->bytes &&
	    demand->now_ns < member->room_due_ns)
		return FLOOR_KEPT;
	usage = sum_usage(floor, member->device);
	/* Until all have started, it is not known which holds most. */
	if (!usage.complete)
		return FLOOR_KEPT;
	member->room_bytes =
		MAX(room_above(&demand->space, have_bytes + usage.bytes) / MAX(usage.sinks, 1),
		    ROOM_MIN_BYTES);
	member->room_due_ns = demand->now_ns + ROOM_LASTS_NS;
	verdict = free_up(floor, demand);
	LIST_FOREACH(member, &floor->members, link) {
		if (member->touched)
			retention_tell_of_floor(member->retention);
		member->touched = member->spent = false;
	}
	warn_of_held_space(demand);
	return verdict;
}

int floor_keep(struct floor *floor, struct floor_member *member, uint64_t bytes, struct error *err)
{
	struct demand demand = { .member = member, .bytes = bytes };
	char size[QUANTITY_TEXT_MAX];
	enum floor_verdict verdict;

	if (!retention_policy_has_floor(member->policy))
		return 0;
	pthread_mutex_lock(&floor->lock);
	demand.disk = disk_of(floor, member->device);
	demand.now_ns = clock_steady_ns();
	verdict = take_reading(&demand) ? keep_locked(floor, &demand) : FLOOR_KEPT;
	pthread_mutex_unlock(&floor->lock);
	if (verdict == FLOOR_KEPT)
		return 0;
	return fail(
		err, 0, NULL, "%s is down to its floor of %sB free, and %s", member->directory,
		format_quantity((double)demand.space.floor_bytes, size),
		verdict == FLOOR_SPACE_HELD
			? "removing recordings frees no space: a snapshot or a reader holds them"
			: "removing recordings would not be enough");
}
