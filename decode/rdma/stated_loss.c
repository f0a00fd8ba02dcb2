#include "decode/rdma/stated_loss.h"

#include "base/macros.h"

static void join(struct stated_loss *loss, const struct stated_loss *other)
{
	loss->from_ns = MIN(loss->from_ns, other->from_ns);
	loss->to_ns = MAX(loss->to_ns, other->to_ns);
	loss->packets += MIN(other->packets, UINT64_MAX - loss->packets);
}

static void halve(struct stated_losses *stated)
{
	stated->count /= 2;
	for (uint32_t i = 0; i < stated->count; i++) {
		stated->losses[i] = stated->losses[2 * i];
		join(&stated->losses[i], &stated->losses[2 * i + 1]);
	}
}

void stated_loss_add(struct stated_losses *stated, uint64_t packets, uint64_t from_ns,
		     uint64_t to_ns)
{
	if (!packets)
		return;
	if (stated->count == STATED_LOSSES_MAX)
		halve(stated);
	stated->losses[stated->count++] =
		(struct stated_loss){ MIN(from_ns, to_ns), MAX(from_ns, to_ns), packets, 0 };
}

bool stated_loss_begin(struct stated_losses *stated, uint64_t explained)
{
	struct stated_loss all = { 0 };

	for (uint32_t i = 0; i < stated->count; i++) {
		stated->losses[i].spent = 0;
		join(&all, &stated->losses[i]);
	}
	stated->left = all.packets - MIN(all.packets, explained);
	return explained <= all.packets;
}

static uint64_t left_within(const struct stated_loss *loss, uint64_t from_ns, uint64_t to_ns)
{
	return loss->from_ns <= to_ns && from_ns <= loss->to_ns ? loss->packets - loss->spent : 0;
}

bool stated_loss_spend(struct stated_losses *stated, uint64_t packets, uint64_t from_ns,
		       uint64_t to_ns)
{
	uint64_t wanted = packets;

	if (packets > stated->left)
		return false;
	for (uint32_t i = 0; wanted && i < stated->count; i++)
		wanted -= MIN(wanted, left_within(&stated->losses[i], from_ns, to_ns));
	if (wanted)
		return false;
	stated->left -= packets;
	for (uint32_t i = 0; packets; i++) {
		uint64_t taken = MIN(packets, left_within(&stated->losses[i], from_ns, to_ns));

		stated->losses[i].spent += taken;
		packets -= taken;
	}
	return true;
}
