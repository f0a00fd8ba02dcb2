#include "decode/rdma/pauses.h"

#include <math.h>

#include "base/clock.h"
#include "decode/rdma/slots.h"

enum { QUANTUM_BITS = 512 };

double pause_length_ns(uint16_t quanta, uint64_t bits_per_s)
{
	return (double)quanta * QUANTUM_BITS * NS_PER_S / (double)bits_per_s;
}

double pauser_time_ns(const struct pauser *pauser, unsigned priority, enum pause_speed speed,
		      uint64_t end_ns)
{
	const struct pause_timer *timer = &pauser->timers[priority];
	uint64_t bits_per_s = speed == AT_LINK_SPEED ? pauser->bits_per_s : REFERENCE_BITS_PER_S;
	double asked_ns, passed_ns = (double)(end_ns - MIN(end_ns, timer->set_ns));

	if (!bits_per_s)
		return NAN;
	asked_ns = pause_length_ns(timer->quanta, bits_per_s);
	return timer->earlier_ns[speed] + MIN(asked_ns, passed_ns);
}

static void set_timer(struct pauser *pauser, unsigned priority, uint16_t quanta, uint64_t time_ns)
{
	struct pause_timer *timer = &pauser->timers[priority];

	for (enum pause_speed speed = 0; speed < PAUSE_SPEEDS; speed++)
		timer->earlier_ns[speed] = pauser_time_ns(pauser, priority, speed, time_ns);
	/* Were it to follow a stamp that steps back, the same time would count twice. */
	timer->set_ns = MAX(timer->set_ns, time_ns);
	timer->quanta = quanta;
	timer->pauses += quanta != 0;
}

static void add_pauser(struct pauses *pauses, const struct pauser_key *key)
{
	struct pauser *pauser = &pauses->pausers[pauses->count++];

	pauser->key = *key;
	pauser->bits_per_s = pauses->bits_per_s;
	if (!pauser->bits_per_s && pauses->links)
		pauser->bits_per_s = pauses->links->links[key->link].bits_per_s;
}

void pauses_note(struct pauses *pauses, const struct rdma_frame *frame, const struct packet *packet)
{
	struct pauser_key key = { .link = packet->link,
				  .interface_index = frame->headers.interface_index };
	const struct pause *pause = &frame->pause;
	struct pauser *pauser;
	uint32_t *slot;

	if (frame->sender)
		memcpy(key.mac, frame->sender, MAC_BYTES);
	slot = SLOT_FIND(pauses->slots, ARRAY_SIZE(pauses->slots), pauses->pausers, &key, 0);
	if (!*slot) {
		if (pauses->count == PAUSERS_MAX) {
			pauses->left_out++;
			return;
		}
		add_pauser(pauses, &key);
		*slot = pauses->count;
	}
	pauser = &pauses->pausers[*slot - 1];
	if (!pause->per_priority)
		set_timer(pauser, WHOLE_LINK, pause->quanta[0], packet->time_ns);
	for (unsigned i = 0; i < PRIORITIES; i++)
		if (pause->priorities >> i & 1)
			set_timer(pauser, i, pause->quanta[i], packet->time_ns);
}
