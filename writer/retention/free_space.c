/*
 * Only a few removals may be outstanding: made, but not yet seen in the free space. If the space
 * does come, the file system was only slow, and twice as many are allowed from then on. If it does
 * not, single files are removed as probes, at intervals that double.
 */
#include "writer/retention/free_space.h"

#include "base/clock.h"
#include "base/macros.h"

/* Btrfs, the slowest, commits every 30 s. */
#define FREE_DELAY_MAX_NS (40 * NS_PER_S)

/* A reader may well hold the oldest file or two. */
enum { UNSHOWN_FILES = 3, DOUBLINGS_MAX = 16, PROBES_MAX = 16 };

static uint64_t files_allowed(const struct free_space *space)
{
	return (uint64_t)UNSHOWN_FILES << space->doublings;
}

/*
 * Whether the removals have shown, either in the total since the first of them or in the last step
 * alone. Other programs' writes can hide the one, and rcap's own the other. Half the expected rise
 * is enough, since neither is exact.
 */
static bool has_shown(const struct free_space *space, uint64_t free_bytes)
{
	return free_bytes + space->written_bytes > space->before_bytes + space->removed_bytes / 2 ||
	       free_bytes > space->seen_bytes + space->removed_bytes / space->files / 2;
}

void free_space_see(struct free_space *space, uint64_t free_bytes, uint64_t written_bytes)
{
	space->written_bytes += written_bytes;
	if (space->files && has_shown(space, free_bytes)) {
		/* It was only slow, so it must be given more at a time to keep up. */
		if (space->files >= files_allowed(space) && !space->probes)
			space->doublings = MIN(space->doublings + 1, DOUBLINGS_MAX);
		*space = (struct free_space){ .doublings = space->probes ? 0 : space->doublings };
	}
	space->seen_bytes = free_bytes;
}

void free_space_removed(struct free_space *space, uint64_t bytes, uint64_t now_ns)
{
	if (!bytes)
		return;
	if (!space->files) {
		space->before_bytes = space->seen_bytes;
		space->written_bytes = 0;
		space->since_ns = now_ns;
	}
	space->probes += space->files >= files_allowed(space);
	space->files++;
	space->removed_bytes += bytes;
}

uint64_t free_space_wait_ns(const struct free_space *space, uint64_t now_ns)
{
	return space->files ? now_ns - space->since_ns : 0;
}

bool free_space_is_held(const struct free_space *space, uint64_t now_ns)
{
	return free_space_wait_ns(space, now_ns) > FREE_DELAY_MAX_NS;
}

uint64_t free_space_expected(const struct free_space *space, uint64_t now_ns)
{
	return space->seen_bytes + (free_space_is_held(space, now_ns) ? 0 : space->removed_bytes);
}

bool free_space_may_remove(const struct free_space *space, uint64_t now_ns)
{
	return space->files < files_allowed(space) ||
	       (space->probes < PROBES_MAX &&
		free_space_wait_ns(space, now_ns) > FREE_DELAY_MAX_NS << space->probes);
}
