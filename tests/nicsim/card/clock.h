/*
 * The card's free-running clock, and the two pages that show it to each context.
 *
 * A mapped page cannot count by itself, so a thread of its own refreshes the register. It is the
 * model's only other thread, and touches nothing outside this structure.
 */
#ifndef NICSIM_CARD_CLOCK_H
#define NICSIM_CARD_CLOCK_H

#include <pthread.h>
#include <rdma/mlx5-abi.h>
#include <stdint.h>
#include <sys/queue.h>

struct clock_pages {
	LIST_ENTRY(clock_pages) link;
	uint64_t *core_clock;
	struct mlx5_ib_clock_info *info;
};

struct clock {
	uint64_t khz, origin_ns, origin_ticks, info_due_ticks;
	int64_t offset_ns;	       /* of its time of day from UTC, apart from drift */
	int64_t drift_ppm, drifted_ns; /* the second is what it had gained at drift_since_ns */
	uint64_t drift_since_ns;
	pthread_mutex_t lock;
	pthread_cond_t watched;
	LIST_HEAD(, clock_pages) pages;
};

void clock_start(struct clock *clock, uint64_t ticks, uint64_t khz);

/* Steps the time of day, which leaves the ticks alone, and makes both gain from now on. */
void clock_tune(struct clock *clock, int64_t offset_ns, int64_t drift_ppm);

/* The time of day at a recent tick. For the model's main thread. */
uint64_t clock_ticks_to_ns(const struct clock *clock, uint64_t ticks);

/* UTC, the time of day, and UTC again. For the model's main thread. */
void clock_sample(const struct clock *clock, uint64_t ns[3]);

/* The time now. Once this returns, no register shows an earlier one. */
uint64_t clock_read_ticks(struct clock *clock);

void clock_add_pages(struct clock *clock, struct clock_pages *pages);
void clock_remove_pages(struct clock *clock, struct clock_pages *pages);

#endif
