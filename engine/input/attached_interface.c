#include "engine/input/attached_interface.h"

#include <stdio.h>

#include "base/memory.h"
#include "capture/mlx5/discover.h"

#define RETRY_NS (250 * NS_PER_MS)
#define NETNS_ENDED "the namespace has ended: its process has exited, or its name was deleted"

/* Called before every attachment, since a device that comes back has a new index. */
static int find_interface(void *context, struct error *err)
{
	struct attached_interface *attached = context;
	struct interface found;

	if (interface_find(&found, attached->config->name, err))
		return -1;
	if (attached->config->linktype)
		found.linktype = attached->config->linktype;
	attached->live.config.interface = found;
	return interface_check_up(&found, err);
}

static void say_with_netns(void *context, const char *line)
{
	const struct attached_interface *attached = context;

	notify(attached->next_notifier, "netns %s: %s", attached->config->netns, line);
}

/* An adapter's RDMA device and clock are found through /sys, which shows only rcap's namespace. */
static int open_netns(struct attached_interface *attached, struct error *err)
{
	const struct interface_config *config = attached->config;
	struct live *live = &attached->live;

	if (netns_open(&attached->netns, config->netns, err))
		return -1;
	if (!attached->netns)
		return 0;
	if (config->backend == BACKEND_MLX5 || config->tap != TAP_DEFAULT ||
	    config->clock >= CLOCK_OF_ADAPTER)
		return fail(err, 0, "leave that out, or start rcap under `ip netns exec`",
			    "%s: another network namespace has only the kernel path, with no tap "
			    "and the host's stamps",
			    config->name);
	live->backend = BACKEND_KERNEL;
	attached->next_notifier = live->config.notifier;
	attached->notifier = (struct notifier){ say_with_netns, attached };
	live->config.notifier = &attached->notifier;
	return 0;
}

/* NAME@NETNS, since every container has an eth0. Long paths differ at their ends. */
static void name_link(struct link *link, const struct attached_interface *attached)
{
	const char *name = attached->config->name, *netns = attached->config->netns;
	size_t used = (size_t)snprintf(link->name, sizeof(link->name), "%s", name) + 1, room;

	if (!attached->netns || used >= sizeof(link->name))
		return;
	room = sizeof(link->name) - 1 - used;
	link->name[used - 1] = '@';
	snprintf(link->name + used, room + 1, "%s",
		 netns + strlen(netns) - MIN(strlen(netns), room));
}

int attached_interface_init(struct attached_interface *attached,
			    const struct interface_config *config, struct link_table *links,
			    uint32_t snaplen, bool may_be_late, const struct notifier *notifier,
			    struct error *err)
{
	struct link link = { .snaplen = snaplen, .clock = "none yet" };
	struct live *live = &attached->live;
	unsigned index = links->count;

	attached->config = config;
	live->backend = config->backend;
	live->unfiltered = config->unfiltered;
	live->config = (struct live_config){
		.interface = { .linktype = LINK_ETHERNET, .numa_node = NODE_ANY },
		.link = (uint16_t)index,
		.tap = config->tap,
		.bus = config->bus,
		.buffer_bytes = config->buffer_bytes,
		.direction = config->direction,
		.promiscuous = config->promiscuous,
		.adapter_stamps = config->clock >= CLOCK_OF_ADAPTER,
		.adapter_time = config->clock == CLOCK_OF_ADAPTER_UNSYNCED,
		.notifier = notifier,
	};
	if (open_netns(attached, err) ||
	    (netns_run(attached->netns, find_interface, attached, err) && !may_be_late))
		return -1;
	link.linktype = live->config.interface.linktype;
	name_link(&link, attached);
	live->link = &links->links[index];
	return link_table_add(links, &link, err) < 0 ? -1 : 0;
}

/* Under LAG the RDMA device has the clock of its own function, whichever member is active. */
static void open_clock(struct attached_interface *attached)
{
	struct live_config *config = &attached->live.config;
	struct rdma_port port;
	struct error ignored;

	if (live_backend(&attached->live)->has_flow_rules &&
	    !rdma_port_find(&port, config->interface.name, &ignored))
		phc_open(&config->phc, port.netdev);
	else if (config->adapter_stamps)
		phc_open(&config->phc, config->interface.name);
}

int attached_interface_preopen(struct attached_interface *attached, const struct identity *identity,
			       struct error *err)
{
	struct live_config *config = &attached->live.config;

	if (config->adapter_stamps &&
	    stamp_keeper_start(&attached->stamp_keeper, attached->config->name, identity, err))
		return -1;
	config->stamp_keeper_fd = attached->stamp_keeper.fd;
	open_clock(attached);
	return 0;
}

static int close_live(void *live, struct error *err)
{
	(void)err;
	live_close(live);
	return 0;
}

void attached_interface_destroy(struct attached_interface *attached)
{
	struct error ignored;

	netns_run(attached->netns, close_live, &attached->live, &ignored);
	netns_close(attached->netns);
	phc_close(&attached->live.config.phc);
	stamp_keeper_end(&attached->stamp_keeper);
}

void attached_interface_add_team(struct attached_interface *attached, struct team team,
				 unsigned group)
{
	struct live_config *config = &attached->live.config;

	for (unsigned i = 0; i < team.count; i++) {
		attached->workers[config->workers] = (uint8_t)(team.first + i);
		config->worker_groups[config->workers++] = (uint8_t)group;
	}
}

/*
 * A card that comes back may have a new clock or have lost its setting, when rcap no longer has the
 * privilege for either. The host's stamps are then better than no packets.
 */
static int open_live(struct attached_interface *attached, struct planner planner, struct error *err)
{
	struct live *live = &attached->live;
	char text[ERROR_TEXT_MAX];
	struct error ignored;
	int result;

	open_clock(attached);
	result = live_open(live, planner, err);
	if (!result || !attached->retry_ns || attached->config->clock != CLOCK_OF_ADAPTER)
		return result;
	live->config.adapter_stamps = false;
	result = live_open(live, planner, &ignored);
	live->config.adapter_stamps = true;
	if (!result && !live->opened->has_flow_rules)
		notify(live->config.notifier, "warning: %s; using host time",
		       error_text(err, text));
	return result;
}

int attached_interface_attach(struct attached_interface *attached, struct workers *workers,
			      struct planner planner, struct error *err)
{
	struct live *live = &attached->live;

	if (find_interface(attached, err))
		return -1;
	if (live->config.interface.linktype != live->link->linktype)
		return fail(err, 0, "restart rcap",
			    "%s has link type %u, and the capture began with %u", live->link->name,
			    live->config.interface.linktype, live->link->linktype);
	live->config.immediate = workers->flush_policy == FLUSH_IMMEDIATE;
	if (open_live(attached, planner, err))
		return -1;
	attached->attachment = (struct attachment){ 0 };
	for (unsigned i = 0; i < live->config.workers; i++)
		workers_assign(workers, attached->workers[i], live->source, i,
			       &attached->attachment);
	attached->state = INTERFACE_ATTACHED;
	attached->attachments++;
	return 0;
}

static void leave(struct attached_interface *attached)
{
	attached->live.source->ops->stop(attached->live.source);
	attached->state = INTERFACE_LEAVING;
}

void attached_interface_stop(struct attached_interface *attached)
{
	if (attached->state != INTERFACE_ATTACHED)
		return;
	link_monitor_poll(&attached->live.monitor, &attached->live.outages, true);
	leave(attached);
}

bool attached_interface_follow_netns(struct attached_interface *attached)
{
	attached->netns_has_ended = netns_has_ended(attached->netns);
	if (!attached->netns_has_ended || attached->state != INTERFACE_AWAITED)
		return true;
	if (!netns_is_left(attached->netns)) {
		notify(&attached->notifier, NETNS_ENDED);
		live_close(&attached->live); /* a failed attempt leaves sockets that count drops */
		netns_leave(attached->netns);
	}
	live_note_absence(&attached->live);
	return false;
}

static int find_failure(struct attached_interface *attached, struct error *err)
{
	struct source *source = attached->live.source;

	if (attached->state == INTERFACE_ATTACHED && attached->netns_has_ended)
		return fail(err, 0, NULL, NETNS_ENDED);
	if (attached->state == INTERFACE_ATTACHED && source->ops->service(source, err))
		return -1;
	if (attached->state == INTERFACE_AWAITED || !atomic_load(&attached->attachment.failed))
		return 0;
	*err = attached->attachment.error;
	return -1;
}

static void interrupt(struct attached_interface *attached)
{
	leave(attached);
	live_note_absence(&attached->live);
}

int attached_interface_check(struct attached_interface *attached, struct error *err)
{
	struct outages *outages = &attached->live.outages;
	uint64_t earlier_outages = outages->count;
	int result = find_failure(attached, err);

	if (attached->state != INTERFACE_ATTACHED)
		return result;
	if (!result)
		link_monitor_poll(&attached->live.monitor, &attached->live.outages, false);
	/*
	 * A reset of the device also bounces its link. Look again for the failure now, so that the
	 * two count as one outage.
	 */
	if (!result && outages->count > earlier_outages) {
		result = find_failure(attached, err);
		outages->is_out |= result != 0;
	}
	if (result)
		interrupt(attached);
	return result;
}

bool attached_interface_reconsider_tap(struct attached_interface *attached)
{
	if (attached->state != INTERFACE_ATTACHED || !live_wants_sniffer(&attached->live))
		return false;
	notify(attached->live.config.notifier,
	       "%s: RoCE has come into use, so rcap changes to the sniff tap, with a short outage",
	       attached->config->name);
	interrupt(attached);
	return true;
}

void attached_interface_tell_waiting(struct attached_interface *attached,
				     const struct error *reason)
{
	char text[ERROR_TEXT_MAX];

	if (attached->netns_has_ended || !strcmp(error_text(reason, text), attached->told))
		return;
	memcpy(attached->told, text, sizeof(text));
	notify(attached->live.config.notifier, "%s; waiting for it", text);
}

void attached_interface_recover(struct attached_interface *attached, struct workers *workers,
				struct planner planner)
{
	uint64_t now_ns = clock_steady_ns();
	struct error err;

	if (attached->state != INTERFACE_ATTACHED)
		live_note_absence(&attached->live);
	if (attached->state == INTERFACE_LEAVING &&
	    !atomic_load(&attached->attachment.open_queues)) {
		live_read_losses(&attached->live, true);
		live_close(&attached->live);
		attached->state = INTERFACE_AWAITED;
	}
	if (attached->state != INTERFACE_AWAITED || attached->netns_has_ended ||
	    now_ns < attached->retry_ns)
		return;
	attached->retry_ns = now_ns + RETRY_NS;
	if (attached_interface_attach(attached, workers, planner, &err)) {
		attached_interface_tell_waiting(attached, &err);
		return;
	}
	live_note_absence(&attached->live); /* attaching takes time too */
	link_monitor_poll(&attached->live.monitor, &attached->live.outages, false);
	workers_order(workers, NULL);
	*attached->told = '\0';
}

/* On the kernel path, nothing says how many of the interface's own drops were meant for us. */
static struct losses losses_of(const struct live *live)
{
	struct losses losses = live->losses;
	struct missed missed = live_missed(live);

	if (live->opened && !live->opened->has_flow_rules)
		losses.adapter.at_least = loss_count_shown(missed_dropped(&missed)) != 0;
	return losses;
}

struct source_stats attached_interface_stats(const struct attached_interface *attached)
{
	const struct live *live = &attached->live;

	return (struct source_stats){
		.name = live->link->name,
		.backend = (live->opened ?: &backend_types[BACKEND_KERNEL])->name,
		.clock = live->link->clock,
		.waiting = attached->state == INTERFACE_AWAITED || live->outages.is_out,
		.tap = live->tap,
		.adapter = live->adapter,
		.lost = losses_of(live),
		.missed = live_missed(live),
		.rx_dropped =
			live->drops.missed.known_causes ? live->drops.rx_dropped : LOSS_UNKNOWN,
	};
}

/*
 * A queue's own CQEs may report only some of its drops. So its count is marked as a lower bound,
 * unless those of all the queues add up to the adapter's.
 */
void attached_interface_stats_queues(const struct attached_interface *attached,
				     struct queue_stats *queues)
{
	const struct live *live = &attached->live;
	struct loss_count all = losses_of(live).adapter;
	uint64_t told = 0;

	for (unsigned i = 0; i < live->config.workers; i++)
		told += live->ring_drops[i];
	for (unsigned i = 0; i < live->config.workers; i++) {
		struct queue_stats *queue = &queues[attached->workers[i]];
		struct loss_count own = { live->ring_drops[i], all.at_least || told < all.packets,
					  false };

		queue->lost_kernel += live->socket_drops[i];
		loss_count_add(&queue->lost_adapter, live->config.workers > 1 ? own : all);
	}
}
