/*
 * The self-test's checks on the adapter as a whole: its queues, counters, spread over the rings and
 * clock. Each is a function that reads the survey, and a row in one of the tables at the end.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/units.h"
#include "diagnose/selftest.h"

/* Far more than a frame takes from the adapter to the kernel, and far less than a wrong scale. */
#define STAMP_TOLERANCE_NS (20 * NS_PER_MS)
#define EVENT_PATIENCE_NS (200 * NS_PER_MS)

enum {
	/* With four rings, a hash that is not symmetric would pass once in 65,536 runs. */
	CONNECTIONS_MIN = 8,
	/* And one that spreads well would fail less than once in a million. */
	FLOWS_MIN = 12,
	/* Enough for the two-bit sequence number of some ring to have moved on. */
	EVENTS_MIN = PROBE_RINGS * ADAPTER_OBSERVERS + 1,
	STAMPS_MAX = 4096,
};

/* Only EOPNOTSUPP is the adapter's own answer; a table or a priority may just be taken. */
static void judge_refusal(struct check *check, const struct probe *probe)
{
	char text[ERROR_TEXT_MAX];

	check_conclude(check, probe->refusal.code == EOPNOTSUPP ? CHECK_FAILED : CHECK_NOT_MADE,
		       "%s", error_text(&probe->refusal, text));
	check->is_spoiled = true;
}

static void check_dont_trap(struct check *check, const struct survey *survey)
{
	const struct probe *ports = &survey->probes[BY_PORT_RULES];

	for (enum observer i = 0; i < BY_SNIFFER; i++) {
		if (!survey->probes[i].is_live) {
			judge_refusal(check, &survey->probes[i]);
			return;
		}
	}
	check_conclude(check, CHECK_PASSED, "%zu went in within %.1f ms", ports->rule_count,
		       (double)ports->insertion_ns / NS_PER_MS);
}

static void check_sniffer(struct check *check, const struct survey *survey)
{
	if (survey->probes[BY_SNIFFER].is_live)
		check_conclude(check, CHECK_PASSED, "on %d striding rings", PROBE_RINGS);
	else
		judge_refusal(check, &survey->probes[BY_SNIFFER]);
}

static void check_counted_rules(struct check *check, const struct survey *survey)
{
	if (survey->probes[BY_ALL_RULE].matched == LOSS_UNKNOWN)
		check_conclude(check, CHECK_FAILED, "it does not, so its loss would be unknown");
	else
		check_conclude(check, CHECK_PASSED, "and it can be read");
}

/* The counts of all the probes that were read. */
struct totals {
	uint64_t received, fillers, wqes, events, events_missed;
	bool skipped_filler;
};

static struct totals add_up(const struct survey *survey)
{
	struct totals totals = { 0 };

	for (enum observer i = 0; i < ADAPTER_OBSERVERS; i++) {
		const struct probe *probe = &survey->probes[i];

		totals.received += probe->received;
		totals.fillers += probe->fillers;
		totals.wqes += probe->wqes;
		totals.events += probe->events;
		totals.skipped_filler |= probe->skipped_filler;
		for (const struct probe_ring *ring = probe->each;
		     ring < probe->each + probe->ring_count; ring++)
			totals.events_missed +=
				ring->event_due_ns &&
				ring->event_due_ns + EVENT_PATIENCE_NS < ring->complete_ns;
	}
	return totals;
}

static void check_cqes(struct check *check, const struct survey *survey)
{
	struct totals totals = add_up(survey);

	if (survey->end == SURVEY_BROKEN_RING && !totals.skipped_filler)
		check_conclude(check, CHECK_FAILED, "%s", survey->fault.what);
	else if (totals.wqes)
		check_conclude(check, CHECK_PASSED, "%" PRIu64 " CQEs, %" PRIu64 " whole WQE%s",
			       totals.received, totals.wqes, plural(totals.wqes));
	else
		check_conclude(check, CHECK_NOT_MADE, "too little traffic to fill a WQE");
}

static void check_fillers(struct check *check, const struct survey *survey)
{
	struct totals totals = add_up(survey);

	if (totals.skipped_filler)
		check_conclude(check, CHECK_FAILED, "%s", survey->fault.what);
	else if (totals.fillers)
		check_conclude(check, CHECK_PASSED, "%" PRIu64 " filler%s", totals.fillers,
			       plural(totals.fillers));
	else
		check_conclude(check, CHECK_NOT_MADE,
			       "no frame was too long for the rest of a WQE");
}

static void check_arming(struct check *check, const struct survey *survey)
{
	struct totals totals = add_up(survey);

	if (totals.events_missed)
		check_conclude(check, CHECK_FAILED,
			       "%" PRIu64 " armed queue%s got frames and no event",
			       totals.events_missed, plural(totals.events_missed));
	else if (totals.events >= EVENTS_MIN)
		check_conclude(check, CHECK_PASSED, "%" PRIu64 " events", totals.events);
	else
		check_conclude(check, CHECK_NOT_MADE, "too few frames came to an idle queue");
}

/* For each direction of a connection, the rings that it came on. */
static void gather_rings(unsigned rings[2], const struct sighting *first,
			 const struct sighting *end, enum observer observer)
{
	rings[0] = rings[1] = 0;
	for (const struct sighting *entry = first; entry < end; entry++)
		if (entry->kind == KIND_PLAIN && (observer != BY_SNIFFER || entry->is_tcp4))
			rings[entry->is_reply] |= entry->rings[observer];
}

struct spread {
	unsigned flows, split_flows, rings_used;
	unsigned connections, split_connections; /* those seen in both directions */
};

static struct spread measure_spread(const struct sightings *sightings, enum observer observer)
{
	const struct sighting *first = sightings->entries, *end;
	struct spread spread = { 0 };
	unsigned rings[2];

	for (; first < sightings->entries + sightings->count; first = end) {
		end = sightings_skip_connection(sightings, first);
		gather_rings(rings, first, end, observer);
		spread.flows += rings[0] || rings[1];
		spread.split_flows += rings[0] & (rings[0] - 1) || rings[1] & (rings[1] - 1);
		spread.rings_used |= rings[0] | rings[1];
		spread.connections += rings[0] && rings[1];
		spread.split_connections += rings[0] && rings[1] && rings[0] != rings[1];
	}
	return spread;
}

static void check_spread(struct check *check, const struct survey *survey)
{
	struct spread spread = measure_spread(&survey->sightings, BY_PROTOCOL_RULES);
	int used = __builtin_popcount(spread.rings_used);

	if (spread.split_flows)
		check_conclude(check, CHECK_FAILED, "%u of %u flows came on several rings",
			       spread.split_flows, spread.flows);
	else if (spread.flows < FLOWS_MIN)
		check_conclude(check, CHECK_NOT_MADE, "saw %u of the %d TCP or UDP flows it needs",
			       spread.flows, FLOWS_MIN);
	else
		check_conclude(check, used > 1 ? CHECK_PASSED : CHECK_FAILED,
			       "%u flows on %d of %d rings", spread.flows, used, PROBE_RINGS);
}

/* Rules see both directions only on a port that is fed by a tap; elsewhere the sniffer does. */
static void check_symmetry(struct check *check, const struct survey *survey)
{
	struct spread rules = measure_spread(&survey->sightings, BY_PROTOCOL_RULES);
	struct spread sniffer = measure_spread(&survey->sightings, BY_SNIFFER);
	unsigned connections = MAX(rules.connections, sniffer.connections);
	unsigned split = MAX(rules.split_connections, sniffer.split_connections);

	if (split)
		check_conclude(check, CHECK_FAILED, "%u of %u connections came on two rings", split,
			       connections);
	else if (connections < CONNECTIONS_MIN)
		check_conclude(check, CHECK_NOT_MADE,
			       "saw %u of the %d two-way TCP connections over IPv4 it needs",
			       connections, CONNECTIONS_MIN);
	else
		check_conclude(check, CHECK_PASSED, "%u connections", connections);
}

/* A ring that was full or broken has lost frames by no fault of the counters. */
static bool can_count(struct check *check, const struct survey *survey)
{
	bool can = survey->end != SURVEY_OVERRUN && survey->end != SURVEY_BROKEN_RING;

	if (!can) {
		check_conclude(check, CHECK_NOT_MADE, "the rings were not read to the end");
		check->is_spoiled = true;
	}
	return can;
}

static void check_counter(struct check *check, const struct survey *survey)
{
	const struct probe *probe = &survey->probes[BY_ALL_RULE];

	if (!can_count(check, survey))
		return;
	if (probe->matched != probe->received)
		check_conclude(check, CHECK_FAILED,
			       "it counted %" PRIu64 ", and %" PRIu64 " frames came",
			       probe->matched, probe->received);
	else if (probe->received)
		check_conclude(check, CHECK_PASSED, "%" PRIu64 " frame%s", probe->received,
			       plural(probe->received));
	else
		check_conclude(check, CHECK_NOT_MADE, "saw no received frames");
}

/* If the ring that nobody read did not overflow, this concludes the check as not made. */
static bool filled_unread_ring(struct check *check, const struct survey *survey)
{
	const struct probe *unread = &survey->unread;

	if (!unread->is_live || unread->matched == LOSS_UNKNOWN)
		check_conclude(check, CHECK_NOT_MADE, "no further counted rule could be made");
	else if (unread->matched <= unread->received)
		check_conclude(check, CHECK_NOT_MADE, "too little traffic to fill a small ring");
	return !*check->detail;
}

static void check_out_of_buffer(struct check *check, const struct survey *survey)
{
	uint32_t dropped = (uint32_t)(survey->unread.matched - survey->unread.received);

	if (!filled_unread_ring(check, survey))
		return;
	if (!survey->knows_out_of_buffer)
		check_conclude(check, CHECK_NOT_MADE, "that counter cannot be read");
	else if (survey->out_of_buffer == dropped)
		check_conclude(check, CHECK_PASSED, "%u drop%s", dropped, plural(dropped));
	else
		check_conclude(check,
			       survey->out_of_buffer < dropped ? CHECK_FAILED : CHECK_NOT_MADE,
			       "it rose by %u for %u drops%s", survey->out_of_buffer, dropped,
			       survey->out_of_buffer < dropped ? "" : "; other programs share it");
}

/* The unread ring took the first frames, so whatever the host got beyond those came later. */
static void check_full_ring(struct check *check, const struct survey *survey)
{
	const struct sightings *sightings = &survey->sightings;
	uint64_t frames = 0;

	if (!filled_unread_ring(check, survey))
		return;
	for (size_t i = 0; i < sightings->count; i++)
		frames += sightings->entries[i].is_inside ? sightings->entries[i].counts[BY_HOST_IN]
							  : 0;
	if (frames > survey->unread.received)
		check_conclude(check, CHECK_PASSED, "%" PRIu64 " or more came meanwhile",
			       frames - survey->unread.received);
	else
		check_conclude(check, CHECK_NOT_MADE, "too few frames were for this host");
}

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

struct whole_check {
	const char *name, *claim, *rests_on;
	void (*make)(struct check *check, const struct survey *survey);
};

static const struct whole_check queue_checks[] = {
	{ "dont-trap", "the adapter takes DONT_TRAP rules", NULL, check_dont_trap },
	{ "sniffer", "it takes a sniffer flow with RSS", NULL, check_sniffer },
	{ "counted-rules", "it takes a counter on a DONT_TRAP rule", "dont-trap",
	  check_counted_rules },
	{ "cqe-fields", "CQEs give the WQE, stride and length as expected", NULL, check_cqes },
	{ "fillers", "a filler uses up the rest of a WQE", "cqe-fields", check_fillers },
	{ "arming", "a CQ that rcap arms sends an event", NULL, check_arming },
};

static const struct whole_check total_checks[] = {
	{ "rss-spread", "flows spread over the rings, each on one", "priorities", check_spread },
	{ "rss-symmetric", "both directions of a connection share a ring", NULL, check_symmetry },
	{ "flow-counter", "a flow counter equals the frames received", "counted-rules",
	  check_counter },
	{ "out-of-buffer", "out_of_buffer counts each drop of a full ring", "flow-counter",
	  check_out_of_buffer },
	{ "full-ring", "a full ring costs the host no frame", "host-keeps", check_full_ring },
	{ "clock", "the adapter's stamps agree with the kernel's", NULL, check_clock },
	{ "clock-sent", "so do a sniffer's for sent frames", "sniff-sent", check_sent_clock },
	{ "clock-real-time", "real-time stamps are seconds and nanoseconds", NULL,
	  check_time_of_day },
};

static void make_checks(struct selftest *selftest, const struct survey *survey,
			const struct whole_check *checks, size_t count)
{
	for (const struct whole_check *what = checks; what < checks + count; what++) {
		struct check *check =
			selftest_begin(selftest, what->name, what->claim, what->rests_on);

		if (check)
			what->make(check, survey);
	}
}

void selftest_judge_queues(struct selftest *selftest, const struct survey *survey)
{
	make_checks(selftest, survey, queue_checks, ARRAY_SIZE(queue_checks));
}

void selftest_judge_totals(struct selftest *selftest, const struct survey *survey)
{
	make_checks(selftest, survey, total_checks, ARRAY_SIZE(total_checks));
}
