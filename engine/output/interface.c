/*
 * `output NAME interface IF`: sends the packets out of another interface, as for an IDS.
 *
 * A frame that the kernel accepts may still be dropped by the interface's queue. So it is pending
 * at first, and counts as written or lost only when the queue's counters show which it was
 * (capture/packet/egress.h). While the interface is down, or joined to a captured one, nothing is
 * sent and the packets count as lost.
 */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "capture/netdev/topology.h"
#include "capture/packet/egress.h"
#include "capture/packet/sender.h"
#include "engine/output/output.h"

#define RECHECK_NS NS_PER_S
#define SETTLE_PERIOD_NS (100 * NS_PER_MS)
#define DRAIN_LOOK_NS (10 * NS_PER_MS)
#define USE_ANOTHER "send to an interface that is not joined to a captured one"

struct forward_sink {
	struct sink sink;
	struct file_format format;
	const struct notifier *notifier;
	int fd;
	const char *name;
	struct interface interface;
	struct egress egress;
	uint64_t settled_ns;
	bool said_dropped;

	/* The last search for a loop. */
	unsigned checked_index;
	uint64_t checked_ns;
	bool suspended, said_too_large, said_refused;
};

static struct forward_sink *forward_of(struct sink *sink)
{
	return CONTAINER_OF(sink, struct forward_sink, sink);
}

static int check_link(const char *name, const struct link *link, const struct topology *topology,
		      struct error *err)
{
	if (link->clock && !strcmp(link->name, "any"))
		return fail(err, 0, "name the interfaces to capture",
			    "sending to %s would make a loop: \"any\" captures it too", name);
	if (link->clock && interface_names_match(link->name, name))
		return fail(err, 0, USE_ANOTHER,
			    "sending to %s would make a loop: it is being captured", name);
	if (link->clock && topology_joins(topology, name, link->name))
		return fail(err, 0, USE_ANOTHER,
			    "sending to %s would make a loop: a veth pair, bridge, bond or VLAN "
			    "joins it to %s, which is being captured",
			    name, link->name);
	if (link->linktype != LINK_ETHERNET)
		return fail(err, 0, "use a FIFO",
			    "cannot send to %s: the captured packets are not Ethernet frames",
			    name);
	return 0;
}

/* Fails unless the interface exists, and what it sends cannot come back on a captured link. */
static int forward_check(const char *interface, const struct link_table *captured,
			 struct error *err)
{
	struct topology *topology;
	struct interface target;
	int result = 0;

	if (interface_find(&target, interface, err))
		return -1;
	if (target.flags & IFF_LOOPBACK)
		return fail(err, 0, "send to one end of a veth pair, and listen on the other",
			    "sending to %s would make a loop: the host would receive the packets",
			    interface);
	if (target.linktype != LINK_ETHERNET)
		return fail(err, 0, NULL, "cannot send to %s: it is not an Ethernet interface",
			    interface);
	topology = topology_read(err);
	if (!topology)
		return -1;
	for (unsigned i = 0; !result && i < captured->count; i++)
		result = check_link(interface, &captured->links[i], topology, err);
	topology_free(topology);
	return result;
}

/* The name may have passed to a new interface, and any interface may be bridged at any time. */
static int check_interface(struct forward_sink *forward, struct error *err)
{
	struct interface *interface = &forward->interface;
	uint64_t now_ns = clock_steady_ns();

	if (interface_find(interface, forward->name, err))
		return -1;
	/* With no carrier the kernel discards frames, and reports them as sent. */
	if (!(interface->flags & IFF_RUNNING))
		return fail(err, 0, NULL, "%s is down", forward->name);
	if (!forward->suspended && interface->index == forward->checked_index &&
	    now_ns - forward->checked_ns < RECHECK_NS)
		return 0;
	forward->checked_index = interface->index;
	forward->checked_ns = now_ns;
	return forward_check(forward->name, forward->format.links, err);
}

static bool may_send(struct forward_sink *forward)
{
	char text[ERROR_TEXT_MAX];
	struct error err;
	bool usable = !check_interface(forward, &err);

	if (!usable && !forward->suspended)
		notify(forward->notifier, "%s; packets for %s are lost until that changes",
		       error_text(&err, text), forward->name);
	if (usable && forward->suspended)
		notify(forward->notifier, "sending to %s again", forward->name);
	forward->suspended = !usable;
	return usable;
}

static void count_refusal(struct forward_sink *forward, const struct packet *packet, int code)
{
	bool *said = code == EMSGSIZE ? &forward->said_too_large : &forward->said_refused;
	char text[ERROR_TEXT_MAX];
	struct error err;

	counter_add(&forward->sink.lost, 1);
	if (*said)
		return;
	*said = true;
	fail(&err, code, NULL, "%s refused a frame of %u bytes", forward->name, packet->caplen);
	notify(forward->notifier, "%s; such frames are counted as lost%s", error_text(&err, text),
	       code == EMSGSIZE ? " (raise its MTU, or turn off the captured link's offloads)"
				: "");
}

/* Counts the pending frames that have left the interface's queue, or that the queue dropped. */
static void settle(struct forward_sink *forward)
{
	struct egress *egress = &forward->egress;
	struct egress_outcome outcome = egress_settle(egress, egress_read(egress->index));

	forward->settled_ns = clock_steady_ns();
	counter_add(&forward->sink.written, outcome.sent);
	counter_add(&forward->sink.lost, outcome.lost);
	if (!outcome.lost || forward->said_dropped)
		return;
	forward->said_dropped = true;
	notify(forward->notifier,
	       "%s dropped frames that it had queued; they are counted as lost (see tc -s qdisc "
	       "show dev %s)",
	       forward->name, forward->interface.name);
}

/* With nothing pending, starts from the queue's present counters: earlier drops are not ours. */
static void prepare_to_send(struct forward_sink *forward)
{
	struct egress *egress = &forward->egress;

	if (egress->pending && egress->index != forward->interface.index)
		settle(forward);
	if (egress->pending && egress->index == forward->interface.index)
		return;
	counter_add(&forward->sink.lost, egress->pending);
	*egress = (struct egress){ .index = forward->interface.index };
	settle(forward);
}

/* Counts every packet. False if the sink was abandoned, or the interface has gone. */
static bool send_batch(struct forward_sink *forward, const struct packet *packets, unsigned count)
{
	struct egress *egress = &forward->egress;
	struct sink *sink = &forward->sink;
	bool may_have_dropped = false;
	unsigned done = 0;

	while (done < count && !atomic_load(&sink->abandoned)) {
		uint64_t start_ns = clock_steady_ns();
		int sent =
			sender_send(forward->fd, &forward->interface, packets + done, count - done);

		/*
		 * sendmmsg() does not report the error that cut a batch short. If the frame was at
		 * fault, the next call fails for the same reason. If not, the queue refused it.
		 */
		egress->refused += (sent == -ENOBUFS) +
				   (may_have_dropped && sent != -EMSGSIZE && sent != -EINVAL);
		may_have_dropped = sent > 0 && done + (unsigned)sent < count &&
				   clock_steady_ns() - start_ns < SENDER_WAIT_NS / 2;
		if (sent == -ENETDOWN || sent == -ENXIO)
			break;
		if (sent < 0 && sent != -EAGAIN && sent != -EINTR)
			count_refusal(forward, &packets[done++], -sent);
		for (; sent > 0; sent--) {
			egress->pending++;
			counter_add(&sink->bytes, packets[done++].caplen);
		}
		egress->may_be_queued = egress->last.queued || sender_has_backlog(forward->fd);
		if (clock_steady_ns() - forward->settled_ns >= SETTLE_PERIOD_NS &&
		    !may_have_dropped)
			settle(forward);
	}
	counter_add(&sink->lost, count - done);
	return done == count;
}

static enum sink_state forward_write(struct sink *sink, struct span *span, struct error *err)
{
	struct forward_sink *forward = forward_of(sink);
	enum encoding encoding = forward->format.encoding;
	bool sending = may_send(forward);

	(void)err;
	if (sending)
		prepare_to_send(forward);
	while (span->packets && sending) {
		unsigned count = (unsigned)MIN(span->packets, BATCH_MAX);
		struct packet packets[BATCH_MAX];

		for (unsigned i = 0; i < count; i++)
			packets[i] = span_take_packet(span, encoding);
		sending = send_batch(forward, packets, count);
	}
	counter_add(&sink->lost, span->packets);
	span->packets = 0;
	return SINK_OPEN;
}

static enum sink_state forward_tick(struct sink *sink, uint64_t complete_ns, struct error *err)
{
	struct forward_sink *forward = forward_of(sink);

	(void)complete_ns;
	(void)err;
	if (forward->egress.pending && clock_steady_ns() - forward->settled_ns >= SETTLE_PERIOD_NS)
		settle(forward);
	return SINK_OPEN;
}

/* Waits for the queue to drain. If abandoned first, it counts what is still queued as lost. */
static enum sink_state forward_finish(struct sink *sink, struct error *err)
{
	struct forward_sink *forward = forward_of(sink);
	struct egress *egress = &forward->egress;

	(void)err;
	while (egress->pending) {
		settle(forward);
		if (!egress->pending || atomic_load(&sink->abandoned))
			break;
		clock_sleep(DRAIN_LOOK_NS);
	}
	counter_add(&sink->lost, egress->pending);
	egress->pending = 0;
	return SINK_OPEN;
}

static void forward_free(struct sink *sink)
{
	close(forward_of(sink)->fd);
	free(forward_of(sink));
}

static const struct sink_ops forward_sink_ops = {
	.write = forward_write,
	.tick = forward_tick,
	.finish = forward_finish,
	.free = forward_free,
};

static int prepare_interface(struct output *output, struct error *err)
{
	const struct output_config *config = &output->config;
	struct error why;

	if (!forward_check(config->path, config->format.links, &why))
		return 0;
	return fail(err, why.code, why.remedy, "%s:%u: %s", config->location.file,
		    config->location.line, why.what);
}

/* The socket needs CAP_NET_RAW, so it is made here and not on the writer's thread. */
static struct sink *open_interface(struct output_stream *stream, struct error *err)
{
	const struct output *output = stream->output;
	struct forward_sink *forward = output_calloc(sizeof(*forward), err);

	if (!forward)
		return NULL;
	forward->sink.ops = &forward_sink_ops;
	forward->format = output->config.format;
	forward->notifier = output->notifier;
	forward->name = output->config.path;
	forward->fd = sender_open(forward->name, err);
	if (forward->fd >= 0)
		return &forward->sink;
	free(forward);
	return NULL;
}

const struct output_kind output_to_interface = {
	.syntax = { "interface", "an interface", OUTPUT_TARGET_INTERFACE, OUTPUT_CUTOFF },
	.is_feed = true,
	.prepare = prepare_interface,
	.open = open_interface,
};
