/*
 * A packet that one point saw and the next did not is a suspect. If its PSN comes again and gets
 * through, it was lost. If the flow goes on without that, the capture missed it.
 *
 * Go-back-N also sends again what was not lost. So a loss is certain only where the sender went
 * back to, and the others count only if the second capture hardly ever misses a packet.
 */
#include "decode/rdma/points/losses.h"

#include <stdlib.h>
#include <string.h>

#include "base/hash.h"

/* A responder that gets a later packet asks for the missing one well within this time. */
#define NAK_DELAY_MAX_NS NS_PER_S
#define TIMEOUT_MIN_NS NS_PER_MS
/* How far a packet may fall behind the others. */
#define REORDER_NS (50 * NS_PER_US)
#define REORDER_PACKETS 4096
/* How many of the uncertain losses may be expected to be a capture's misses. */
#define FALSE_SHARE_MAX 0.01

enum { SUSPECT_SETS = 1 << 15, SUSPECT_WAYS = 8, SEGMENT_SLOTS = 2 * SEGMENTS_MAX };

struct missing_packet {
	uint64_t key, time_ns;
	struct track *from, *to;
	uint32_t psn, count; /* the second: how often it went missing; 0 in a free entry */
	uint8_t role;
	bool is_repeat;	  /* `to` may have had it already, and then it need not come again */
	bool was_watched; /* `to` saw the flow before and after */
};

struct segment_slot {
	const struct station *from;
	struct path_segment *segment;
	bool is_reversed;
};

struct loss_judge {
	struct point_comparison *comparison;
	const struct point_clock *clocks;
	uint64_t repeats[POINTS_MAX]; /* packets with a PSN that the point had passed */
	struct missing_packet suspects[SUSPECT_SETS][SUSPECT_WAYS];
	struct segment_slot slots[SEGMENT_SLOTS];
};

struct loss_judge *loss_judge_new(struct point_comparison *comparison,
				  const struct point_clock *clocks)
{
	struct loss_judge *judge = calloc(1, sizeof(*judge));

	if (judge) {
		judge->comparison = comparison;
		judge->clocks = clocks;
	}
	return judge;
}

static bool psn_is_after(uint32_t psn, uint32_t other)
{
	return ((psn - other - 1) & PSN_MASK) < PSN_MASK / 2;
}

/* A flow has requests, and responses to the other flow's, each with their own PSNs. */
static bool is_response_role(enum packet_role role)
{
	return role != ROLE_REQUEST;
}

static bool has_data(enum packet_role role)
{
	return role == ROLE_REQUEST || role == ROLE_READ_RESPONSE;
}

/* NULL past the limit. */
static struct segment_slot *segment_of(struct loss_judge *judge,
				       const struct missing_packet *suspect)
{
	struct point_comparison *comparison = judge->comparison;
	const struct station *from = suspect->from->station;
	bool way = suspect->from->is_reversed;
	size_t at = hash_mix(hash_mix(way, (uintptr_t)from), suspect->to->point) % SEGMENT_SLOTS;
	struct segment_slot *slot;
	struct path_segment *segment;

	for (; (slot = &judge->slots[at])->from; at = (at + 1) % SEGMENT_SLOTS)
		if (slot->from == from && slot->is_reversed == way &&
		    slot->segment->to == suspect->to->point)
			return slot;
	if (comparison->segment_count == SEGMENTS_MAX) {
		comparison->left_out += suspect->count;
		return NULL;
	}
	segment = &comparison->segments[comparison->segment_count++];
	memcpy(segment->source, from->hosts[way], sizeof(segment->source));
	memcpy(segment->destination, from->hosts[!way], sizeof(segment->destination));
	segment->from = suspect->from->point;
	segment->to = suspect->to->point;
	segment->packets = from->packets[way];
	*slot = (struct segment_slot){ .from = from, .segment = segment, .is_reversed = way };
	return slot;
}

enum loss_verdict { NOT_MISSING, CAPTURE_MISSED, UNCONFIRMED, PROBABLY_LOST, CERTAINLY_LOST };

static void count_verdict(struct loss_judge *judge, const struct missing_packet *suspect,
			  enum loss_verdict verdict)
{
	struct segment_slot *slot;

	if (verdict == NOT_MISSING || (verdict <= UNCONFIRMED && !suspect->was_watched))
		return;
	if (verdict == CAPTURE_MISSED)
		judge->comparison->points[suspect->to->point].missed += suspect->count;
	else if ((slot = segment_of(judge, suspect)))
		*(verdict == UNCONFIRMED     ? &slot->segment->unconfirmed
		  : verdict == PROBABLY_LOST ? &slot->segment->uncertain
					     : &slot->segment->lost) += suspect->count;
}

static void close_suspect(struct loss_judge *judge, struct missing_packet *suspect,
			  enum loss_verdict verdict)
{
	count_verdict(judge, suspect, verdict);
	suspect->from->first->suspects--;
	suspect->count = 0;
}

/* Whether the second point has seen a later PSN. */
static bool is_overtaken(const struct missing_packet *suspect)
{
	bool side = is_response_role(suspect->role);

	return suspect->to->has_psn[side] &&
	       psn_is_after(suspect->to->highest_psn[side], suspect->psn);
}

/* For a packet that was never seen to get through. A later ACK makes up for a lost one. */
static enum loss_verdict verdict_without_resend(const struct missing_packet *suspect)
{
	if (!has_data(suspect->role))
		return UNCONFIRMED;
	if (is_overtaken(suspect))
		return suspect->is_repeat ? UNCONFIRMED : CAPTURE_MISSED;
	/* It was sent again in vain, past a point whose filter lets such packets through. */
	if (suspect->count > 1 && suspect->to->has_psn[is_response_role(suspect->role)])
		return CERTAINLY_LOST;
	return UNCONFIRMED;
}

static enum loss_verdict verdict_on_resend(const struct missing_packet *suspect, uint64_t time_ns)
{
	const struct track *from = suspect->from;
	uint64_t waited_ns = time_ns - MIN(time_ns, suspect->time_ns);
	uint32_t last_psn = from->last_psn[is_response_role(suspect->role)];

	if (is_overtaken(suspect) && waited_ns > NAK_DELAY_MAX_NS) /* the job has started again */
		return verdict_without_resend(suspect);
	if (!has_data(suspect->role))
		return waited_ns >= TIMEOUT_MIN_NS ? PROBABLY_LOST : UNCONFIRMED;
	if (!is_overtaken(suspect) || !psn_is_after(suspect->psn, last_psn) || from->is_in_lost_run)
		return CERTAINLY_LOST;
	return PROBABLY_LOST;
}

static struct missing_packet *set_of(struct loss_judge *judge, uint64_t key)
{
	return judge->suspects[key % SUSPECT_SETS];
}

/* Where the set is full, the oldest gets its verdict early. */
static void open_suspect(struct loss_judge *judge, const struct missing_packet *suspect)
{
	struct missing_packet *set = set_of(judge, suspect->key), *entry = set;

	for (unsigned i = 1; i < SUSPECT_WAYS && entry->count; i++)
		if (!set[i].count || set[i].time_ns < entry->time_ns)
			entry = &set[i];
	if (entry->count)
		close_suspect(judge, entry, verdict_without_resend(entry));
	*entry = *suspect;
	entry->from->first->suspects++;
}

static struct missing_packet *find_suspect(struct loss_judge *judge,
					   const struct missing_packet *packet)
{
	struct missing_packet *set = set_of(judge, packet->key);

	for (unsigned i = 0; packet->from->first->suspects && i < SUSPECT_WAYS; i++)
		if (set[i].count && set[i].key == packet->key)
			return &set[i];
	return NULL;
}

/* Settles an earlier packet with this PSN, or adds it to this one if both went missing alike. */
static enum loss_verdict follow_resend(struct loss_judge *judge, struct missing_packet *packet,
				       uint64_t position)
{
	struct missing_packet *earlier = find_suspect(judge, packet);
	enum loss_verdict verdict = NOT_MISSING;

	if (!earlier)
		return NOT_MISSING;
	if (earlier->to == packet->to) {
		packet->count += earlier->count;
		packet->was_watched |= earlier->was_watched;
	} else if (earlier->from->seen == position) {
		verdict = verdict_on_resend(earlier, packet->time_ns);
	} /* or else the first point missed this one, or it is the same one and was very slow */
	close_suspect(judge, earlier, verdict);
	return verdict;
}

static bool was_capturing(const struct loss_judge *judge, const struct track *track,
			  uint64_t time_ns)
{
	const struct point_clock *clock = &judge->clocks[track->point];

	return time_ns >= point_clock_correct(clock, clock->first_ns) &&
	       time_ns <= point_clock_correct(clock, clock->last_ns);
}

/* A packet that was overtaken may have passed a point before its capture began. */
static bool precedes_capture(const struct track *track, const struct missing_packet *packet)
{
	bool side = is_response_role(packet->role);

	return track->judged < REORDER_PACKETS &&
	       (!track->has_psn[side] || psn_is_after(track->first_psn[side], packet->psn));
}

/*
 * Sets `to` to the next point, if that lacks the packet. Returns false if an earlier point lacks it
 * too, since it may then be no packet of its own, but a mirror's second copy.
 */
static bool find_missing(struct loss_judge *judge, struct missing_packet *packet, uint64_t position)
{
	uint16_t reference = judge->clocks[packet->from->point].reference;
	bool side = is_response_role(packet->role);
	unsigned seen = 0, missed_before = 0;

	for (struct track *track = packet->from->first; track; track = track->next) {
		seen += track->seen == position;
		if (track->seen == position || judge->clocks[track->point].reference != reference ||
		    !was_capturing(judge, track, packet->time_ns))
			continue;
		if (track->depth >= packet->from->depth) {
			if (!packet->to || track->depth < packet->to->depth)
				packet->to = track;
		} else if (track_is_watching(track) && !precedes_capture(track, packet)) {
			judge->comparison->points[track->point].missed++;
			missed_before++;
		}
	}
	packet->was_watched = packet->to && track_is_watching(packet->to) &&
			      was_capturing(judge, packet->to, packet->time_ns + REORDER_NS);
	packet->is_repeat = packet->from->has_psn[side] &&
			    !psn_is_after(packet->psn, packet->from->highest_psn[side]);
	return seen > 1 || !missed_before || !packet->to;
}

static void note_psn(struct loss_judge *judge, const struct missing_packet *packet,
		     uint64_t position, enum loss_verdict verdict)
{
	bool side = is_response_role(packet->role);

	for (struct track *track = packet->from->first; track; track = track->next) {
		if (track->seen != position)
			continue;
		if (!track->has_psn[side] || psn_is_after(packet->psn, track->highest_psn[side]))
			track->highest_psn[side] = packet->psn;
		else
			judge->repeats[track->point]++;
		if (!track->has_psn[side])
			track->first_psn[side] = packet->psn;
		track->has_psn[side] = true;
		if (has_data(packet->role)) {
			track->last_psn[side] = packet->psn;
			track->is_in_lost_run = verdict == CERTAINLY_LOST;
		}
	}
}

void loss_judge_packet(struct loss_judge *judge, const struct point_packet *packet,
		       uint64_t position, struct track *furthest)
{
	const struct packet_identity *identity = &packet->identity;
	struct missing_packet suspect = {
		.key = hash_mix(identity->flow, (uint64_t)identity->role << 32 | identity->psn),
		.time_ns = packet->packet.time_ns,
		.from = furthest,
		.psn = identity->psn,
		.count = 1,
		.role = identity->role,
	};

	if (identity->role == ROLE_TCP || !find_missing(judge, &suspect, position))
		return;
	if (identity->role < ROLE_REQUEST) {
		count_verdict(judge, &suspect, suspect.to ? UNCONFIRMED : NOT_MISSING);
		return;
	}
	note_psn(judge, &suspect, position, follow_resend(judge, &suspect, position));
	if (suspect.to)
		open_suspect(judge, &suspect);
}

static void settle_uncertain(const struct loss_judge *judge, struct path_segment *segment)
{
	const struct capture_point *to = &judge->comparison->points[segment->to];
	double false_losses = (double)to->missed / (double)to->packets *
			      (double)(judge->repeats[segment->to] + segment->uncertain);

	if (false_losses <= FALSE_SHARE_MAX * (double)segment->uncertain) {
		segment->lost += segment->uncertain;
	} else {
		segment->unconfirmed += segment->uncertain;
		segment->uncertain = 0;
	}
}

void loss_judge_finish(struct loss_judge *judge)
{
	struct point_comparison *comparison = judge->comparison;

	for (size_t i = 0; i < SUSPECT_SETS; i++)
		for (struct missing_packet *suspect = judge->suspects[i];
		     suspect < judge->suspects[i] + SUSPECT_WAYS; suspect++)
			if (suspect->count)
				close_suspect(judge, suspect, verdict_without_resend(suspect));
	for (size_t i = 0; i < comparison->segment_count; i++)
		settle_uncertain(judge, &comparison->segments[i]);
	comparison_sort(comparison);
}
