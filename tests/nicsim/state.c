#include "tests/nicsim/state.h"

#include <inttypes.h>

#include "tests/nicsim/verbs/verbs.h"

static const char *truth(bool value)
{
	return value ? "true" : "false";
}

/* A member that follows another. */
static void number_print(FILE *out, const char *key, uint64_t value)
{
	fprintf(out, ",\"%s\":%" PRIu64, key, value);
}

void state_print_queue(FILE *out, struct rq *rq, bool is_live)
{
	static const char *const states[] = { "reset", "ready", "error" };

	fprintf(out, "{\"pid\":%d,\"live\":%s,\"state\":\"%s\"", rq->context->pid, truth(is_live),
		rq->cq->has_failed ? "error" : states[rq->state]);
	number_print(out, "number", rq->number);
	number_print(out, "wqes", rq->wqe_count);
	number_print(out, "strides", rq->strides);
	number_print(out, "stride_bytes", rq->strides ? 1u << rq->log_stride_bytes : 0);
	number_print(out, "cq_entries", rq->cq->size);
	number_print(out, "packets", rq->packets);
	number_print(out, "fillers", rq->fillers);
	number_print(out, "drops", rq->drops);
	number_print(out, "discards", rq->discards);
	number_print(out, "spoiled", rq->spoiled);
	number_print(out, "resets", rq->resets);
	number_print(out, "wqes_done", rq->wqe);
	number_print(out, "laps", rq->wqe / rq->wqe_count);
	number_print(out, "cqes", rq->cq->produced);
	number_print(out, "events", rq->cq->events);
	fprintf(out,
		",\"end_padding\":%s,\"relaxed_ordering\":%s,\"compression\":%s,\"cq_node\":%d",
		truth(rq->pads_end), truth(rq->is_relaxed), truth(rq->cq->compresses),
		rq->cq->node);
	number_print(out, "blocks", rq->cq->blocks);
	number_print(out, "block_cqes", rq->cq->block_cqes);
	number_print(out, "block_fillers", rq->cq->block_fillers);
	number_print(out, "blocks_wrapped", rq->cq->blocks_wrapped);
	if (is_live)
		number_print(out, "unread", cq_count_unread(rq->cq));
	fputc('}', out);
}

static void hex_print(FILE *out, const uint8_t *bytes, size_t count)
{
	for (size_t i = 0; i < count; i++)
		fprintf(out, "%02x", bytes[i]);
}

#define FIELD(name) \
	{ \
#name, offsetof(struct fields, name), sizeof(((struct fields *)0)->name) \
	}

static void match_print(FILE *out, const struct rule *rule)
{
	static const struct {
		const char *name;
		size_t offset, bytes;
	} fields[] = {
		FIELD(dst_mac),		 FIELD(src_mac),	FIELD(ether_type),
		FIELD(vlan_tag),	 FIELD(src_ip),		FIELD(dst_ip),
		FIELD(flow_label),	 FIELD(traffic_class),	FIELD(protocol),
		FIELD(ip_version),	 FIELD(src_port),	FIELD(dst_port),
		FIELD(inner_ip_version), FIELD(inner_protocol),
	};
	const char *comma = "";

	for (size_t i = 0; i < COUNT_OF(fields); i++) {
		const uint8_t *value = (const uint8_t *)&rule->value + fields[i].offset;
		const uint8_t *mask = (const uint8_t *)&rule->mask + fields[i].offset;
		size_t bytes = fields[i].bytes;
		bool is_masked = false;

		if (bytes == sizeof(rule->value.src_ip) && rule->value.ip_version == 4)
			bytes = 4;
		for (size_t at = 0; at < bytes; at++)
			is_masked |= mask[at] != 0;
		if (!is_masked)
			continue;
		fprintf(out, "%s\"%s\":\"", comma, fields[i].name);
		hex_print(out, value, bytes);
		fputc('/', out);
		hex_print(out, mask, bytes);
		fputc('"', out);
		comma = ",";
	}
}

static const char *rule_action(const struct rule *rule)
{
	if (rule->is_sniffer)
		return "sniff";
	if (rule->drops)
		return "drop";
	return rule->dont_trap ? "copy" : "trap";
}

static void flow_print(FILE *out, const struct flow *flow)
{
	const struct rule *rule = &flow->rule;

	fprintf(out, "{\"pid\":%d,\"action\":\"%s\",\"counted\":%s", flow->object.context->pid,
		rule_action(rule), truth(rule->counters));
	number_print(out, "priority", rule->priority);
	number_print(out, "tag", rule->tag);
	number_print(out, "hash_fields", rule->qp->hash_fields);
	fprintf(out, ",\"hashes_inner\":%s", truth(rule->qp->hashes_inner));
	number_print(out, "group", flow->entry->group);
	number_print(out, "hits", flow->hits);
	fputs(",\"match\":{", out);
	match_print(out, rule);
	fputs("}}", out);
}

static void context_print(FILE *out, const struct context *context)
{
	static const char *const kinds[CHANNEL] = {
		[FLOW] = "flows", [QP] = "qps", [TABLE] = "tables",	 [WQ] = "wqs",
		[CQ] = "cqs",	  [MR] = "mrs", [COUNTERS] = "counters", [PD] = "pds",
	};

	fprintf(out, "{\"pid\":%d", context->pid);
	number_print(out, "pinned_bytes", context_pinned_bytes(context));
	for (enum kind kind = 0; kind < CHANNEL; kind++) {
		uint64_t count = 0;

		for (const void *at = NULL; (at = object_next(context, kind, at));)
			count++;
		number_print(out, kinds[kind], count);
	}
	fputc('}', out);
}

static void port_print(FILE *out, struct nic *nic)
{
	const struct port_counters *port = &nic->port;

	fprintf(out, "{\"up\":%s,\"promiscuous\":%s", truth(nic->device.is_active),
		truth(nic->netdev.is_promiscuous));
	number_print(out, "received", port->received);
	number_print(out, "down", port->down);
	number_print(out, "crc", port->crc);
	number_print(out, "oversize", port->oversize);
	number_print(out, "discards", port->discards);
	number_print(out, "trapped", port->trapped);
	number_print(out, "dropped", port->dropped);
	number_print(out, "foreign", port->foreign);
	number_print(out, "roce", port->roce);
	number_print(out, "host_full", port->host_full);
	number_print(out, "to_host", port->to_host);
	number_print(out, "sent", port->sent);
	number_print(out, "lost", wire_count_lost(&nic->wire) + nic->netdev.lost);
	fputc('}', out);
}

void state_print(FILE *out, struct nic *nic)
{
	const struct context *context;
	const struct flow *flow;
	struct rq *rq;

	fputs("{\"port\":", out);
	port_print(out, nic);
	number_print(out, "out_of_buffer", nic->out_of_buffer);
	fputs(",\"contexts\":[", out);
	TAILQ_FOREACH(context, &nic->contexts, link) {
		fputs(context == TAILQ_FIRST(&nic->contexts) ? "" : ",", out);
		context_print(out, context);
	}
	fputs("],\"rules\":[", out);
	TAILQ_FOREACH(flow, &nic->steering.flows, link) {
		fputs(flow == TAILQ_FIRST(&nic->steering.flows) ? "" : ",", out);
		flow_print(out, flow);
	}
	fprintf(out, "],\"queues\":[%s", journal_text(&nic->old_queues));
	TAILQ_FOREACH(rq, &nic->rqs, link) {
		fputs(rq == TAILQ_FIRST(&nic->rqs) && !nic->old_queues.count ? "" : ",", out);
		state_print_queue(out, rq, true);
	}
	fprintf(out, "],\"violations\":[%s]}", journal_text(&nic->violations));
}
