/*
 * All open records end together at each minute, and a collector's socket holds only some ninety
 * datagrams. So messages wait in a queue, and leave it a few at a time while metering goes on.
 */
#include "writer/flow/ipfix_sink.h"

#include "writer/flow/exporter.h"

/* That is about 200,000 data records a second. */
#define BURST_PERIOD_NS NS_PER_MS
enum { BURST_MESSAGES = 8 };

/* How long a tick may keep the writer from its packets. */
#define TICK_WORK_NS (100 * NS_PER_MS)

enum { QUEUE_MESSAGES = 16384, PACKETS_PER_LOOK = 1024 };

struct ipfix_sink {
	struct sink sink;
	struct flow_meter *meter;
	struct exporter exporter;
	uint64_t burst_ns;     /* when the last burst ended */
	unsigned first, count; /* of the messages that wait; the last may still grow */
	struct ipfix_message queue[QUEUE_MESSAGES];
};

static struct ipfix_sink *ipfix_of(struct sink *sink)
{
	return CONTAINER_OF(sink, struct ipfix_sink, sink);
}

static struct ipfix_message *message_at(struct ipfix_sink *self, unsigned place)
{
	return &self->queue[(self->first + place) % QUEUE_MESSAGES];
}

/* Waits until it is due. */
static void send_burst(struct ipfix_sink *self)
{
	struct timespec due = timespec_from_ns(self->burst_ns + BURST_PERIOD_NS);
	bool is_abandoned = atomic_load(&self->sink.abandoned);

	if (!is_abandoned)
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
	for (unsigned i = 0; i < BURST_MESSAGES && self->count; i++, self->count--) {
		struct ipfix_message *message = message_at(self, 0);

		if (!is_abandoned && exporter_send(&self->exporter, message)) {
			counter_add(&self->sink.written, message->packets);
			counter_add(&self->sink.bytes, message->bytes);
		} else {
			counter_add(&self->sink.lost, message->packets);
		}
		self->first++;
	}
	if (!self->count) /* so that the rest of the queue is seldom touched */
		self->first = 0;
	self->burst_ns = clock_steady_ns();
}

static void add_record(void *context, const struct flow_record *record)
{
	struct ipfix_sink *self = context;

	for (unsigned sender = 0; sender < 2; sender++) {
		struct ipfix_message *message;

		if (!record->packets[sender] ||
		    (self->count && ipfix_add(message_at(self, self->count - 1), record, sender)))
			continue;
		if (self->count == QUEUE_MESSAGES)
			send_burst(self);
		message = message_at(self, self->count++);
		*message = (struct ipfix_message){ 0 };
		ipfix_add(message, record, sender);
	}
}

static enum sink_state ipfix_write(struct sink *sink, struct span *span, struct error *err)
{
	static const struct span_limit limit = { PACKETS_PER_LOOK, UINT64_MAX, TIME_NEVER };
	struct ipfix_sink *self = ipfix_of(sink);

	(void)err;
	while (span->packets) {
		struct span part = span_take(span, SUMMARY_ENCODING, limit);

		meter_span(self->meter, &part);
		if (self->count && clock_steady_ns() - self->burst_ns >= BURST_PERIOD_NS)
			send_burst(self);
	}
	return SINK_OPEN;
}

static enum sink_state ipfix_tick(struct sink *sink, uint64_t complete_ns, struct error *err)
{
	struct ipfix_sink *self = ipfix_of(sink);
	uint64_t until_ns = clock_steady_ns() + TICK_WORK_NS;

	(void)err;
	meter_tick(self->meter, complete_ns);
	while (self->count && self->burst_ns < until_ns)
		send_burst(self);
	return SINK_OPEN;
}

static enum sink_state ipfix_finish(struct sink *sink, struct error *err)
{
	struct ipfix_sink *self = ipfix_of(sink);

	(void)err;
	flow_meter_flush(self->meter);
	while (self->count)
		send_burst(self);
	return SINK_OPEN;
}

static void ipfix_free(struct sink *sink)
{
	flow_meter_free(ipfix_of(sink)->meter);
	exporter_destroy(&ipfix_of(sink)->exporter);
	free(ipfix_of(sink));
}

static const struct sink_ops ipfix_sink_ops = { ipfix_write, ipfix_tick, ipfix_finish, ipfix_free,
						NULL };

struct sink *ipfix_sink_new(const char *collector, uint32_t domain, struct flow_meter_config meter,
			    const struct notifier *notifier, struct error *err)
{
	struct ipfix_sink *self = output_calloc(sizeof(*self), err);

	if (!self || exporter_init(&self->exporter, collector, domain, notifier, err)) {
		free(self);
		return NULL;
	}
	self->sink.ops = &ipfix_sink_ops;
	meter.emit = add_record;
	meter.context = self;
	if ((self->meter = meter_open(&meter, err)))
		return &self->sink;
	ipfix_free(&self->sink);
	return NULL;
}
