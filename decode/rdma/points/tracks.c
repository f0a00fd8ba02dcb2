/*
 * A lower TTL is further along. Where no router lies between two points, timing decides: the point
 * nearer to a host sees that host's packets earlier, and the answers later. The difference of those
 * two lags is the same whatever the clocks say.
 */
#include "decode/rdma/points/tracks.h"

#include <stdlib.h>

#include "base/hash.h"

/* Two lags that are further apart than this are spoiled by drift. */
#define LAGS_APART_MAX_NS (10 * NS_PER_MS)
/* Less is the noise of the stamps. */
enum { DISTANCE_MIN_NS = 100, HOP_SHIFT = 48 };

_Static_assert(2 * (TRACKS_MAX + STATIONS_MAX) < TRACK_SLOTS, "the table must never fill");

/* Each track and station is entered for its point. The first of a kind is entered for this too. */
#define ANY_POINT UINT32_MAX

static struct track_slot *slot_of(struct tracks *tracks, uint64_t what, uint32_t point)
{
	uint64_t key = hash_mix(hash_mix(what, 0), point);
	size_t at = key % TRACK_SLOTS;

	while (tracks->slots[at].item && tracks->slots[at].key != key)
		at = (at + 1) % TRACK_SLOTS;
	tracks->slots[at].key = key;
	return &tracks->slots[at];
}

/* Returns the first of its kind. */
static void *enter(struct tracks *tracks, uint64_t what, uint32_t point, void *item)
{
	struct track_slot *first;

	slot_of(tracks, what, point)->item = item;
	first = slot_of(tracks, what, ANY_POINT);
	return first->item = first->item ?: item;
}

static struct station *station_of(struct tracks *tracks, const struct point_packet *packet)
{
	struct station *station = slot_of(tracks, ~packet->identity.hosts, packet->point)->item;

	if (station || tracks->station_count == STATIONS_MAX)
		return station;
	station = &tracks->stations[tracks->station_count++];
	station->first = enter(tracks, ~packet->identity.hosts, packet->point, station);
	identity_word_hosts(station->hosts, packet->linktype, &packet->packet);
	return station;
}

static struct track *track_add(struct tracks *tracks, const struct point_packet *packet)
{
	struct station *station;
	struct track *track;

	if (tracks->track_count == TRACKS_MAX || !(station = station_of(tracks, packet)))
		return NULL;
	track = &tracks->tracks[tracks->track_count++];
	track->station = station;
	track->point = packet->point;
	track->is_reversed = packet->identity.is_reversed;
	track->first = enter(tracks, packet->identity.flow, packet->point, track);
	if (track->first != track) {
		track->next = track->first->next;
		track->first->next = track;
	}
	return track;
}

struct track *tracks_find(struct tracks *tracks, const struct point_packet *packet)
{
	return slot_of(tracks, packet->identity.flow, packet->point)->item;
}

struct track *tracks_count(struct tracks *tracks, const struct point_packet *packet)
{
	const struct packet_identity *identity = &packet->identity;
	struct track *track = tracks_find(tracks, packet) ?: track_add(tracks, packet);

	if (!track)
		return NULL;
	track->packets++;
	track->ttl = MAX(track->ttl, identity->ttl);
	track->station->packets[track->is_reversed]++;
	track->station->first->requests[track->is_reversed] += identity->role == ROLE_REQUEST;
	return track;
}

void track_note_lag(struct track *track, const struct station *older, int64_t lag_ns,
		    uint64_t time_ns)
{
	struct station *station = track->station;
	bool way = track->is_reversed;

	if (!station->base || older < station->base) {
		station->base = older;
		station->lag_time_ns[!way] = station->distances = 0;
		station->distance_sum_ns = 0;
	}
	if (older != station->base)
		return;
	station->lag_ns[way] = lag_ns;
	station->lag_time_ns[way] = time_ns;
	if (!station->lag_time_ns[!way] || time_ns - station->lag_time_ns[!way] > LAGS_APART_MAX_NS)
		return;
	station->distance_sum_ns += (double)(station->lag_ns[0] - station->lag_ns[1]);
	station->distances++;
}

void tracks_order(struct tracks *tracks)
{
	for (uint32_t i = 0; i < tracks->station_count; i++) {
		struct station *station = &tracks->stations[i];
		int64_t mean_ns =
			(int64_t)(station->distance_sum_ns / (double)MAX(station->distances, 1));

		station->nak_ns = 0;
		if (station->base)
			station->distance_ns = station->base->distance_ns +
					       (llabs(mean_ns) < DISTANCE_MIN_NS ? 0 : mean_ns);
	}
	for (uint32_t i = 0; i < tracks->track_count; i++) {
		struct track *track = &tracks->tracks[i];
		int64_t distance_ns = track->station->distance_ns;

		track->is_rarely_echoed = 5 * track->echoes < 2 * track->packets;
		track->depth = ((int64_t)(UINT8_MAX - track->ttl) << HOP_SHIFT) +
			       (track->is_reversed ? -distance_ns : distance_ns);
	}
}

bool track_is_preferred(const struct track *track, const struct track *other)
{
	const uint64_t *requests = track->station->first->requests;
	const uint64_t *packets = track->station->packets, *others = other->station->packets;
	bool is_requesters = track->is_reversed == (requests[1] > requests[0]);

	if (track->depth != other->depth)
		return (track->depth < other->depth) == is_requesters;
	return (COMPARE(others[0] + others[1], packets[0] + packets[1])
			?: COMPARE(track->point, other->point)) < 0;
}
