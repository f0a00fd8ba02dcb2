#include "capture/mlx5/remainder.h"

static struct remainder_queue *remainder_of(struct queue *queue)
{
	return CONTAINER_OF(queue, struct remainder_queue, queue);
}

static enum receive_result remainder_receive(struct queue *queue, struct batch *batch,
					     struct error *err)
{
	const struct remainder_queue *remainder = remainder_of(queue);
	enum receive_result result = remainder->socket->ops->receive(remainder->socket, batch, err);
	size_t rule_count = atomic_load(&remainder->installed->count);
	unsigned kept = 0;

	if (result != RECEIVE_MORE || !rule_count)
		return result;
	for (unsigned i = 0; i < batch->count; i++) {
		const struct packet *packet = &batch->packets[i];

		if (packet->direction == DIRECTION_OUT ||
		    !match_any_delivers(remainder->installed->rules, rule_count, packet))
			batch->packets[kept++] = *packet;
	}
	batch->count = kept;
	return result;
}

static void remainder_release(struct queue *queue)
{
	struct queue *socket = remainder_of(queue)->socket;

	socket->ops->release(socket);
}

static int remainder_arm(struct queue *queue)
{
	struct queue *socket = remainder_of(queue)->socket;

	return socket->ops->arm(socket);
}

void remainder_queue_init(struct remainder_queue *remainder, struct queue *socket,
			  const struct installed_rules *installed)
{
	static const struct queue_ops ops = { remainder_receive, remainder_release, remainder_arm };

	*remainder = (struct remainder_queue){
		.queue = { .ops = &ops, .nap_ns = socket->nap_ns },
		.socket = socket,
		.installed = installed,
	};
}
