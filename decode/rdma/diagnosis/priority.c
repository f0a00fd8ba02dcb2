/*
 * Finds data in the wrong priority, where PFC does not keep it from being dropped. A switch takes
 * the priority from the DSCP, by default its top three bits, or from the VLAN tag's PCP. A capture
 * does not show which, so both are checked.
 */
#include <math.h>
#include <stdlib.h>

#include "decode/rdma/diagnosis/checks.h"

/* A router writes the tag anew, so routed packets are compared only with each other. */
enum marking_field { BY_DSCP, BY_PCP, BY_ROUTED_PCP, MARKING_FIELDS };

enum { USUAL_FOR_ROCE = 3 };

struct suspect {
	/* The hosts' own evidence, for the field at hand. */
	uint32_t wrong_out, wrong_in; /* paths with data in a wrong priority */
	bool sends_right, sends_right_data, sends_wrong;
	/* What is put down to it. */
	uint32_t paths, peer;
	uint64_t packets;
	const struct marking *example;
};

struct priority_survey {
	struct rdma_diagnosis *diagnosis;
	const struct rdma_path *
		*paths; /* for each marking; NULL if left out, or already reported */
	struct suspect *suspects;
	enum marking_field field;
	uint32_t users[PRIORITIES], user_count; /* the markings that carry data */
	const struct marking *examples[PRIORITIES];
	unsigned paused, right; /* a bit for each priority */
	int usual;
};

/* -1 if it has none. */
static int priority_of(const struct marking *marking, enum marking_field field)
{
	if (field == BY_DSCP)
		return marking->key.dscp < 0 ? -1 : marking->key.dscp / 8;
	return (field == BY_ROUTED_PCP) == (marking->hops != 0) ? marking->key.pcp : -1;
}

static uint64_t data_of(const struct priority_survey *survey, const struct marking *marking)
{
	return marking->packets[survey->diagnosis->hosts.data];
}

/*
 * The most used of some priorities, or -1. In a tie, best effort is the least likely to be meant.
 */
static int most_used(const struct priority_survey *survey, unsigned among)
{
	int most = -1;

	for (int i = PRIORITIES - 1; i >= 0; i--)
		if (among >> i & 1 && survey->users[i] &&
		    (most < 0 || survey->users[i] + (i == USUAL_FOR_ROCE) > survey->users[most]))
			most = i;
	return most;
}

/* Pauses show which priorities are lossless. Without them, the majority is taken to be right. */
static void choose_right(struct priority_survey *survey)
{
	const struct markings *markings = survey->diagnosis->markings;
	int majority, lossless;

	for (uint32_t i = 0; i < markings->count; i++) {
		int priority = priority_of(&markings->entries[i], survey->field);

		if (priority < 0 || !data_of(survey, &markings->entries[i]))
			continue;
		survey->user_count++;
		if (!survey->users[priority]++)
			survey->examples[priority] = &markings->entries[i];
	}
	majority = most_used(survey, ~0u);
	lossless = most_used(survey, survey->paused);
	/* A lossless priority that is never congested is never paused. */
	if (lossless < 0 || (majority && 3 * survey->users[majority] > 2 * survey->user_count))
		survey->usual = majority;
	else
		survey->usual = lossless;
	survey->right = survey->usual < 0 ? ~0u : survey->paused | 1u << survey->usual;
}

static bool is_wrong(const struct priority_survey *survey, const struct marking *marking)
{
	int priority = priority_of(marking, survey->field);

	return priority >= 0 && !(survey->right >> priority & 1);
}

static void gather(struct priority_survey *survey)
{
	const struct markings *markings = survey->diagnosis->markings;

	for (uint32_t i = 0; i < markings->count; i++) {
		const struct marking *marking = &markings->entries[i];
		const struct rdma_path *path = survey->paths[i];
		bool has_data = data_of(survey, marking), wrong = is_wrong(survey, marking);

		if (!path || priority_of(marking, survey->field) < 0)
			continue;
		survey->suspects[path->from].sends_wrong |= wrong;
		survey->suspects[path->from].sends_right |= !wrong;
		survey->suspects[path->from].sends_right_data |= !wrong && has_data;
		survey->suspects[path->from].wrong_out += wrong && has_data;
		survey->suspects[path->to].wrong_in += wrong && has_data;
	}
}

/*
 * The sender chooses the marking, but may have it from the other end, as with the connection
 * manager. So the fault is with the end that is wrong more consistently, and in a tie the sender.
 */
static unsigned consistency(const struct suspect *suspect)
{
	return 4u * (suspect->wrong_out > 1 && !suspect->sends_right_data) +
	       2u * (suspect->sends_wrong && !suspect->sends_right) +
	       (suspect->wrong_out + suspect->wrong_in > 1 && !suspect->sends_right_data &&
		suspect->sends_wrong);
}

static void attribute(struct priority_survey *survey)
{
	const struct markings *markings = survey->diagnosis->markings;

	for (uint32_t i = 0; i < markings->count; i++) {
		const struct marking *marking = &markings->entries[i];
		const struct rdma_path *path = survey->paths[i];
		struct suspect *suspect;
		uint32_t peer;

		if (!path || !is_wrong(survey, marking) || !data_of(survey, marking))
			continue;
		suspect = &survey->suspects[path->from];
		peer = path->to;
		if (consistency(&survey->suspects[peer]) > consistency(suspect)) {
			suspect = &survey->suspects[peer];
			peer = path->from;
		}
		suspect->paths += !suspect->paths || suspect->peer != peer;
		suspect->peer = peer;
		suspect->packets += data_of(survey, marking);
		suspect->example = marking;
		survey->paths[i] = NULL;
	}
}

static void add_finding(const struct priority_survey *survey, uint32_t index)
{
	const struct rdma_host *hosts = survey->diagnosis->hosts.hosts;
	const struct suspect *suspect = &survey->suspects[index];
	const struct marking_key *wrong = &suspect->example->key;
	const struct marking_key *usual = &survey->examples[survey->usual]->key;
	bool by_dscp = survey->field == BY_DSCP;
	struct rdma_finding finding = {
		.kind = FINDING_WRONG_PRIORITY,
		.host = &hosts[index],
		.peer = suspect->paths == 1 ? &hosts[suspect->peer] : NULL,
		.weight = (double)suspect->packets,
		.evidence = { FIGURE(by_dscp ? "dscp" : "pcp", by_dscp ? wrong->dscp : wrong->pcp),
			      FIGURE(by_dscp ? "usual_dscp" : "usual_pcp",
				     by_dscp ? usual->dscp : usual->pcp),
			      FIGURE("priority", priority_of(suspect->example, survey->field)),
			      FIGURE("usual_priority", survey->usual),
			      FIGURE("paused_priority",
				     survey->paused >> survey->usual & 1 ? survey->usual : NAN),
			      FIGURE("packets", suspect->packets) },
	};

	rdma_diagnosis_add(survey->diagnosis, &finding);
}

/* All hosts may be wrong alike, as when a job's traffic class was never set. */
static void check_all_unprotected(struct rdma_diagnosis *diagnosis, unsigned paused)
{
	const struct marking *most = NULL;
	enum cargo data = diagnosis->hosts.data;
	uint64_t packets = 0;

	for (uint32_t i = 0; i < diagnosis->markings->count; i++) {
		const struct marking *marking = &diagnosis->markings->entries[i];
		int dscp = marking->key.dscp, pcp = marking->key.pcp;

		if (!marking->packets[data])
			continue;
		if ((dscp < 0 && pcp < 0) || (dscp >= 0 && paused >> dscp / 8 & 1) ||
		    (pcp >= 0 && paused >> pcp & 1))
			return;
		packets += marking->packets[data];
		if (!most || marking->packets[data] > most->packets[data])
			most = marking;
	}
	if (most && paused) {
		bool by_dscp = most->key.dscp >= 0;
		struct rdma_finding finding = {
			.kind = FINDING_WRONG_PRIORITY,
			.evidence = { FIGURE(by_dscp ? "dscp" : "pcp",
					     by_dscp ? most->key.dscp : most->key.pcp),
				      FIGURE("priority",
					     by_dscp ? most->key.dscp / 8 : most->key.pcp),
				      FIGURE("paused_priority", __builtin_ctz(paused)),
				      FIGURE("packets", packets) },
		};

		rdma_diagnosis_add(diagnosis, &finding);
	}
}

static bool check_field(struct priority_survey survey)
{
	uint32_t host_count = survey.diagnosis->hosts.host_count;

	if (!(survey.suspects = calloc(host_count + 1, sizeof(*survey.suspects))))
		return false;
	choose_right(&survey);
	gather(&survey);
	attribute(&survey);
	for (uint32_t i = 0; i < host_count; i++)
		if (survey.suspects[i].paths)
			add_finding(&survey, i);
	free(survey.suspects);
	return true;
}

bool check_priority(struct rdma_diagnosis *diagnosis)
{
	const struct markings *markings = diagnosis->markings;
	struct priority_survey survey = { .diagnosis = diagnosis };
	bool has_memory = true;

	if (!(survey.paths = calloc(markings->count + 1, sizeof(struct rdma_path *))))
		return false;
	for (uint32_t i = 0; i < markings->count; i++)
		survey.paths[i] = rdma_hosts_path_of(&diagnosis->hosts, &markings->entries[i]);
	for (unsigned i = 0; i < PRIORITIES; i++)
		survey.paused |= (unsigned)(diagnosis->paused[i].pausers != 0) << i;
	for (; has_memory && survey.field < MARKING_FIELDS; survey.field++)
		has_memory = check_field(survey);
	check_all_unprotected(diagnosis, survey.paused);
	free(survey.paths);
	return has_memory;
}
