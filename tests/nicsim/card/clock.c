#include "tests/nicsim/card/clock.h"

#include <endian.h>
#include <errno.h>
#include <sys/prctl.h>
#include <time.h>

#include "tests/nicsim/support.h"

enum { REFRESH_NS = 200000, INFO_SHIFT = 23, INFO_BITS = 41 };
enum { OVERFLOW_JIFFIES = 1099 * 250 };

static uint64_t time_read_ns(clockid_t id)
{
	struct timespec now;

	clock_gettime(id, &now);
	return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static int64_t drift_at(const struct clock *clock, uint64_t monotonic_ns)
{
	return clock->drifted_ns + (int64_t)((__int128_t)(monotonic_ns - clock->drift_since_ns) *
					     clock->drift_ppm / 1000000);
}

static uint64_t ticks_now(const struct clock *clock)
{
	uint64_t now_ns = time_read_ns(CLOCK_MONOTONIC);
	uint64_t elapsed_ns = now_ns - clock->origin_ns + drift_at(clock, now_ns);

	return clock->origin_ticks + (uint64_t)((__uint128_t)elapsed_ns * clock->khz / 1000000);
}

/* The card's time of day, and the ticks that go with it. */
static uint64_t day_read_ns(const struct clock *clock, uint64_t *ticks)
{
	uint64_t utc_ns;

	do { /* until nothing came between the two readings */
		*ticks = ticks_now(clock);
		utc_ns = time_read_ns(CLOCK_REALTIME);
	} while (ticks_now(clock) - *ticks > clock->khz / 100);
	return utc_ns + clock->offset_ns + drift_at(clock, time_read_ns(CLOCK_MONOTONIC));
}

uint64_t clock_ticks_to_ns(const struct clock *clock, uint64_t ticks)
{
	uint64_t now_ticks, now_ns = day_read_ns(clock, &now_ticks);

	return now_ns - (now_ticks - ticks) * 1000000 / clock->khz;
}

void clock_sample(const struct clock *clock, uint64_t ns[3])
{
	uint64_t ticks;

	ns[0] = time_read_ns(CLOCK_REALTIME);
	ns[1] = day_read_ns(clock, &ticks);
	ns[2] = time_read_ns(CLOCK_REALTIME);
}

static void info_update(const struct clock *clock, struct mlx5_ib_clock_info *info)
{
	uint64_t ticks, day_ns = day_read_ns(clock, &ticks);

	__atomic_add_fetch(&info->sign, 1, __ATOMIC_SEQ_CST); /* odd while it changes */
	info->mask = (1ull << INFO_BITS) - 1;
	info->shift = INFO_SHIFT;
	info->mult = ((1000000ull << INFO_SHIFT) + clock->khz / 2) / clock->khz;
	info->overflow_period = OVERFLOW_JIFFIES; /* as Linux does, though the manual says ns */
	info->cycles = ticks & info->mask;
	info->nsec = day_ns;
	__atomic_add_fetch(&info->sign, 1, __ATOMIC_SEQ_CST);
}

static uint64_t pages_update(struct clock *clock)
{
	uint64_t ticks = ticks_now(clock);
	struct clock_pages *pages;

	for (pages = LIST_FIRST(&clock->pages); pages; pages = LIST_NEXT(pages, link)) {
		__atomic_store_n(pages->core_clock, htobe64(ticks), __ATOMIC_RELAXED);
		if (ticks >= clock->info_due_ticks)
			info_update(clock, pages->info);
	}
	if (ticks >= clock->info_due_ticks)
		clock->info_due_ticks = ticks + clock->khz * 1000;
	return ticks;
}

uint64_t clock_read_ticks(struct clock *clock)
{
	uint64_t ticks;

	pthread_mutex_lock(&clock->lock);
	ticks = pages_update(clock);
	pthread_mutex_unlock(&clock->lock);
	return ticks;
}

static void *clock_run(void *argument)
{
	struct clock *clock = argument;

	/* Where real-time scheduling is refused, the register lags when the machine is busy. */
	pthread_setschedparam(pthread_self(), SCHED_FIFO, &(struct sched_param){ 1 });
	prctl(PR_SET_TIMERSLACK, 1);
	for (;;) {
		pthread_mutex_lock(&clock->lock);
		while (LIST_EMPTY(&clock->pages))
			pthread_cond_wait(&clock->watched, &clock->lock);
		pages_update(clock);
		pthread_mutex_unlock(&clock->lock);
		nanosleep(&(struct timespec){ .tv_nsec = REFRESH_NS }, NULL);
	}
	return NULL;
}

void clock_tune(struct clock *clock, int64_t offset_ns, int64_t drift_ppm)
{
	uint64_t now_ns;

	if (offset_ns == clock->offset_ns && drift_ppm == clock->drift_ppm)
		return;
	pthread_mutex_lock(&clock->lock);
	now_ns = time_read_ns(CLOCK_MONOTONIC);
	clock->drifted_ns = drift_at(clock, now_ns);
	clock->drift_since_ns = now_ns;
	clock->drift_ppm = drift_ppm;
	clock->offset_ns = offset_ns;
	clock->info_due_ticks = 0;
	pages_update(clock);
	pthread_mutex_unlock(&clock->lock);
}

void clock_start(struct clock *clock, uint64_t ticks, uint64_t khz)
{
	pthread_mutexattr_t attributes;
	pthread_t thread;

	clock->origin_ns = time_read_ns(CLOCK_MONOTONIC);
	clock->origin_ticks = ticks;
	clock->khz = khz;
	pthread_mutexattr_init(&attributes);
	pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
	pthread_mutex_init(&clock->lock, &attributes);
	pthread_cond_init(&clock->watched, NULL);
	errno = pthread_create(&thread, NULL, clock_run, clock);
	must(-errno, "cannot start the clock");
}

void clock_add_pages(struct clock *clock, struct clock_pages *pages)
{
	pthread_mutex_lock(&clock->lock);
	LIST_INSERT_HEAD(&clock->pages, pages, link);
	clock->info_due_ticks = 0;
	pages_update(clock);
	pthread_cond_signal(&clock->watched);
	pthread_mutex_unlock(&clock->lock);
}

void clock_remove_pages(struct clock *clock, struct clock_pages *pages)
{
	pthread_mutex_lock(&clock->lock);
	LIST_REMOVE(pages, link);
	pthread_mutex_unlock(&clock->lock);
}
