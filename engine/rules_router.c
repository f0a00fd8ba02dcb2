/*
 * The classifier tells, for each rule that acts on a batch, which packets it matched, as a 64-bit
 * mask. route() ORs those masks by target, an output or a named counter, so that a packet which two
 * rules send to one output is written once. It then visits only the targets that got a packet: the
 * cost of a batch does not grow with the number of outputs.
 *
 * Each worker has its own masks and counts, on cache lines of its own, so workers write nothing in
 * common. The control thread adds the counts up when asked.
 */
#include "engine/rules_router.h"

#include <errno.h>
#include <stdlib.h>

#include "base/array.h"
#include "decode/payload.h"
#include "engine/output/balance.h"
#include "engine/stage/stages.h"

#define NO_TARGET UINT32_MAX	/* of an ignore rule */
#define DISCARD (NO_TARGET - 1) /* of a drop rule */
#define FIRE (NO_TARGET - 2)	/* of a trigger rule */

/* What one worker needs to route. Only that worker writes it. */
struct route_state {
	struct classifier_scratch *scratches[LINKS_MAX];
	struct lane **lanes;	       /* by output */
	struct output_stages **stages; /* the same; NULL for an output that has none */
	struct batch_flows *flows;     /* NULL unless a stage needs them */
	uint64_t *masks;	       /* by target; all zero between batches */
	uint32_t *touched;	       /* the targets whose masks are not zero */
	struct counter *hits;	       /* by rule; borrowed from the rule_counts */
	struct counter *counted;       /* by counter; the same */
	struct counter discarded[SOURCES_MAX];
};

static int out_of_memory(struct error *err)
{
	return fail(err, ENOMEM, NULL, "cannot hold the rules");
}

static void warn_of_unknown_link(const struct rules_router *router, uint32_t linktype)
{
	for (size_t i = 0; i < router->rules->output_count; i++)
		if (output_config(router->outputs[i])->headers_only &&
		    !payload_knows_link(linktype))
			notify(router->compiled.config.notifier,
			       "warning: rcap does not know the headers of link type %u, so output "
			       "%s "
			       "gets only the first byte of such packets",
			       linktype, output_config(router->outputs[i])->name);
}

static int connect_link(struct rules_router *router, unsigned index, struct error *err)
{
	const struct classifier *own = router->compiled.classifiers[index];

	if (!link_rules_for(&router->compiled, index))
		return 0;
	for (size_t i = 0; i < router->rules->output_count; i++)
		if (output_config_check_link(output_config(router->outputs[i]),
					     &router->compiled.config.links->links[index], err))
			return -1;
	if (own)
		warn_of_unknown_link(router, router->compiled.config.links->links[index].linktype);
	for (unsigned i = 0; own && i < router->worker_count; i++) {
		struct classifier_scratch *scratch = classifier_scratch_new(own);

		if (!(router->states[i].scratches[index] = scratch))
			return out_of_memory(err);
		classifier_scratch_keep_apart(scratch, router->compiled.config.stages.recorders);
	}
	return 0;
}

/* A pcapng file can describe a new interface at any point. Only a replay comes here. */
static int learn_late_links(struct rules_router *router, unsigned count, struct error *err)
{
	for (unsigned i = router->compiled.link_count; i < count; i++) {
		link_rules_learn(&router->compiled);
		if (connect_link(router, i, err))
			return -1;
	}
	return 0;
}

/* For -c: cuts the batch, and the mask, after the last packet that is wanted. */
static enum route_result count_down(struct rules_router *router, struct batch *batch,
				    uint64_t *matched)
{
	uint64_t count = mask_count(*matched), rest = *matched;

	if (count < router->packets_left) {
		router->packets_left -= count;
		return ROUTE_MORE;
	}
	while (--router->packets_left)
		rest &= rest - 1;
	batch->count = (unsigned)__builtin_ctzll(rest) + 1;
	*matched &= batch_mask(batch->count);
	return ROUTE_COMPLETE;
}

/* The first packet decides the link type of a pcap file that is made from other files. */
static int admit(const struct output *output, const struct batch *batch, uint64_t mask,
		 struct error *err)
{
	struct extract *extract = output_config(output)->format.extract;

	return extract ? extract_admit(extract, batch->packets[__builtin_ctzll(mask)].link, err)
		       : 0;
}

/*
 * A drop rule also matches sent frames and fragments, which still reached the host or the wire.
 * Only the packets that the adapter took away count as discarded.
 */
static void count_discarded(struct route_state *state, const struct batch *batch, uint64_t mask)
{
	for (; mask; mask &= mask - 1) {
		const struct packet *packet = &batch->packets[__builtin_ctzll(mask)];

		if (packet->trapped)
			counter_add(&state->discarded[packet->link], 1);
	}
}

static void fire(struct rules_router *router, struct route_state *state, const struct batch *batch,
		 const struct rule_hit *hit)
{
	const struct rule *rule = &router->rules->rules[hit->rule];

	trigger_fire(output_trigger(router->outputs[rule->output]), state->lanes[rule->output],
		     (unsigned)(state - router->states), batch, hit->packets, rule->location.line,
		     rule->filter);
}

/* -c counts the packets that the stages keep, and nothing after the last is counted at all. */
static __attribute__((noinline)) enum route_result deliver_staged(struct rules_router *router,
								  struct output_stages *stages,
								  struct batch *batch,
								  uint64_t mask, uint64_t *matched)
{
	struct cutoff_verdict verdict = output_stages_judge(stages, batch, mask);
	enum route_result result = ROUTE_MORE;
	uint64_t kept = mask & ~verdict.cut;

	if (router->packets_left)
		result = count_down(router, batch, &kept);
	mask &= batch_mask(batch->count);
	*matched |= mask;
	output_stages_append(stages, batch, mask, verdict);
	return result;
}

static ALWAYS_INLINE enum route_result deliver(struct rules_router *router,
					       struct route_state *state, uint32_t output,
					       struct batch *batch, uint64_t mask,
					       uint64_t *matched, struct error *err)
{
	enum route_result result = ROUTE_MORE;

	if (router->compiled.config.files && admit(router->outputs[output], batch, mask, err))
		return ROUTE_FAILED;
	if (UNLIKELY(state->stages[output]))
		return deliver_staged(router, state->stages[output], batch, mask, matched);
	if (router->packets_left)
		result = count_down(router, batch, &mask);
	*matched |= mask;
	lane_append(state->lanes[output], batch, mask);
	return result;
}

/* Each target of the feed is an output, and they are numbered from `first`. */
static __attribute__((noinline)) enum route_result
deliver_balanced(struct rules_router *router, struct route_state *state, uint32_t first,
		 struct batch *batch, uint64_t mask, uint64_t *matched, struct error *err)
{
	const struct balance *balance = router->balances[first];
	uint64_t shares[FEED_TARGETS_MAX];

	balance_split(balance, batch, mask, shares);
	for (unsigned i = 0; i < balance->count; i++)
		if (shares[i] && deliver(router, state, first + i, batch, shares[i], matched,
					 err) == ROUTE_FAILED)
			return ROUTE_FAILED;
	return ROUTE_MORE;
}

/* Several rules may name one target, which must get each packet once. */
static __attribute__((noinline)) enum route_result
deliver_hits(struct rules_router *router, struct route_state *state, const struct rule_hit *hits,
	     size_t hit_count, struct batch *batch, uint64_t *matched, struct error *err)
{
	size_t touched = 0, output_count = router->rules->output_count;

	for (const struct rule_hit *hit = hits; hit < hits + hit_count; hit++) {
		uint32_t target = router->targets[hit->rule];

		counter_add(&state->hits[hit->rule], mask_count(hit->packets));
		if (target == DISCARD)
			count_discarded(state, batch, hit->packets);
		else if (UNLIKELY(target == FIRE) && hit->packets)
			fire(router, state, batch, hit);
		if (target >= FIRE || !hit->packets)
			continue;
		if (!state->masks[target])
			state->touched[touched++] = target;
		state->masks[target] |= hit->packets;
	}
	while (touched) {
		uint32_t target = state->touched[--touched];
		uint64_t mask = state->masks[target];
		enum route_result result = ROUTE_MORE;

		state->masks[target] = 0;
		if (target >= output_count)
			counter_add(&state->counted[target - output_count], mask_count(mask));
		else if (UNLIKELY(router->balances[target]))
			result = deliver_balanced(router, state, target, batch, mask, matched, err);
		else
			result = deliver(router, state, target, batch, mask, matched, err);
		if (result == ROUTE_FAILED)
			return ROUTE_FAILED;
	}
	return ROUTE_MORE;
}

static enum route_result route(struct router *base, unsigned worker, struct batch *batch,
			       uint64_t *matched, struct error *err)
{
	struct rules_router *router = CONTAINER_OF(base, struct rules_router, router);
	struct route_state *state = &router->states[worker];
	const struct link_rules *compiled = &router->compiled;
	const struct rule_hit *hits;
	size_t hit_count;
	unsigned link;

	if (UNLIKELY(compiled->link_count < compiled->config.links->count) &&
	    learn_late_links(router, batch_highest_link(batch) + 1, err))
		return ROUTE_FAILED;
	/* A batch has one link type, so the first packet chooses the classifier. */
	link = compiled->first_alike[batch->packets[0].link];
	if (UNLIKELY(!compiled->classifiers[link]))
		return ROUTE_MORE;
	if (compiled->config.files && classifier_needs_direction(compiled->classifiers[link]))
		link_rules_report_undirected(compiled, batch);
	if (UNLIKELY(state->flows))
		state->flows->parsed = 0;
	hit_count =
		classifier_run(compiled->classifiers[link], state->scratches[link], batch, &hits);
	if (!router->rules->from_flags)
		return deliver_hits(router, state, hits, hit_count, batch, matched, err);
	/* A command line has one output, and shows no count for its rule. */
	if (!hit_count || !hits->packets)
		return ROUTE_MORE;
	return deliver(router, state, 0, batch, hits->packets, matched, err);
}

static void list_targets(struct rules_router *router)
{
	const struct rules *rules = router->rules;

	for (size_t i = 0; i < rules->rule_count; i++) {
		const struct rule *rule = &rules->rules[i];

		if (rule->action == RULE_COUNT)
			router->targets[i] =
				(uint32_t)(rules->output_count +
					   rule_counts_find(&router->counts, rule->name));
		else if (rule->action == RULE_DROP)
			router->targets[i] = DISCARD;
		else if (rule->action == RULE_TRIGGER)
			router->targets[i] = FIRE;
		else
			router->targets[i] = rule->name ? rule->output : NO_TARGET;
	}
}

static bool list_balances(struct rules_router *router)
{
	const struct rules *rules = router->rules;

	if (!(router->balances = array_new_unshared(rules->output_count, sizeof(struct balance *))))
		return false;
	for (size_t i = 0; i < rules->output_count; i++) {
		const struct output_statement *output = &rules->outputs[i];
		struct balance **balance = &router->balances[i - output->share];

		if (output->shares < 2)
			continue;
		if (!*balance && !(*balance = array_new_unshared(1, sizeof(**balance))))
			return false;
		balance_add(*balance, output->target);
	}
	return true;
}

struct rules_router *rules_router_new(struct rules *rules, const struct link_rules_config *config,
				      struct diagnostics *diagnostics, struct error *err)
{
	struct rules_router *router = calloc(1, sizeof(*router));
	size_t count = rules->rule_count;

	if (!router) {
		rules_free(rules);
		out_of_memory(err);
		return NULL;
	}
	router->router.route = route;
	router->rules = rules;
	if (link_rules_init(&router->compiled, rules, config, diagnostics, err))
		goto undo;
	if (!(router->outputs = array_new_unshared(rules->output_count, sizeof(struct output *))) ||
	    !list_balances(router) ||
	    !(router->targets = array_new_unshared(count, sizeof(*router->targets))) ||
	    !rule_counts_init(&router->counts, rules)) {
		out_of_memory(err);
		goto undo;
	}
	list_targets(router);
	return router;
undo:
	rules_router_free(router);
	return NULL;
}

void rules_router_free(struct rules_router *router)
{
	if (!router)
		return;
	for (struct route_state *state = router->states; router->worker_count--; state++) {
		for (unsigned i = 0; i < LINKS_MAX; i++)
			if (state->scratches[i])
				classifier_scratch_free(state->scratches[i]);
		free(state->lanes);
		free(state->stages);
		free(state->masks);
		free(state->touched);
	}
	stages_free(router->router.stages);
	link_rules_destroy(&router->compiled);
	for (size_t i = 0; router->balances && i < router->rules->output_count; i++)
		free(router->balances[i]);
	free(router->balances);
	free(router->states);
	free(router->outputs);
	free(router->targets);
	rule_counts_destroy(&router->counts);
	rules_free(router->rules);
	free(router);
}

int rules_router_connect(struct rules_router *router, unsigned workers, struct error *err)
{
	const struct rules *rules = router->rules;
	size_t targets = rules->output_count + router->counts.counter_count;

	if (!(router->states = array_new_unshared(workers, sizeof(*router->states))) ||
	    !rule_counts_add_workers(&router->counts, workers))
		return out_of_memory(err);
	router->worker_count = workers;
	for (unsigned worker = 0; worker < workers; worker++) {
		struct route_state *state = &router->states[worker];

		if (!(state->lanes =
			      array_new_unshared(rules->output_count, sizeof(struct lane *))) ||
		    !(state->stages = array_new_unshared(rules->output_count,
							 sizeof(struct output_stages *))) ||
		    !(state->masks = array_new_unshared(targets, sizeof(*state->masks))) ||
		    !(state->touched = array_new_unshared(targets, sizeof(*state->touched))))
			return out_of_memory(err);
		state->hits = router->counts.of_worker[worker];
		state->counted = state->hits + rules->rule_count;
		for (size_t i = 0; i < rules->output_count; i++) {
			state->lanes[i] = output_lane(router->outputs[i], worker);
			if ((state->stages[i] = output_stages(router->outputs[i], worker)))
				state->flows = state->stages[i]->shared->batch;
		}
	}
	for (unsigned i = 0; i < router->compiled.link_count; i++)
		if (connect_link(router, i, err))
			return -1;
	return 0;
}

int rules_router_open_stages(struct rules_router *router, const struct rules_router *in_force,
			     int numa_node, struct error *err)
{
	struct stage_config config = router->compiled.config.stages;

	config.workers = router->worker_count;
	config.numa_node = numa_node;
	config.replay = router->compiled.config.files;
	return stages_open(&router->router.stages, &config,
			   in_force ? in_force->router.stages : NULL, err);
}

void rules_router_inherit_fragments(struct rules_router *router, struct rules_router *earlier)
{
	for (unsigned worker = 0; worker < router->worker_count; worker++) {
		struct classifier_scratch **scratches = router->states[worker].scratches;

		for (unsigned link = 0; link < router->compiled.link_count; link++)
			if (scratches[link])
				classifier_scratch_inherit(scratches[link],
							   earlier->states[worker].scratches[link]);
	}
}

int rules_router_plan(void *context, const struct live_config *config, struct plan_options *options,
		      struct plan *plan, struct error *err)
{
	const struct rules_router *router = context;

	options->decap = *link_rules_decap(&router->compiled, config->link);
	options->dedup = router->compiled.config.stages.dedup_ns;
	return classifier_plan(plan, link_rules_for(&router->compiled, config->link), options, err);
}

struct planner rules_router_planner(struct rules_router *router)
{
	return (struct planner){ rules_router_plan, router };
}

uint64_t rules_router_discarded(const struct rules_router *router, unsigned interface)
{
	uint64_t packets = router->earlier_discarded[interface];

	for (unsigned worker = 0; worker < router->worker_count; worker++)
		packets += counter_read(&router->states[worker].discarded[interface]);
	return packets;
}

void rules_router_inherit(struct rules_router *router, struct rules_router *earlier)
{
	for (unsigned i = 0; i < SOURCES_MAX; i++)
		router->earlier_discarded[i] = rules_router_discarded(earlier, i);
	rule_counts_inherit(&router->counts, &earlier->counts);
}
