#include "format/pcap/drops.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/macros.h"

struct interface_drops {
	uint64_t packet_ns;
	struct drop statistics; /* the last */
	uint64_t by_packets, by_statistics;
};

static struct interface_drops *find_interface(struct drops *drops, unsigned interface)
{
	while (drops->interface_count <= interface)
		if (!ARRAY_APPEND(drops->interfaces, drops->interface_count,
				  drops->interface_capacity, (struct interface_drops){ 0 })) {
			drops->failed = true;
			return NULL;
		}
	return &drops->interfaces[interface];
}

/* Adds to one of the interface's two tallies, and keeps what the other has not stated already. */
static void add(struct drops *drops, uint64_t *tally, uint64_t other_tally, struct drop drop)
{
	uint64_t before = MAX(*tally, other_tally);
	struct drop *last;

	drops->is_stated = true;
	*tally = drops_sum(*tally, drop.packets);
	if (*tally <= before)
		return;
	drop.packets = *tally - before;
	if (drops->count < DROPS_MAX) {
		drops->failed |= !ARRAY_APPEND(drops->items, drops->count, drops->capacity, drop);
		return;
	}
	last = &drops->items[DROPS_MAX - 1];
	*last = (struct drop){ drops_sum(last->packets, drop.packets),
			       MIN(last->from_ns, drop.from_ns), MAX(last->to_ns, drop.to_ns) };
}

void drops_start_section(struct drops *drops)
{
	drops->interface_count = 0;
}

void drops_note_packet(struct drops *drops, unsigned interface, uint64_t time_ns,
		       const uint64_t *lost)
{
	struct interface_drops *state = find_interface(drops, interface);

	if (!state)
		return;
	if (lost)
		add(drops, &state->by_packets, state->by_statistics,
		    (struct drop){ *lost, MIN(state->packet_ns, time_ns), time_ns });
	state->packet_ns = time_ns;
}

/* Blocks with one start time are running totals. Those of a rotation that was joined are not. */
void drops_note_statistics(struct drops *drops, unsigned interface, struct drop since_start)
{
	struct interface_drops *state = find_interface(drops, interface);
	struct drop drop = since_start;

	if (!state)
		return;
	if (state->statistics.to_ns && drop.from_ns == state->statistics.from_ns &&
	    drop.packets >= state->statistics.packets) {
		drop.packets -= state->statistics.packets;
		if (state->statistics.to_ns < drop.to_ns)
			drop.from_ns = state->statistics.to_ns;
	}
	state->statistics = since_start;
	add(drops, &state->by_statistics, state->by_packets, drop);
}

void drops_destroy(struct drops *drops)
{
	free(drops->items);
	free(drops->interfaces);
}
