/*
 * What each capture point saw of each flow and of each pair of hosts, and from that the order of
 * the points along a path. For one thread at a time.
 */
#ifndef RCAP_DECODE_RDMA_POINTS_TRACKS_H
#define RCAP_DECODE_RDMA_POINTS_TRACKS_H

#include "decode/rdma/points/spool.h"

enum { TRACKS_MAX = 524288, STATIONS_MAX = 131072, TRACK_SLOTS = 1 << 21 };

/* A pair of hosts at one point. What is in twos is by `is_reversed`. */
struct station {
	char hosts[2][RDMA_ADDRESS_TEXT_MAX];
	struct station *first; /* of these hosts; it alone counts their requests */
	uint64_t requests[2], packets[2];
	uint64_t nak_ns; /* when it last saw one */

	/* Against the oldest station that saw the same packets: how much later it saw the last. */
	const struct station *base;
	int64_t lag_ns[2];
	uint64_t lag_time_ns[2];
	double distance_sum_ns;
	uint64_t distances;
	int64_t distance_ns; /* there and back, from `first` towards the higher address */
};

/* One direction of a connection at one point. */
struct track {
	struct station *station;
	struct track *first, *next; /* of this flow */
	uint64_t packets, echoes;   /* the second as far as the first pass can tell */
	int64_t depth;		    /* the greater, the further from the flow's source */
	uint16_t point;
	uint8_t ttl;
	bool is_reversed;
	bool is_rarely_echoed; /* so an equal packet has most likely been sent again */

	/* These follow the packets as they are judged. */
	bool has_shared;     /* it saw one that another point saw too */
	bool is_in_lost_run; /* losses.c: its last packet made up for a certain loss */
	bool has_psn[2];     /* losses.c: for requests, and for responses */
	uint32_t first_psn[2], last_psn[2], highest_psn[2];
	uint32_t suspects;	 /* losses.c: in `first` alone */
	uint64_t lag_ns;	 /* repeats.c; it wraps if negative */
	uint64_t judged;	 /* of its packets */
	uint64_t seen;		 /* the position of the last packet that it had a copy of */
	uint64_t oldest, newest; /* the positions of its copies that wait in the window */
};

struct track_slot {
	uint64_t key;
	void *item;
};

/* Starts as zeroes. */
struct tracks {
	uint32_t track_count, station_count;
	struct track tracks[TRACKS_MAX];
	struct station stations[STATIONS_MAX];
	struct track_slot slots[TRACK_SLOTS];
};

/* Counts a packet that has a role, and adds its track if need be. NULL past the limits. */
struct track *tracks_count(struct tracks *tracks, const struct point_packet *packet);
struct track *tracks_find(struct tracks *tracks, const struct point_packet *packet);

/* The track saw a packet at this time, `lag_ns` after the older station did. */
void track_note_lag(struct track *track, const struct station *older, int64_t lag_ns,
		    uint64_t time_ns);
/* Sets the depths, once all packets have been counted and all lags noted. */
void tracks_order(struct tracks *tracks);

/* Of two tracks of a flow: whether the first is nearer to the host that makes the most requests. */
bool track_is_preferred(const struct track *track, const struct track *other);

/* Whether the point saw the flow both before and after the packet that is being judged. */
static inline bool track_is_watching(const struct track *track)
{
	return track->has_shared && track->judged < track->packets;
}

#endif
