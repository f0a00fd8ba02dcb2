/*
 * Keeps the totals and the timeline of the packets that intake.c lets in. roce.c and iwarp.c follow
 * the connections, and verdict.c ranks them at the end.
 */
#include "decode/rdma/rdma.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/memory.h"
#include "decode/rdma/state.h"

enum { FIRST_INTERVAL_SHIFT = 10 };

struct rdma *rdma_new(uint32_t connections_max, uint64_t seed, struct error *err)
{
	struct rdma *rdma = calloc(1, sizeof(*rdma));

	if (!rdma ||
	    !(rdma->halves = calloc(2 * (size_t)connections_max + 1, sizeof(struct rdma_half))) ||
	    !(rdma->extras = calloc(2 * (size_t)connections_max + 1, sizeof(struct half_extras))) ||
	    !(rdma->ranking = calloc(connections_max, sizeof(struct ranking)))) {
		fail(err, ENOMEM, "raise the limit on address space (ulimit -v)",
		     "cannot reserve memory for %u connections", connections_max);
		rdma_free(rdma);
		return NULL;
	}
	/* Any traffic scatters over these, and reads each page before it writes it. */
	memory_populate(rdma->sightings.heads, sizeof(rdma->sightings.heads));
	memory_populate(rdma->duplicates.buckets, sizeof(rdma->duplicates.buckets));
	memory_populate(rdma->duplicates.recent, sizeof(rdma->duplicates.recent));
	rdma->seed = rdma->duplicates.seed = seed;
	rdma->connections_max = connections_max;
	rdma->timeline.shift = FIRST_INTERVAL_SHIFT;
	return rdma;
}

void rdma_free(struct rdma *rdma)
{
	if (!rdma)
		return;
	free(rdma->ranking);
	free(rdma->extras);
	free(rdma->halves);
	free(rdma);
}

void rdma_set_link_speed(struct rdma *rdma, uint64_t bits_per_s)
{
	rdma->pauses.bits_per_s = bits_per_s;
}

void rdma_set_links(struct rdma *rdma, const struct link_table *links)
{
	rdma->pauses.links = links;
}

/* Doubles the length of an interval by joining them in pairs, which frees half of the timeline. */
static void timeline_widen(struct rdma_timeline *timeline)
{
	for (size_t i = 0; i < RDMA_INTERVALS / 2; i++)
		for (size_t series = 0; series < RDMA_SERIES; series++)
			timeline->intervals[i][series] = timeline->intervals[2 * i][series] +
							 timeline->intervals[2 * i + 1][series];
	memset(timeline->intervals + RDMA_INTERVALS / 2, 0, sizeof(timeline->intervals) / 2);
	timeline->count = (timeline->count + 1) / 2;
	timeline->shift++;
}

static uint64_t *timeline_interval(struct rdma_timeline *timeline, uint64_t time_ns)
{
	uint64_t since_ns = time_ns - MIN(time_ns, timeline->start_ns);

	while (since_ns >> timeline->shift >= RDMA_INTERVALS)
		timeline_widen(timeline);
	timeline->count = MAX(timeline->count, (unsigned)(since_ns >> timeline->shift) + 1);
	return timeline->intervals[since_ns >> timeline->shift];
}

static void note_time(struct rdma *rdma, uint64_t time_ns)
{
	struct rdma_totals *totals = &rdma->totals;

	if (!totals->packets)
		totals->first_ns = rdma->timeline.start_ns = time_ns;
	totals->first_ns = MIN(totals->first_ns, time_ns);
	totals->last_ns = MAX(totals->last_ns, time_ns);
	rdma->now_ns = time_ns;
	rdma->interval = timeline_interval(&rdma->timeline, time_ns);
}

/* Returns false if it only resumes. */
static bool count_pause(struct rdma *rdma, const struct pause *pause)
{
	bool pauses = !pause->per_priority && pause->quanta[0];

	++*(pause->per_priority ? &rdma->totals.pfc_frames : &rdma->totals.pause_frames);
	for (unsigned i = 0; i < PRIORITIES; i++) {
		struct rdma_priority *priority = &rdma->totals.priorities[i];

		if (!(pause->priorities >> i & 1))
			continue;
		++*(pause->quanta[i] ? &priority->pauses : &priority->resumes);
		priority->quanta += pause->quanta[i];
		pauses |= pause->quanta[i] != 0;
	}
	rdma->interval[SERIES_PAUSES] += pauses;
	return pauses;
}

/*
 * If a port's first frame is an early resume, the capture began during its pause. The packets that
 * it held back are then the first of the capture, and may have been overtaken before it began.
 */
static void follow_pause(struct rdma *rdma, const struct rdma_frame *frame,
			 const struct packet *packet)
{
	uint32_t pausers = rdma->pauses.count;
	bool resumes = !count_pause(rdma, &frame->pause);

	pauses_note(&rdma->pauses, frame, packet);
	if (resumes && rdma->pauses.count > pausers &&
	    (double)(rdma->now_ns - rdma->totals.first_ns) <=
		    pause_length_ns(UINT16_MAX, REFERENCE_BITS_PER_S))
		rdma->sequences.first_ns = MAX(rdma->sequences.first_ns, rdma->now_ns);
}

void rdma_count(struct rdma *rdma, const struct rdma_frame *frame, const struct packet *packet)
{
	struct rdma_totals *totals = &rdma->totals;
	enum flaw flaw = FLAW_NONE;

	note_time(rdma, packet->time_ns);
	totals->packets++;
	switch (frame->kind) {
	case FRAME_ROCE:
		totals->roce++;
		totals->unread.opcodes += frame->roce.kind == ROCE_UNKNOWN;
		markings_note(&rdma->markings, frame, rdma->seed);
		roce_follow(rdma, &frame->roce, frame->bytes);
		break;
	case FRAME_PAUSE:
		follow_pause(rdma, frame, packet);
		break;
	case FRAME_TCP:
		flaw = iwarp_follow(rdma, &frame->headers, frame->bytes);
		break;
	case FRAME_FLAWED:
		flaw = frame->flaw;
		break;
	default:
		totals->other++;
	}
	totals->truncated += flaw == FLAW_TRUNCATED;
	totals->malformed += flaw == FLAW_MALFORMED;
}

const struct rdma_totals *rdma_totals(const struct rdma *rdma)
{
	return &rdma->totals;
}

const struct rdma_timeline *rdma_timeline(const struct rdma *rdma)
{
	return &rdma->timeline;
}
