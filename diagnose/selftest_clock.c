/* The self-test's checks on the adapter's timestamps, by the kernel's for the same frames. */
#include <stdlib.h>

#include "base/clock.h"
#include "diagnose/selftest.h"

/* Far more than a frame takes from the adapter to the kernel, and far less than a wrong scale. */
#define STAMP_TOLERANCE_NS (20 * NS_PER_MS)

enum { STAMPS_MAX = 4096 };

static int compare_gaps(const void *first, const void *second)
{
	int64_t a = *(const int64_t *)first, b = *(const int64_t *)second;

	return (a > b) - (a < b);
}

/* By the median, since the kernel stamps some frames late. */
static void judge_stamps(struct check *check, const struct survey *survey, enum observer adapter,
			 enum observer host)
{
	const struct sightings *sightings = &survey->sightings;
	int64_t gaps_ns[STAMPS_MAX], median_ns;
	size_t count = 0;

	for (const struct sighting *entry = sightings->entries;
	     entry < sightings->entries + sightings->count && count < STAMPS_MAX; entry++)
		if (entry->is_inside && entry->counts[adapter] == 1 && entry->counts[host] == 1)
			gaps_ns[count++] =
				(int64_t)(entry->stamps_ns[adapter] - entry->stamps_ns[host]);
	if (survey->timebase.stamps == STAMPS_NONE || !count) {
		check_conclude(check, CHECK_NOT_MADE, "%s",
			       count ? "the adapter's clock cannot be read"
				     : "saw no frame that both stamped");
		return;
	}
	qsort(gaps_ns, count, sizeof(*gaps_ns), compare_gaps);
	median_ns = gaps_ns[count / 2];
	check_conclude(check,
		       (uint64_t)median_ns + STAMP_TOLERANCE_NS <= 2 * STAMP_TOLERANCE_NS
			       ? CHECK_PASSED
			       : CHECK_FAILED,
		       "median %+.3f ms", (double)median_ns / NS_PER_MS);
}

static void check_clock(struct check *check, const struct survey *survey)
{
	judge_stamps(check, survey, survey->probes[BY_ALL_RULE].is_live ? BY_ALL_RULE : BY_SNIFFER,
		     BY_HOST_IN);
}

static void check_sent_clock(struct check *check, const struct survey *survey)
{
	judge_stamps(check, survey, BY_SNIFFER, BY_HOST_OUT);
}

static void check_time_of_day(struct check *check, const struct survey *survey)
{
	if (survey->timebase.stamps == STAMPS_TIME_OF_DAY)
		check_clock(check, survey);
	else
		check_conclude(check, CHECK_NOT_MADE, "rcap does not use them on this adapter");
}

static void check_ptp_clock(struct check *check, const struct survey *survey)
{
	char text[ERROR_TEXT_MAX];
	struct error err;

	if (!survey->timebase.reads_phc)
		check_conclude(check, CHECK_NOT_MADE,
			       "rcap reads the clock's register on this host");
	else if (phc_check(&survey->phc, &err))
		check_conclude(check, CHECK_NOT_MADE, "%s", error_text(&err, text));
	else
		check_clock(check, survey);
}

static const struct whole_check checks[] = {
	{ "clock", "the adapter's stamps agree with the kernel's", NULL, check_clock },
	{ "clock-sent", "so do a sniffer's for sent frames", "sniff-sent", check_sent_clock },
	{ "clock-real-time", "real-time stamps are seconds and nanoseconds", NULL,
	  check_time_of_day },
	{ "clock-ptp", "the PTP clock and the driver's page give the adapter's time", NULL,
	  check_ptp_clock },
};

void selftest_judge_clock(struct selftest *selftest, const struct survey *survey)
{
	selftest_make_checks(selftest, survey, checks, ARRAY_SIZE(checks));
}
