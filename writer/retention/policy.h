/* The limits on what an output keeps, and the rotation that they imply. Any thread may call. */
#ifndef RCAP_WRITER_RETENTION_POLICY_H
#define RCAP_WRITER_RETENTION_POLICY_H

#include <stdbool.h>
#include <stdint.h>

/* 0 is no limit. */
struct retention_policy {
	uint64_t bytes, age_ns, files;
	uint64_t free_bytes, free_percent; /* to leave on the file system; the larger holds */
};

/* Whether it has a `keep`. */
static inline bool retention_policy_is_set(const struct retention_policy *policy)
{
	return policy->bytes || policy->age_ns || policy->files;
}

static inline bool retention_policy_has_floor(const struct retention_policy *policy)
{
	return policy->free_bytes || policy->free_percent;
}

/* What each of several series gets. */
struct retention_policy retention_policy_share(struct retention_policy policy, unsigned count);

/* The period at which to rotate if none is given; 0 with no limit on age. */
uint64_t retention_policy_period_ns(const struct retention_policy *policy);
/*
 * The size at which to rotate, or 0. `budget_bytes` is for one open file and the closed ones
 * before it, or UINT64_MAX. `rotates` says whether the user gave a size or a period.
 */
uint64_t retention_policy_file_bytes(uint64_t budget_bytes, bool rotates, uint64_t rotate_bytes);

#endif
