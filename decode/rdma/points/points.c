/*
 * Both directions between two hosts are passed on as one point saw them, so that a delay never
 * spans two clocks. That point is the nearest to the requester, where a delay is a whole round
 * trip. The others fill in what it missed, and the time before and after its capture.
 */
#include "decode/rdma/points/points.h"

#include <errno.h>
#include <stdlib.h>

#include "decode/rdma/points/losses.h"
#include "decode/rdma/points/repeats.h"
#include "decode/rdma/state.h"

enum copy_fate { FATE_OPEN, FATE_TO_PASS, FATE_DONE };

/*
 * A pause frame never leaves its link, and a switch may send equal ones on all its ports. So only
 * two at the same moment are copies.
 */
#define PAUSE_COPY_NS (5 * NS_PER_US)
enum { RECENT_PAUSES = 4096 };

struct recent_pause {
	uint64_t fingerprint, time_ns;
	uint16_t point;
};

struct points {
	uint64_t seed;
	struct spool *spool;
	struct clock_samples *samples;
	struct tracks *tracks;
	struct copy_window *window;
	struct loss_judge *judge;
	struct rdma *rdma;
	struct recent_pause pauses[RECENT_PAUSES];
	struct point_clock clocks[POINTS_MAX];
	struct point_comparison comparison;
};

static int fail_for_memory(struct error *err)
{
	return fail(err, ENOMEM, "raise the limit on address space (ulimit -v)",
		    "cannot reserve memory to compare capture points");
}

struct points *points_new(unsigned count, const uint64_t *families, uint64_t seed,
			  struct error *err)
{
	struct points *points = calloc(1, sizeof(*points));

	if (!points || !(points->spool = spool_new(count)) ||
	    !(points->samples = clock_samples_new())) {
		fail_for_memory(err);
		points_free(points);
		return NULL;
	}
	points->seed = seed;
	points->comparison.point_count = count;
	for (unsigned i = 0; i < count; i++)
		points->clocks[i] =
			(struct point_clock){ .first_ns = UINT64_MAX, .family = families[i] };
	return points;
}

/* All but the result. */
static void release(struct points *points)
{
	spool_free(points->spool);
	free(points->samples);
	free(points->tracks);
	free(points->window);
	free(points->judge);
	points->spool = NULL;
	points->samples = NULL;
	points->tracks = NULL;
	points->window = NULL;
	points->judge = NULL;
}

void points_free(struct points *points)
{
	if (points)
		release(points);
	free(points);
}

int points_add(struct points *points, unsigned point, uint32_t linktype,
	       const struct packet *packet, struct error *err)
{
	struct point_packet added = { *packet, .linktype = linktype, .point = (uint16_t)point };
	struct point_clock *clock = &points->clocks[point];

	added.packet.caplen = identity_read(&added.identity, points->seed, linktype, packet);
	added.packet.option_words = 0;
	clock->first_ns = MIN(clock->first_ns, packet->time_ns);
	clock->last_ns = MAX(clock->last_ns, packet->time_ns);
	points->comparison.points[point].packets++;
	clock_samples_add(points->samples, &added.identity, point, packet->time_ns);
	return spool_add(points->spool, &added, err);
}

static bool is_compared(const struct points *points, const struct point_packet *packet)
{
	return packet->identity.role && points->clocks[packet->point].is_compared;
}

/* The first pass. */

static void survey_enter(struct points *points, const struct point_packet *packet)
{
	struct track *track =
		is_compared(points, packet) ? tracks_count(points->tracks, packet) : NULL;
	struct point_packet headless = *packet;

	headless.packet.caplen = 0;
	if (track)
		track->echoes += window_add(points->window, &headless, track)->is_echo;
}

static void survey_leave(struct points *points, struct window_copy *first)
{
	const struct window_copy *base = first;

	if (!first->is_first || first->is_repeated || first->at.identity.role == ROLE_CNP)
		return;
	FOR_EACH_COPY(copy, points->window, first)
		if (copy->track->station < base->track->station)
			base = copy;
	FOR_EACH_COPY(copy, points->window, first)
		if (copy->track != base->track && !copy->is_echo)
			track_note_lag(copy->track, base->track->station,
				       (int64_t)(copy->at.packet.time_ns - base->at.packet.time_ns),
				       first->at.packet.time_ns);
}

/* The second pass. */

static bool is_copy_of_pause(struct points *points, const struct point_packet *packet)
{
	uint64_t fingerprint = packet->identity.fingerprint, time_ns = packet->packet.time_ns;
	struct recent_pause *recent = &points->pauses[fingerprint % RECENT_PAUSES];

	if (packet->identity.role || !fingerprint)
		return false;
	if (recent->fingerprint == fingerprint && recent->point != packet->point &&
	    time_ns - recent->time_ns <= PAUSE_COPY_NS &&
	    points->clocks[recent->point].reference == points->clocks[packet->point].reference)
		return true;
	*recent = (struct recent_pause){ fingerprint, time_ns, packet->point };
	return false;
}

static void judge_enter(struct points *points, const struct point_packet *packet)
{
	bool compares = is_compared(points, packet);
	struct track *track = compares ? tracks_find(points->tracks, packet) : NULL;
	uint64_t position;

	if (is_copy_of_pause(points, packet)) {
		points->rdma->totals.duplicates++;
		return;
	}
	position = window_add(points->window, packet, track)->position;
	points->comparison.left_out += compares && !track;
	if (!track)
		return;
	if (track->oldest)
		window_at(points->window, track->newest)->next_of_track = position;
	else
		track->oldest = position;
	track->newest = position;
}

/*
 * For a packet that the preferred point lacks. If it was lost on the way there, passing it on would
 * hide the gap. What only reports trouble is always worth counting.
 */
static bool fills_in(const struct points *points, const struct track *best,
		     const struct track *furthest, enum packet_role role)
{
	uint16_t reference = points->clocks[best->point].reference;

	if (role == ROLE_NAK || role == ROLE_CNP || role == ROLE_UNRELIABLE || !best->has_shared)
		return true;
	for (const struct track *track = best->first; track; track = track->next)
		if (track_is_watching(track) && track_is_preferred(track, best) &&
		    points->clocks[track->point].reference == reference &&
		    (role == ROLE_TCP || track->depth > furthest->depth))
			return false;
	return true;
}

/* Judges a packet by all its copies, and sets their fates. */
static void settle_sending(struct points *points, struct window_copy *first)
{
	struct track *best = first->track, *furthest = best;
	bool is_shared = false, is_congested = false, passes;

	FOR_EACH_COPY(copy, points->window, first) {
		is_shared |= copy->track != first->track;
		is_congested |= copy->at.identity.is_congested;
		copy->track->seen = first->position;
		copy->track->judged++;
		best = track_is_preferred(copy->track, best) ? copy->track : best;
		furthest = copy->track->depth > furthest->depth ? copy->track : furthest;
	}
	repeats_note_lags(points->window, first);
	loss_judge_packet(points->judge, &first->at, first->position, furthest);
	passes = fills_in(points, best, furthest, first->at.identity.role);
	FOR_EACH_COPY(copy, points->window, first) {
		copy->fate = passes && copy->track == best ? FATE_TO_PASS : FATE_DONE;
		copy->at.identity.is_congested = is_congested;
		points->rdma->totals.duplicates += copy->fate == FATE_DONE;
		points->comparison.points[copy->at.point].shared += is_shared;
	}
	FOR_EACH_COPY(copy, points->window, first)
		copy->track->has_shared |= is_shared;
}

static void settle(struct points *points, struct window_copy *first)
{
	while (first->fate == FATE_OPEN)
		settle_sending(points, repeats_take_earliest(points->window, first));
}

static void pass_on(struct points *points, struct window_copy *copy, uint64_t time_ns)
{
	const struct packet_identity *identity = &copy->at.identity;
	struct packet packet = copy->at.packet;

	/* A mark that a switch made further along is in another point's copy. */
	if (identity->is_congested)
		((uint8_t *)(copy + 1))[identity->ecn_at] |= identity->ecn_bits;
	packet.time_ns = time_ns;
	copy->fate = FATE_DONE;
	rdma_add(points->rdma, copy->at.linktype, &packet);
}

static bool has_copy_at(struct copy_window *window, struct window_copy *first,
			const struct track *track)
{
	FOR_EACH_COPY(copy, window, first)
		if (copy->track == track)
			return true;
	return false;
}

/*
 * A point further along sees everything later. So the packets that it fills in before `passing`
 * have to go ahead of their time, or they would look out of order. `later` is that point's copy.
 */
static void pass_on_earlier(struct points *points, const struct window_copy *passing,
			    const struct window_copy *later)
{
	struct track *track = later->track;

	while (track->oldest && track->oldest < later->position) {
		struct window_copy *earlier = window_at(points->window, track->oldest);

		track->oldest = earlier->next_of_track;
		if (has_copy_at(points->window, earlier, passing->track))
			continue;
		if (earlier->is_first && earlier->fate == FATE_OPEN)
			settle(points, earlier);
		FOR_EACH_COPY(copy, points->window, earlier)
			if (copy->fate == FATE_TO_PASS && copy->track != passing->track)
				pass_on(points, copy, passing->at.packet.time_ns);
	}
}

static void judge_leave(struct points *points, struct window_copy *leaving)
{
	struct track *track = leaving->track;

	if (!track) {
		pass_on(points, leaving, leaving->at.packet.time_ns);
		return;
	}
	if (track->oldest == leaving->position)
		track->oldest = leaving->next_of_track;
	if (leaving->fate == FATE_OPEN && !leaving->is_first) { /* it came after the others' turn */
		track->judged++;
		points->rdma->totals.duplicates++;
		return;
	}
	if (leaving->fate == FATE_DONE)
		return;
	FOR_EACH_COPY(copy, points->window, leaving)
		if (track_is_preferred(track, copy->track))
			pass_on_earlier(points, leaving, copy);
	if (leaving->fate == FATE_OPEN)
		settle(points, leaving);
	if (leaving->fate == FATE_TO_PASS)
		pass_on(points, leaving, leaving->at.packet.time_ns);
}

static int run_pass(struct points *points,
		    void (*enter)(struct points *points, const struct point_packet *packet),
		    void (*leave)(struct points *points, struct window_copy *copy),
		    struct error *err)
{
	struct point_packet packet;
	int found;

	if (spool_rewind(points->spool, points->clocks, err))
		return -1;
	do {
		struct window_copy *copy;

		if ((found = spool_next(points->spool, &packet, err)) < 0)
			return -1;
		while ((copy = window_take(points->window, found ? &packet : NULL)))
			leave(points, copy);
		if (found)
			enter(points, &packet);
	} while (found);
	return 0;
}

/* Returns whether any points share packets. */
static bool describe_points(struct points *points)
{
	struct capture_point *described = points->comparison.points;
	bool is_any_compared = false;

	for (unsigned i = 0; i < points->comparison.point_count; i++) {
		const struct point_clock *clock = &points->clocks[i];

		described[i].part_of = clock->part_of;
		described[i].reference = clock->reference;
		described[i].is_compared = clock->is_compared;
		described[i].clock_lead_ns =
			(int64_t)(clock->first_ns - point_clock_correct(clock, clock->first_ns));
		if (clock->part_of != i)
			described[clock->part_of].packets += described[i].packets;
		is_any_compared |= clock->is_compared;
	}
	return is_any_compared;
}

static int compare_points(struct points *points, struct error *err)
{
	if (!clocks_align(points->clocks, points->comparison.point_count, points->samples) ||
	    !(points->tracks = calloc(1, sizeof(*points->tracks))) ||
	    !(points->window = window_new(points->clocks)) ||
	    !(points->judge = loss_judge_new(&points->comparison, points->clocks)))
		return fail_for_memory(err);
	if (describe_points(points) && run_pass(points, survey_enter, survey_leave, err))
		return -1;
	tracks_order(points->tracks);
	if (run_pass(points, judge_enter, judge_leave, err))
		return -1;
	loss_judge_finish(points->judge);
	return 0;
}

struct point_comparison *points_finish(struct points *points, struct rdma *rdma, struct error *err)
{
	int result;

	points->rdma = rdma;
	result = compare_points(points, err);
	release(points);
	return result ? NULL : &points->comparison;
}
