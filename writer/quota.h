/* An amount that several threads use up together. A NULL quota has no limit. */
#ifndef RCAP_WRITER_QUOTA_H
#define RCAP_WRITER_QUOTA_H

#include <stdatomic.h>
#include <stdint.h>

#include "base/macros.h"

/* Returns what was granted: all that was wanted, or all that was left. */
static inline uint64_t quota_claim(_Atomic uint64_t *quota, uint64_t wanted)
{
	uint64_t left;

	if (!quota)
		return wanted;
	left = atomic_load(quota);
	while (!atomic_compare_exchange_weak(quota, &left, left - MIN(left, wanted)))
		;
	return MIN(left, wanted);
}

static inline void quota_refund(_Atomic uint64_t *quota, uint64_t unused)
{
	if (quota)
		atomic_fetch_add(quota, unused);
}

#endif
