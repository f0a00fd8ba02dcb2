#include "writer/retention/policy.h"

#include "base/clock.h"
#include "base/macros.h"

#define FILE_BYTES_DEFAULT (1024 * MIB)

/* Where rcap chooses the rotation, a budget holds about this many files. */
enum { FILES_PER_BUDGET = 8 };

struct retention_policy retention_policy_share(struct retention_policy policy, unsigned count)
{
	policy.bytes = policy.bytes ? MAX(policy.bytes / count, 1) : 0;
	policy.files = policy.files ? MAX(policy.files / count, 1) : 0;
	return policy;
}

/* A whole number of days, hours, minutes or seconds. */
uint64_t retention_policy_period_ns(const struct retention_policy *policy)
{
	static const unsigned units_s[] = { 24 * 3600, 3600, 60, 1 };
	uint64_t period_s = policy->age_ns / FILES_PER_BUDGET / NS_PER_S;

	for (size_t i = 0; i < ARRAY_SIZE(units_s); i++)
		if (period_s >= units_s[i])
			return (period_s - period_s % units_s[i]) * NS_PER_S;
	return policy->age_ns ? NS_PER_S : 0;
}

/* Only closed files can be removed, so the open one may never take more than half the budget. */
uint64_t retention_policy_file_bytes(uint64_t budget_bytes, bool rotates, uint64_t rotate_bytes)
{
	if (budget_bytes == UINT64_MAX)
		return rotate_bytes;
	if (rotates)
		return MIN(rotate_bytes ?: UINT64_MAX, budget_bytes / 2 + 1);
	return MIN(FILE_BYTES_DEFAULT, budget_bytes / FILES_PER_BUDGET + 1);
}
