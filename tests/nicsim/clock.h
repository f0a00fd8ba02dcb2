/*
 * The card's free-running clock, and the two pages that show it to each context.
 *
 * A mapped page cannot count by itself, so a thread of its own refreshes the register. It is the
 * model's only other thread, and touches nothing outside this structure.
 */
#ifndef NICSIM_CLOCK_H
#define NICSIM_CLOCK_H

#include <pthread.h>
#include <rdma/mlx5-abi.h>
#include <stdint.h>
#include <sys/queue.h>

enum { CLOCK_KHZ = 156250 };

struct clock_pages {
	LIST_ENTRY(clock_pages) link;
	uint64_t *core_clock;
	struct mlx5_ib_clock_info *info;
};

struct clock {
	uint64_t origin_ns, origin_ticks, info_due_ticks;
	pthread_mutex_t lock;
	pthread_cond_t watched;
	LIST_HEAD(, clock_pages) pages;
};

void clock_start(struct clock *clock, uint64_t ticks);

/* The time now. Once this returns, no register shows an earlier one. */
uint64_t clock_read_ticks(struct clock *clock);

void clock_add_pages(struct clock *clock, struct clock_pages *pages);
void clock_remove_pages(struct clock *clock, struct clock_pages *pages);

#endif
