#include "diagnose/selftest.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void check_conclude(struct check *check, enum check_verdict verdict, const char *fmt, ...)
{
	va_list args;

	check->verdict = verdict;
	check->is_spoiled |= verdict == CHECK_FAILED;
	va_start(args, fmt);
	vsnprintf(check->detail, sizeof(check->detail), fmt, args);
	va_end(args);
}

static const struct check *find_check(const struct selftest *selftest, const char *name)
{
	for (unsigned i = 0; name && i < selftest->count; i++)
		if (!strcmp(selftest->checks[i].name, name))
			return &selftest->checks[i];
	return NULL;
}

struct check *selftest_begin(struct selftest *selftest, const char *name, const char *claim,
			     const char *rests_on)
{
	const struct check *base = find_check(selftest, rests_on);
	struct check *check = &selftest->checks[selftest->count++];

	*check = (struct check){ .name = name, .claim = claim };
	if (!base || !base->is_spoiled)
		return check;
	check->is_spoiled = true;
	if (base->verdict == CHECK_FAILED)
		check_conclude(check, CHECK_NOT_MADE, "it rests on %s, which failed", rests_on);
	else
		check_conclude(check, CHECK_NOT_MADE, "%s", base->detail);
	return NULL;
}

void selftest_make_checks(struct selftest *selftest, const struct survey *survey,
			  const struct whole_check *checks, size_t count)
{
	for (const struct whole_check *what = checks; what < checks + count; what++) {
		struct check *check =
			selftest_begin(selftest, what->name, what->claim, what->rests_on);

		if (check)
			what->make(check, survey);
	}
}

/* Assumptions that listening alone cannot test. They are listed, so that the report is complete. */
static const struct {
	const char *name, *claim, *why;
} beyond_reach[] = {
	{ "throughput", "capture rates, and what copying or a full ring costs the host's",
	  "that needs a load generator" },
	{ "loopback", "frames that the port loops back are recorded once", "that needs sending" },
	{ "rule-limits", "how many rules fit, and what each flow group costs the host",
	  "filling the shared tables would harm other programs" },
	{ "take-drop", "take and drop rules act, and tag their frames",
	  "they would keep frames from the host" },
	{ "skb-mark", "whether a copying rule's tag reaches skb->mark",
	  "it could change the host's routing; rcap tags no copies" },
	{ "sr-iov", "what a virtual function sees when trusted and promiscuous",
	  "that needs a change to the port" },
	{ "unused-fields", "wqe_id's upper bits, a filler's length, the two-byte shift",
	  "rcap uses none of them" },
	{ "error-cqes", "an error CQE has its frame's stride count", "errors are not provoked" },
	{ "ordering", "the barriers for aarch64 are enough",
	  "a short run cannot show that; a fault would fail bytes or cqe-fields" },
	{ "reset", "the order of events in a firmware reset", "that needs a reset" },
	{ "other-systems", "other cards, bonds, InfiniBand ports and backported drivers",
	  "this report is for the one above" },
};

static void count_traffic(struct selftest *selftest, const struct sightings *sightings)
{
	for (const struct sighting *entry = sightings->entries;
	     entry < sightings->entries + sightings->count; entry++) {
		if (!entry->is_inside)
			continue;
		selftest->received += entry->counts[BY_HOST_IN];
		selftest->sent += entry->counts[BY_HOST_OUT];
		if (entry->is_offloaded)
			selftest->offloaded +=
				entry->counts[BY_HOST_IN] + entry->counts[BY_HOST_OUT];
	}
}

void selftest_judge(struct selftest *selftest, const struct survey *survey)
{
	*selftest = (struct selftest){ 0 };
	count_traffic(selftest, &survey->sightings);
	selftest_judge_queues(selftest, survey);
	selftest_judge_frames(selftest, survey);
	selftest_judge_totals(selftest, survey);
	selftest_judge_trials(selftest, survey);
	selftest_judge_spread(selftest, survey);
	selftest_judge_tunnels(selftest, survey);
	selftest_judge_clock(selftest, survey);
	for (size_t i = 0; i < ARRAY_SIZE(beyond_reach); i++)
		check_conclude(
			selftest_begin(selftest, beyond_reach[i].name, beyond_reach[i].claim, NULL),
			CHECK_NOT_MADE, "%s", beyond_reach[i].why);
}
