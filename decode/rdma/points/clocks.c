/*
 * A packet that two points saw gives a difference of stamps: the lead of one clock, plus or minus
 * the time on the way. As in NTP, the mean of both directions is the lead. The pairs of points with
 * the most packets in common make a tree, along which the leads add up.
 */
#include "decode/rdma/points/clocks.h"

#include <math.h>
#include <stdlib.h>

enum { SAMPLES_MAX = 1 << 18 };

/* Over less time, drift does not matter, and queues could pass for it. */
#define DRIFT_SPAN_MIN_NS (10 * NS_PER_S)
#define DRIFT_MAX 1e-3
/* Past this, equal packets with no sign of another place are those of a job that was run again. */
#define BLIND_LEAD_MAX_NS (5 * NS_PER_S)

struct clock_sample {
	uint64_t flow, fingerprint, time_ns;
	uint16_t point;
	uint8_t ttl;
	bool is_reversed, is_answer;
};

struct clock_samples {
	uint64_t mask; /* a fingerprint is kept if it has none of these bits */
	size_t count;
	struct clock_sample items[SAMPLES_MAX];
};

/* A packet at two points. In a struct point_pair, the sum of all such. */
struct stamp_difference {
	uint16_t points[2];
	bool is_reversed, ttl_differs;
	uint64_t time_ns; /* at the first */
	double lead_ns;	  /* of the second */
};

struct point_pair {
	struct stamp_difference at;
	double drift;
	size_t packets;
};

/* For answers the bits are shifted. A packet that was resent can be in two files of a rotation. */
enum point_relation { SHARE_FLOW = 1, SHARE_PACKET = 2 };
enum { OF_ANSWERS_SHIFT = 2 };

struct clock_samples *clock_samples_new(void)
{
	return calloc(1, sizeof(struct clock_samples));
}

static void halve_samples(struct clock_samples *samples)
{
	size_t kept = 0;

	samples->mask = samples->mask >> 1 | UINT64_C(1) << 63;
	for (size_t i = 0; i < samples->count; i++)
		if (!(samples->items[i].fingerprint & samples->mask))
			samples->items[kept++] = samples->items[i];
	samples->count = kept;
}

void clock_samples_add(struct clock_samples *samples, const struct packet_identity *identity,
		       unsigned point, uint64_t time_ns)
{
	/* One CNP of a flow is like the next. */
	if (identity->role == ROLE_NONE || identity->role == ROLE_CNP ||
	    identity->fingerprint & samples->mask)
		return;
	if (samples->count == SAMPLES_MAX)
		halve_samples(samples);
	if (samples->count < SAMPLES_MAX && !(identity->fingerprint & samples->mask))
		samples->items[samples->count++] = (struct clock_sample){
			.flow = identity->flow + (identity->role == ROLE_ACK),
			.is_answer = identity->role == ROLE_ACK,
			.fingerprint = identity->fingerprint,
			.time_ns = time_ns,
			.point = (uint16_t)point,
			.ttl = identity->ttl,
			.is_reversed = identity->is_reversed,
		};
}

static int samples_by_flow(const void *left, const void *right)
{
	const struct clock_sample *a = left, *b = right;

	return COMPARE(a->flow, b->flow) ?: COMPARE(a->ttl, b->ttl) ?: COMPARE(a->point, b->point);
}

static int samples_by_packet(const void *left, const void *right)
{
	const struct clock_sample *a = left, *b = right;
	int order = COMPARE(a->fingerprint, b->fingerprint) ?: COMPARE(a->point, b->point);

	return order ?: COMPARE(a->time_ns, b->time_ns);
}

/* Marks each two points that have the relation. `seen` has room for every point. */
static void relate(uint8_t *relations, uint16_t *seen, unsigned points,
		   struct clock_samples *samples, enum point_relation relation)
{
	const struct clock_sample *items = samples->items;
	unsigned count = 0;

	qsort(samples->items, samples->count, sizeof(*items),
	      relation == SHARE_FLOW ? samples_by_flow : samples_by_packet);
	for (const struct clock_sample *sample = items; sample < items + samples->count; sample++) {
		uint8_t bit = (uint8_t)(relation << (sample->is_answer ? OF_ANSWERS_SHIFT : 0));

		if (count &&
		    (relation == SHARE_FLOW
			     ? sample->flow != sample[-1].flow || sample->ttl != sample[-1].ttl
			     : sample->fingerprint != sample[-1].fingerprint))
			count = 0;
		if (count && seen[count - 1] == sample->point)
			continue;
		for (unsigned i = 0; i < count; i++) {
			relations[seen[i] * points + sample->point] |= bit;
			relations[sample->point * points + seen[i]] |= bit;
		}
		seen[count++] = sample->point;
	}
}

static bool are_parts(uint8_t relations)
{
	return (relations >> OF_ANSWERS_SHIFT ?: relations) == SHARE_FLOW;
}

static void join_part(struct point_clock *clocks, uint8_t *relations, unsigned points,
		      unsigned whole, unsigned part)
{
	clocks[part].part_of = (uint16_t)whole;
	clocks[whole].first_ns = MIN(clocks[whole].first_ns, clocks[part].first_ns);
	clocks[whole].last_ns = MAX(clocks[whole].last_ns, clocks[part].last_ns);
	for (unsigned i = 0; i < points; i++)
		relations[whole * points + i] |= relations[part * points + i];
}

/*
 * Files with similar names, which have a flow in common at the same TTL but no packet, are the
 * stripes or the rotated files of one recording.
 */
static bool join_parts(struct point_clock *clocks, unsigned points, struct clock_samples *samples)
{
	uint8_t *relations = calloc(points + 1, points + 1);
	uint16_t *seen = calloc(points + 1, sizeof(*seen));
	bool has_memory = relations && seen;

	if (has_memory) {
		relate(relations, seen, points, samples, SHARE_FLOW);
		relate(relations, seen, points, samples, SHARE_PACKET);
	}
	for (unsigned whole = 0; has_memory && whole < points; whole++)
		for (unsigned part = whole + 1; clocks[whole].part_of == whole && part < points;
		     part++)
			if (clocks[part].part_of == part &&
			    clocks[part].family == clocks[whole].family &&
			    are_parts(relations[whole * points + part]))
				join_part(clocks, relations, points, whole, part);
	for (size_t i = 0; i < samples->count; i++)
		samples->items[i].point = clocks[samples->items[i].point].part_of;
	free(relations);
	free(seen);
	return has_memory;
}

/* Sets each point's first copy of a packet against that of the first point. */
static size_t list_differences(struct stamp_difference *differences, struct clock_samples *samples)
{
	const struct clock_sample *items = samples->items, *first = items;
	size_t count = 0;

	qsort(samples->items, samples->count, sizeof(*items), samples_by_packet);
	for (const struct clock_sample *sample = items; sample < items + samples->count; sample++) {
		if (sample->fingerprint != first->fingerprint)
			first = sample;
		if (sample == first || sample->point == sample[-1].point)
			continue;
		differences[count++] = (struct stamp_difference){
			.points = { first->point, sample->point },
			.is_reversed = sample->is_reversed,
			.ttl_differs = sample->ttl != first->ttl,
			.time_ns = first->time_ns,
			.lead_ns = (double)(int64_t)(sample->time_ns - first->time_ns),
		};
	}
	return count;
}

static int compare_points(const struct stamp_difference *a, const struct stamp_difference *b)
{
	return COMPARE(a->points[0], b->points[0]) ?: COMPARE(a->points[1], b->points[1]);
}

static int differences_by_time(const void *left, const void *right)
{
	const struct stamp_difference *a = left, *b = right;

	return compare_points(a, b) ?: COMPARE(a->time_ns, b->time_ns);
}

static int differences_by_lead(const void *left, const void *right)
{
	const struct stamp_difference *a = left, *b = right;

	return COMPARE(a->is_reversed, b->is_reversed) ?: COMPARE(a->lead_ns, b->lead_ns);
}

/* The median of the direction that has more packets. Reorders them. */
static struct stamp_difference median_difference(struct stamp_difference *differences, size_t count)
{
	size_t forward = 0;

	qsort(differences, count, sizeof(*differences), differences_by_lead);
	while (forward < count && !differences[forward].is_reversed)
		forward++;
	return differences[2 * forward >= count ? forward / 2 : (forward + count) / 2];
}

/* From the first third of the differences, which are in time order, to the last third. */
static double measure_drift(struct stamp_difference *differences, size_t count)
{
	size_t third = (count + 2) / 3;
	struct stamp_difference early = median_difference(differences, third),
				late = median_difference(differences + count - third, third);
	double drift;

	if (late.time_ns - early.time_ns < DRIFT_SPAN_MIN_NS)
		return 0;
	drift = (late.lead_ns - early.lead_ns) / (double)(late.time_ns - early.time_ns);
	return fabs(drift) <= DRIFT_MAX ? drift : 0;
}

/* False if the packets only look alike. */
static bool measure_pair(struct point_pair *pair, struct stamp_difference *differences,
			 size_t count, const struct point_clock *clocks)
{
	const struct point_clock *a = &clocks[differences->points[0]],
				 *b = &clocks[differences->points[1]];
	size_t forward = 0, near = 0;
	double there_ns, back_ns;

	*pair = (struct point_pair){ .at = *differences, .packets = count };
	pair->drift = measure_drift(differences, count);
	for (size_t i = 0; i < count; i++) {
		differences[i].lead_ns -=
			pair->drift * (double)(differences[i].time_ns - pair->at.time_ns);
		forward += !differences[i].is_reversed;
		pair->at.ttl_differs |= differences[i].ttl_differs;
	}
	qsort(differences, count, sizeof(*differences), differences_by_lead);
	there_ns = differences[(forward ?: count) / 2].lead_ns;
	back_ns = forward < count ? differences[(forward + count) / 2].lead_ns : there_ns;
	pair->at.lead_ns = (there_ns + back_ns) / 2;
	for (size_t i = 0; i < count; i++)
		near += fabs(differences[i].lead_ns - pair->at.lead_ns) < TRANSIT_MAX_NS;
	return 2 * near >= count && (pair->at.ttl_differs || fabs(there_ns - back_ns) >= 1 ||
				     fabs(pair->at.lead_ns) <= BLIND_LEAD_MAX_NS ||
				     (a->first_ns <= b->last_ns && b->first_ns <= a->last_ns));
}

static int pairs_by_packets(const void *left, const void *right)
{
	const struct point_pair *a = left, *b = right;

	return COMPARE(b->packets, a->packets) ?: compare_points(&a->at, &b->at);
}

static size_t measure_pairs(struct point_pair *pairs, struct stamp_difference *differences,
			    size_t count, const struct point_clock *clocks)
{
	size_t pair_count = 0;

	qsort(differences, count, sizeof(*differences), differences_by_time);
	for (size_t start = 0, end = 0; start < count; start = end) {
		while (end < count && !compare_points(&differences[start], &differences[end]))
			end++;
		pair_count +=
			measure_pair(&pairs[pair_count], differences + start, end - start, clocks);
	}
	qsort(pairs, pair_count, sizeof(*pairs), pairs_by_packets);
	return pair_count;
}

/* Makes one tree of the two that the points are in. The reference that was given first stays. */
static void join_trees(struct point_clock *clocks, unsigned points, const struct point_pair *pair)
{
	struct point_clock *a = &clocks[pair->at.points[0]], *b = &clocks[pair->at.points[1]];
	uint64_t time_ns = pair->at.time_ns;
	uint16_t kept = MIN(a->reference, b->reference), dropped = MAX(a->reference, b->reference);
	double sign = kept == a->reference ? 1 : -1;
	/* Of b's reference over a's. */
	double lead_ns = point_clock_lead_ns(a, time_ns) + pair->at.lead_ns -
			 point_clock_lead_ns(b, time_ns) - b->drift * pair->at.lead_ns;
	double drift = a->drift + pair->drift / (1 + pair->drift) - b->drift;

	a->is_compared = b->is_compared = true;
	for (struct point_clock *clock = clocks; kept != dropped && clock < clocks + points;
	     clock++) {
		double since_ns = (double)(int64_t)(clock->first_ns - time_ns) - clock->lead_ns -
				  (sign > 0 ? lead_ns : 0);

		if (clock->reference != dropped)
			continue;
		clock->reference = kept;
		clock->lead_ns += sign * (lead_ns + drift * since_ns);
		clock->drift += sign * drift;
	}
}

bool clocks_align(struct point_clock *clocks, unsigned points, struct clock_samples *samples)
{
	struct stamp_difference *differences = calloc(samples->count + 1, sizeof(*differences));
	struct point_pair *pairs = calloc(samples->count + 1, sizeof(*pairs));
	bool has_memory;
	size_t count;

	for (unsigned i = 0; i < points; i++)
		clocks[i].part_of = clocks[i].reference = (uint16_t)i;
	has_memory = differences && pairs && join_parts(clocks, points, samples);
	if (has_memory) {
		count = list_differences(differences, samples);
		count = measure_pairs(pairs, differences, count, clocks);
		for (size_t i = 0; i < count; i++)
			join_trees(clocks, points, &pairs[i]);
		for (unsigned i = 0; i < points; i++)
			clocks[i] = clocks[clocks[i].part_of];
	}
	free(differences);
	free(pairs);
	return has_memory;
}
