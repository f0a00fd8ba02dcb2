/*
 * The host's clocks, in nanoseconds. Any thread may call. Reads go through the vDSO, and so
 * normally make no system call.
 */
#ifndef RCAP_BASE_CLOCK_H
#define RCAP_BASE_CLOCK_H

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define NS_PER_US UINT64_C(1000)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)
#define TIME_NEVER UINT64_MAX

/* A span of time since the Unix epoch, as --from and --to give it. Zeroed, it is all of time. */
struct time_window {
	uint64_t from_ns; /* included */
	uint64_t to_ns;	  /* not included; 0 for no end */
};

static inline bool window_is_set(struct time_window window)
{
	return window.from_ns || window.to_ns;
}

/* Whether the window overlaps the span from oldest_ns to newest_ns, both included. */
static inline bool window_meets(struct time_window window, uint64_t oldest_ns, uint64_t newest_ns)
{
	return newest_ns >= window.from_ns && (!window.to_ns || oldest_ns < window.to_ns);
}

static inline uint64_t timespec_to_ns(struct timespec time)
{
	return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}

static inline uint64_t clock_read_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return timespec_to_ns(now);
}

/* Since the Unix epoch, like packet timestamps. It jumps when the host's time is set. */
static inline uint64_t clock_utc_ns(void)
{
	return clock_read_ns(CLOCK_REALTIME);
}

/* For waits and deadlines. */
static inline uint64_t clock_steady_ns(void)
{
	return clock_read_ns(CLOCK_MONOTONIC);
}

static inline struct timespec timespec_from_ns(uint64_t ns)
{
	return (struct timespec){ (time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S) };
}

/* Signals do not cut it short. */
static inline void clock_sleep(uint64_t ns)
{
	struct timespec left = timespec_from_ns(ns);

	while (nanosleep(&left, &left) && errno == EINTR)
		;
}

#endif
