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
