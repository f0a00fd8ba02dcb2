#include "engine/input/port.h"

#include <stdio.h>

#include "base/memory.h"

#define RETRY_NS (250 * NS_PER_MS)

static int find_interface(struct port *port, struct error *err)
{
	struct interface found;

	if (interface_find(&found, port->config->name, err))
		return -1;
	if (port->config->linktype)
		found.linktype = port->config->linktype;
	port->live.config.interface = found;
	return interface_check_up(&found, err);
}

int port_init(struct port *port, const struct interface_config *config, struct link_table *links,
	      uint32_t snaplen, bool may_be_late, const struct notifier *notifier,
	      struct error *err)
{
	struct link link = { .snaplen = snaplen, .clock = "none yet" };
	struct live *live = &port->live;
	unsigned index = links->count;

	port->config = config;
	live->backend = config->backend;
	live->unfiltered = config->unfiltered;
	live->config = (struct live_config){
		.interface = { .linktype = LINK_ETHERNET, .numa_node = NODE_ANY },
		.link = (uint16_t)index,
		.tap = config->tap,
		.buffer_bytes = config->buffer_bytes,
		.direction = config->direction,
		.promiscuous = config->promiscuous,
		.adapter_time = config->adapter_time,
		.notifier = notifier,
	};
	if (find_interface(port, err) && !may_be_late)
		return -1;
	link.linktype = live->config.interface.linktype;
	snprintf(link.name, sizeof(link.name), "%s", config->name);
	live->link = &links->links[index];
	return link_table_add(links, &link, err) < 0 ? -1 : 0;
}

void port_add_team(struct port *port, struct team team, unsigned group)
{
	struct live_config *config = &port->live.config;

	for (unsigned i = 0; i < team.count; i++) {
		port->workers[config->workers] = (uint8_t)(team.first + i);
		config->worker_groups[config->workers++] = (uint8_t)group;
	}
}

int port_attach(struct port *port, struct crew *crew, struct planner planner, struct error *err)
{
	struct live *live = &port->live;

	if (find_interface(port, err))
		return -1;
	if (live->config.interface.linktype != live->link->linktype)
		return fail(err, 0, "restart rcap",
			    "%s has link type %u, and the capture began with %u", live->link->name,
			    live->config.interface.linktype, live->link->linktype);
	live->config.immediate = crew->pace == PACE_IMMEDIATE;
	if (live_open(live, planner, err))
		return -1;
	port->attachment = (struct attachment){ 0 };
	for (unsigned i = 0; i < live->config.workers; i++)
		crew_assign(crew, port->workers[i], live->source, i, &port->attachment);
	port->state = PORT_ATTACHED;
	port->attachments++;
	return 0;
}

static void leave(struct port *port)
{
	port->live.source->ops->stop(port->live.source);
	port->state = PORT_LEAVING;
}

void port_stop(struct port *port)
{
	if (port->state != PORT_ATTACHED)
		return;
	live_watch_link(&port->live, true);
	leave(port);
}

static int find_failure(struct port *port, struct error *err)
{
	struct source *source = port->live.source;

	if (port->state == PORT_ATTACHED && source->ops->service(source, err))
		return -1;
	if (port->state == PORT_AWAITED || !atomic_load(&port->attachment.failed))
		return 0;
	*err = port->attachment.error;
	return -1;
}

static void interrupt(struct port *port)
{
	leave(port);
	live_note_absence(&port->live);
}

int port_check(struct port *port, struct error *err)
{
	struct outages *outages = &port->live.outages;
	uint64_t earlier_outages = outages->count;
	int result = find_failure(port, err);

	if (port->state != PORT_ATTACHED)
		return result;
	if (!result)
		live_watch_link(&port->live, false);
	/* A reset of the device bounces its link too, and the two are one outage. */
	if (!result && outages->count > earlier_outages) {
		result = find_failure(port, err);
		outages->is_out |= result != 0;
	}
	if (result)
		interrupt(port);
	return result;
}

bool port_reconsider_tap(struct port *port)
{
	if (port->state != PORT_ATTACHED || !live_wants_sniffer(&port->live))
		return false;
	notify(port->live.config.notifier,
	       "%s: RoCE has come into use, so rcap changes to the sniff tap, with a short outage",
	       port->config->name);
	interrupt(port);
	return true;
}

void port_tell_waiting(struct port *port, const struct error *reason)
{
	char text[ERROR_TEXT_MAX];

	if (!strcmp(error_text(reason, text), port->told))
		return;
	memcpy(port->told, text, sizeof(text));
	notify(port->live.config.notifier, "%s; waiting for it", text);
}

void port_recover(struct port *port, struct crew *crew, struct planner planner)
{
	uint64_t now_ns = clock_steady_ns();
	struct error err;

	if (port->state != PORT_ATTACHED)
		live_note_absence(&port->live);
	if (port->state == PORT_LEAVING && !atomic_load(&port->attachment.open_queues)) {
		live_read_losses(&port->live, true);
		live_close(&port->live);
		port->state = PORT_AWAITED;
	}
	if (port->state != PORT_AWAITED || now_ns < port->retry_ns)
		return;
	port->retry_ns = now_ns + RETRY_NS;
	if (port_attach(port, crew, planner, &err)) {
		port_tell_waiting(port, &err);
		return;
	}
	live_note_absence(&port->live); /* attaching takes time too */
	live_watch_link(&port->live, false);
	crew_order(crew, NULL);
	*port->told = '\0';
}

/* On the kernel path, nothing says how many of the interface's own drops were meant for us. */
static struct losses losses_of(const struct live *live)
{
	struct losses losses = live->losses;
	struct missed missed = live_missed(live);

	if (!live->on_adapter && live->backend_name)
		losses.adapter.at_least = loss_count_shown(missed_dropped(&missed)) != 0;
	return losses;
}

struct source_account port_account(const struct port *port)
{
	const struct live *live = &port->live;

	return (struct source_account){
		.name = live->link->name,
		.backend = live->on_adapter ? "mlx5" : "kernel",
		.clock = live->link->clock,
		.waiting = port->state == PORT_AWAITED || live->outages.is_out,
		.tap = live->tap,
		.adapter = live->adapter,
		.lost = losses_of(live),
		.missed = live_missed(live),
		.rx_dropped =
			live->drops.missed.known_causes ? live->drops.rx_dropped : LOSS_UNKNOWN,
	};
}

/* A queue's CQEs may tell of only some of its drops, unless all queues' add up to the adapter's. */
void port_account_queues(const struct port *port, struct queue_account *queues)
{
	const struct live *live = &port->live;
	struct loss_count all = losses_of(live).adapter;
	uint64_t told = 0;

	for (unsigned i = 0; i < live->config.workers; i++)
		told += live->ring_drops[i];
	for (unsigned i = 0; i < live->config.workers; i++) {
		struct queue_account *queue = &queues[port->workers[i]];
		struct loss_count own = { live->ring_drops[i], all.at_least || told < all.packets,
					  false };

		queue->lost_kernel += live->socket_drops[i];
		loss_count_add(&queue->lost_adapter, live->config.workers > 1 ? own : all);
	}
}
