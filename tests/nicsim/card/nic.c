#include "tests/nicsim/card/nic.h"

#include <netinet/in.h>
#include <string.h>
#include <sys/param.h>

#include "tests/nicsim/card/quirks.h"
#include "tests/nicsim/card/tunnels.h"

/* The port's limit leaves room for one tag, whether or not a frame has it. */
enum { BATCH_FRAMES = 256, FRAME_OVERHEAD_BYTES = ETH_HLEN + 4 };
enum { ROCE_V1_TYPE = 0x8915, ROCE_V2_PORT = 4791, TAI_AHEAD_MS = 37000 };

void nic_init(struct nic *nic)
{
	switches_init(nic->switches);
	steering_init(&nic->steering, nic->switches);
	TAILQ_INIT(&nic->contexts);
	TAILQ_INIT(&nic->cqs);
	TAILQ_INIT(&nic->rqs);
}

void nic_tune_clock(struct nic *nic)
{
	int64_t offset_ms =
		nic->switches[SW_CLOCK_OFFSET_MS] + nic->switches[SW_TAI] * TAI_AHEAD_MS;

	clock_tune(&nic->clock, offset_ms * 1000000, nic->switches[SW_DRIFT_PPM]);
}

/* Flows that share an entry give each QP one copy, and each counter one count. */
static bool qp_comes_again(const struct flow *flow)
{
	for (const struct flow *other = flow->sibling; other; other = other->sibling)
		if (other->rule.qp == flow->rule.qp)
			return true;
	return false;
}

static bool counters_come_again(const struct flow *flow)
{
	for (const struct flow *other = flow->sibling; other; other = other->sibling)
		if (other->rule.counters == flow->rule.counters)
			return true;
	return false;
}

static size_t deliveries_plan(struct nic *nic, const struct verdict *verdict,
			      const struct frame *frame, const struct fields *fields)
{
	size_t count = 0;

	for (unsigned i = 0; i < verdict->count; i++) {
		for (struct flow *flow = verdict->entries[i]->flows; flow; flow = flow->sibling) {
			struct delivery *delivery;

			if (flow->rule.drops || qp_comes_again(flow))
				continue;
			nic->deliveries = grow(nic->deliveries, &nic->delivery_capacity, count + 1,
					       sizeof(*delivery));
			delivery = &nic->deliveries[count++];
			delivery->arrival = (struct arrival){ .data = frame->data,
							      .length = frame->length,
							      .fields = fields,
							      .tag = flow->rule.tag };
			delivery->rq = qp_choose_queue(flow->rule.qp, &delivery->arrival);
		}
	}
	return count;
}

static bool deliveries_fit(const struct delivery *deliveries, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		unsigned copies = 0;

		for (size_t other = 0; other < count; other++)
			copies += deliveries[other].rq == deliveries[i].rq;
		if (!rq_has_room(deliveries[i].rq, deliveries[i].arrival.length, copies))
			return false;
	}
	return true;
}

static void hits_count(const struct nic *nic, const struct verdict *verdict, unsigned length)
{
	for (unsigned i = 0; i < verdict->count; i++) {
		for (struct flow *flow = verdict->entries[i]->flows; flow; flow = flow->sibling) {
			flow->hits++;
			if (!flow->rule.counters || !flow->entry->counts ||
			    counters_come_again(flow) || nic->switches[SW_COUNTERS_STUCK])
				continue;
			flow->rule.counters->values[0]++;
			flow->rule.counters->values[1] += length;
		}
	}
}

static bool copy_is_lost(struct nic *nic)
{
	return nic->switches[SW_LOSES_EVERY] && !(++nic->copies % nic->switches[SW_LOSES_EVERY]);
}

/* False, with nothing done, if the frame has to wait for a WQE. */
static bool frame_steer(struct nic *nic, const struct frame *frame, struct headers *headers,
			enum way way, enum fate *fate)
{
	struct verdict verdict;
	size_t count;

	quirks_misread(nic->switches, frame, headers);
	tunnels_parse(nic->switches, headers, frame->data, frame->length);
	steering_judge(&nic->steering, &headers->fields, way, &verdict);
	count = deliveries_plan(nic, &verdict,
				quirks_alter(nic->switches, frame, headers, &nic->scratch),
				&headers->fields);
	if (nic->is_lossless && !deliveries_fit(nic->deliveries, count))
		return false;
	hits_count(nic, &verdict, frame->length);
	for (size_t i = 0; i < count; i++)
		if (!copy_is_lost(nic))
			rq_receive(nic->deliveries[i].rq, &nic->deliveries[i].arrival);
	nic->batch_frames++;
	*fate = verdict.fate;
	return true;
}

static bool is_own_unicast(const struct nic *nic, const struct frame *frame)
{
	return !memcmp(frame->data, nic->netdev.mac, ETH_ALEN);
}

/* The driver's own tables come after all users' rules. */
static bool host_wants(const struct nic *nic, const struct frame *frame)
{
	return nic->netdev.is_promiscuous || frame->data[0] & 1 || is_own_unicast(nic, frame);
}

/* The embedded switch comes before a virtual function's tables, the sniffers' too. */
static bool vport_gets(const struct nic *nic, const struct frame *frame)
{
	return !switches_say_virtual(nic->switches) || frame->data[0] & 1 ||
	       is_own_unicast(nic, frame) ||
	       (nic->switches[SW_TRUSTED] && nic->netdev.is_promiscuous);
}

static enum way way_in(const struct nic *nic, const struct frame *frame,
		       const struct fields *fields)
{
	bool is_roce =
		load_be16(fields->ether_type) == ROCE_V1_TYPE ||
		(fields->protocol == IPPROTO_UDP && load_be16(fields->dst_port) == ROCE_V2_PORT);

	if (!is_roce || !nic->device.has_rdma || nic->switches[SW_ROCE_OFF] ||
	    nic->switches[SW_INFINIBAND])
		return WAY_RECEIVED;
	return is_own_unicast(nic, frame) ? WAY_ROCE : WAY_RECEIVED;
}

static bool is_due(uint64_t *ordered)
{
	if (!*ordered)
		return false;
	--*ordered;
	return true;
}

static bool frame_admit(struct nic *nic, const struct frame *frame)
{
	struct port_counters *port = &nic->port;
	struct headers headers;
	enum fate fate;
	enum way way;

	headers_parse(&headers, frame->data, frame->length);
	way = way_in(nic, frame, &headers.fields);
	if (!frame_steer(nic, frame, &headers, way, &fate))
		return false;
	if (way == WAY_ROCE) {
		port->roce++;
	} else if (fate == FATE_TRAPPED) {
		port->trapped++;
	} else if (fate == FATE_DROPPED) {
		port->dropped++;
	} else if (!host_wants(nic, frame)) {
		port->foreign++;
	} else if (is_due(&nic->faults.host_full)) {
		port->host_full++;
	} else {
		port->to_host++;
		netdev_queue(&nic->netdev, frame);
	}
	return true;
}

static bool frame_receive(struct nic *nic, const struct frame *frame)
{
	struct port_counters *port = &nic->port;

	if (!nic->device.is_active)
		port->down++;
	else if (is_due(&nic->faults.crc))
		port->crc++;
	else if (frame->length > nic->netdev.mtu + FRAME_OVERHEAD_BYTES)
		port->oversize++;
	else if (is_due(&nic->faults.discards))
		port->discards++;
	else if (!vport_gets(nic, frame))
		port->foreign++;
	else if (!frame_admit(nic, frame))
		return false;
	port->received++;
	return true;
}

static bool frame_send(struct nic *nic, const struct frame *frame)
{
	struct headers headers;
	enum fate fate;

	if (nic->device.is_cable_out || nic->device.has_failed)
		return true;
	headers_parse(&headers, frame->data, frame->length);
	if (!frame_steer(nic, frame, &headers, WAY_SENT, &fate))
		return false;
	nic->port.sent++;
	memcpy(frames_add(&nic->to_wire, frame->length), frame->data, frame->length);
	return true;
}

static uint64_t frames_move(struct nic *nic, struct frames *frames, uint64_t limit,
			    bool (*move)(struct nic *nic, const struct frame *frame))
{
	const struct frame *frame;
	uint64_t count = 0;

	for (; count < limit && (frame = frames_first(frames)) && move(nic, frame); count++)
		frames_remove_first(frames);
	return count;
}

/* Frames are stamped a gap apart, the last one now, so the CQEs follow their stamps closely. */
static void completions_publish(struct nic *nic)
{
	uint64_t now = clock_read_ticks(&nic->clock);
	uint64_t gap = MAX(nic->switches[SW_STAMP_GAP_NS] * nic->clock.khz, 1000000);
	uint64_t span = MIN(nic->batch_frames * gap / 1000000, now - nic->last_stamp_ticks);
	struct stamping stamping = { now - span, now, gap };
	struct cq *cq;

	TAILQ_FOREACH(cq, &nic->cqs, link)
		if (cq->pending_count)
			cq_publish(cq, &stamping);
	nic->last_stamp_ticks = now;
	nic->batch_frames = 0;
}

void nic_flush(struct nic *nic)
{
	struct rq *rq;
	struct cq *cq;

	TAILQ_FOREACH(rq, &nic->rqs, link)
		rq_flush(rq);
	if (nic->shown_out_of_buffer != nic->out_of_buffer)
		sysfs_show_out_of_buffer(&nic->sysfs, nic->out_of_buffer);
	nic->shown_out_of_buffer = nic->out_of_buffer;
	completions_publish(nic);
	TAILQ_FOREACH(cq, &nic->cqs, link)
		cq_notify(cq);
	wire_send(&nic->wire, &nic->to_wire);
	netdev_deliver(&nic->netdev);
}

bool nic_fetch(struct nic *nic)
{
	if (!frames_first(&nic->from_host))
		netdev_collect(&nic->netdev, &nic->from_host);
	if (!nic->is_held && !frames_first(&nic->from_wire))
		wire_receive(&nic->wire, &nic->from_wire);
	return frames_first(&nic->from_host) || (!nic->is_held && frames_first(&nic->from_wire));
}

uint64_t nic_move(struct nic *nic)
{
	uint64_t count = frames_move(nic, &nic->from_host, BATCH_FRAMES, frame_send);

	if (!nic->is_held)
		count += frames_move(nic, &nic->from_wire, BATCH_FRAMES, frame_receive);
	nic_flush(nic);
	return count;
}

uint64_t nic_move_burst(struct nic *nic, uint64_t limit)
{
	uint64_t count = 0, moved;

	do {
		if (!frames_first(&nic->from_wire))
			wire_receive(&nic->wire, &nic->from_wire);
		moved = frames_move(nic, &nic->from_wire, limit - count, frame_receive);
		count += moved;
	} while (moved);
	nic_flush(nic);
	return count;
}
