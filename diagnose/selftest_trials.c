/*
 * The self-test's checks on the ways in which rcap makes an adapter faster. Each way has a trial,
 * which must get just the frames that the plain rule gets, with the same lengths and bytes.
 */
#include <errno.h>
#include <inttypes.h>

#include "base/units.h"
#include "diagnose/selftest.h"

static const struct trial {
	enum observer observer;
	const char *name, *claim, *rests_on;
} trials[] = {
	{ BY_SMALL_STRIDES, "small-strides", "frames are intact in strides of 64 bytes",
	  "priorities" },
	{ BY_RELAXED_ORDERING, "relaxed-order", "frames are intact with relaxed ordering",
	  "priorities" },
	{ BY_END_PADDING, "end-padding", "end padding changes no frame or length", "priorities" },
	{ BY_COMPRESSED_CQES, "compression", "compressed CQEs give the same frames", "priorities" },
	{ BY_CLASS_RULES, "class-rules",
	  "rules split by a bit of the protocol copy each frame once", "overlap" },
	{ BY_INNER_RULES, "inner-rules", "rules that look into tunnels copy each frame once",
	  "class-rules" },
};

/* Whether an intact copy of this frame shows anything. */
static bool is_telling(const struct sighting *entry, enum observer observer)
{
	enum { LINE_BYTES = 64 };

	if (observer == BY_SMALL_STRIDES)
		return entry->bytes > LINE_BYTES;
	if (observer == BY_INNER_RULES)
		return entry->tunnel;
	return observer != BY_END_PADDING || entry->bytes % LINE_BYTES;
}

static void compare_frames(struct check *check, const struct survey *survey, enum observer observer)
{
	const struct sightings *sightings = &survey->sightings;
	uint64_t intact = 0, wrong = 0;

	for (const struct sighting *entry = sightings->entries;
	     entry < sightings->entries + sightings->count; entry++) {
		if (!entry->is_inside)
			continue;
		if (entry->counts[observer] != entry->counts[BY_ALL_RULE] ||
		    entry->digests[observer] != entry->digests[BY_ALL_RULE])
			wrong++;
		else if (is_telling(entry, observer))
			intact += entry->counts[observer];
	}
	if (wrong)
		check_conclude(check, CHECK_FAILED,
			       "%" PRIu64 " missing, extra or altered, and %" PRIu64 " intact",
			       wrong, intact);
	else if (!intact)
		check_conclude(check, CHECK_NOT_MADE, "saw no received frames that would show it");
	else if (observer == BY_COMPRESSED_CQES && !survey->probes[observer].compressed)
		check_conclude(check, CHECK_NOT_MADE,
			       "the adapter compressed none; it does when PCIe is busy, or with "
			       "CQE_COMPRESSION=1 in its firmware");
	else if (observer == BY_COMPRESSED_CQES)
		check_conclude(check, CHECK_PASSED, "%" PRIu64 " CQEs came in blocks",
			       survey->probes[observer].compressed);
	else
		check_conclude(check, CHECK_PASSED, "%" PRIu64 " frame%s", intact, plural(intact));
}

static void judge(struct check *check, const struct survey *survey, enum observer observer)
{
	const struct probe *probe = &survey->probes[observer];
	int code = probe->refusal.code;
	char text[ERROR_TEXT_MAX];

	if (probe->why_needless) {
		check_conclude(check, CHECK_NOT_MADE, "%s", probe->why_needless);
	} else if (!probe->is_live) {
		/* Any other cause, such as a lack of priorities, is not the adapter's answer. */
		check_conclude(check,
			       code == EOPNOTSUPP || code == EINVAL ? CHECK_FAILED : CHECK_NOT_MADE,
			       "%s", error_text(&probe->refusal, text));
		check->is_spoiled = true;
	} else if (probe->is_broken) {
		check_conclude(check, CHECK_FAILED, "%s", probe->fault.what);
	} else if (observer == BY_CLASS_RULES && !flow_rules_can_split(probe->flow_rules)) {
		check_conclude(
			check, CHECK_FAILED,
			"the adapter refuses them, so a broad filter spreads only one class");
	} else if (flow_rules_inner_rss(probe->flow_rules) == INNER_RSS_REFUSED) {
		check_conclude(
			check, CHECK_FAILED,
			"the adapter refuses them, so a tunnel spreads only by its outer headers");
	} else {
		compare_frames(check, survey, observer);
	}
}

void selftest_judge_trials(struct selftest *selftest, const struct survey *survey)
{
	for (const struct trial *trial = trials; trial < trials + ARRAY_SIZE(trials); trial++) {
		struct check *check =
			selftest_begin(selftest, trial->name, trial->claim, trial->rests_on);

		if (check)
			judge(check, survey, trial->observer);
	}
}
