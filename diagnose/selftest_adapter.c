/*
 * The self-test's checks on the adapter as a whole: its port, rules, queues and counters.
 * Each is a function that reads the survey, and a row in one of the tables at the end.
 */
#include <errno.h>
#include <inttypes.h>

#include "base/clock.h"
#include "base/net/flow_group.h"
#include "base/units.h"
#include "diagnose/selftest.h"

#define EVENT_PATIENCE_NS (200 * NS_PER_MS)

enum {
	/* Enough for the two-bit sequence number of some ring to have moved on. */
	EVENTS_MIN = PROBE_RINGS * FIRST_TRIAL + 1,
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

static void check_flow_groups(struct check *check, const struct survey *survey)
{
	const struct error *refusal = &survey->groups_refusal;
	char text[ERROR_TEXT_MAX];

	if (!*refusal->what)
		check_conclude(check, CHECK_PASSED, "%d went in", FLOW_GROUPS_BUDGET);
	else
		check_conclude(check, refusal->code == ENOSPC ? CHECK_FAILED : CHECK_NOT_MADE,
			       "trying %d: %s", FLOW_GROUPS_BUDGET, error_text(refusal, text));
}

/* A rule on another of the switch's ports would be taken too, and see another function's frames. */
static void check_uplink(struct check *check, const struct survey *survey)
{
	const struct sightings *sightings = &survey->sightings;
	uint64_t received = 0, copied = 0;

	for (const struct sighting *entry = sightings->entries;
	     entry < sightings->entries + sightings->count; entry++) {
		if (!entry->is_inside || entry->is_offloaded || !entry->counts[BY_HOST_IN])
			continue;
		received++;
		copied += entry->counts[BY_ALL_RULE] > 0;
	}
	if (!survey->device.port.is_switchdev)
		check_conclude(check, CHECK_NOT_MADE, "the adapter is not in switchdev mode");
	else if (!received)
		check_conclude(check, CHECK_NOT_MADE, "saw no received frames");
	else
		check_conclude(check, copied ? CHECK_PASSED : CHECK_FAILED,
			       "port %u got %" PRIu64 " of %" PRIu64 " received frames",
			       survey->device.port.number, copied, received);
}

/* The counts of all the probes that were read, but the trials. */
struct totals {
	uint64_t received, fillers, wqes, misnumbered, events, events_missed;
	bool skipped_filler;
};

static struct totals add_up(const struct survey *survey)
{
	struct totals totals = { 0 };

	for (enum observer i = 0; i < FIRST_TRIAL; i++) {
		const struct probe *probe = &survey->probes[i];

		totals.received += probe->received;
		totals.fillers += probe->fillers;
		totals.wqes += probe->wqes;
		totals.misnumbered += probe->misnumbered;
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

static void check_wqe_id(struct check *check, const struct survey *survey)
{
	struct totals totals = add_up(survey);

	if (totals.misnumbered)
		check_conclude(check, CHECK_FAILED,
			       "%" PRIu64 " named another; rcap counts those, and loses nothing",
			       totals.misnumbered);
	else if (totals.wqes)
		check_conclude(check, CHECK_PASSED, "%" PRIu64 " CQEs", totals.received);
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

static const struct whole_check queue_checks[] = {
	{ "dont-trap", "the adapter takes DONT_TRAP rules", NULL, check_dont_trap },
	{ "sniffer", "it takes a sniffer flow with RSS", NULL, check_sniffer },
	{ "counted-rules", "it takes a counter on a DONT_TRAP rule", "dont-trap",
	  check_counted_rules },
	{ "flow-groups", "a table holds as many flow groups as rcap may use", "dont-trap",
	  check_flow_groups },
	{ "uplink", "in switchdev mode, rules on the uplink's port see the wire", "dont-trap",
	  check_uplink },
	{ "cqe-fields", "CQEs give the stride and length as expected", NULL, check_cqes },
	{ "wqe-id", "a CQE's wqe_id names its WQE", "cqe-fields", check_wqe_id },
	{ "fillers", "a filler uses up the rest of a WQE", "cqe-fields", check_fillers },
	{ "arming", "a CQ that rcap arms sends an event", NULL, check_arming },
};

static const struct whole_check total_checks[] = {
	{ "flow-counter", "a flow counter equals the frames received", "counted-rules",
	  check_counter },
	{ "out-of-buffer", "out_of_buffer counts each drop of a full ring", "flow-counter",
	  check_out_of_buffer },
	{ "full-ring", "a full ring costs the host no frame", "host-keeps", check_full_ring },
};

void selftest_judge_queues(struct selftest *selftest, const struct survey *survey)
{
	selftest_make_checks(selftest, survey, queue_checks, ARRAY_SIZE(queue_checks));
}

void selftest_judge_totals(struct selftest *selftest, const struct survey *survey)
{
	selftest_make_checks(selftest, survey, total_checks, ARRAY_SIZE(total_checks));
}
