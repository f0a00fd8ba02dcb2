#include "engine/filter_router.h"

static int compile_for(struct filter_router *router, unsigned index, struct error *err)
{
	const struct link *link = &router->links->links[index];
	struct filter_options options = { link->linktype, router->literal_vlan, link->swapped };
	unsigned alike = link_table_first_alike(router->links, index);
	struct filter *filter;

	if (alike < index) {
		router->by_link[index] = router->by_link[alike];
		return 0;
	}
	filter = filter_compile(router->text, &options, err);
	if (!filter)
		return -1;
	if (!index && filter_warning(filter))
		notify(router->notifier, "warning: %s", filter_warning(filter));
	router->by_link[index] = router->compiled[router->compiled_count++] = filter;
	return 0;
}

static int learn_links(struct filter_router *router, unsigned count, struct error *err)
{
	for (; router->link_count < count; router->link_count++)
		if (compile_for(router, router->link_count, err) ||
		    (router->output &&
		     output_config_check_link(output_config(router->output),
					      &router->links->links[router->link_count], err)))
			return -1;
	return 0;
}

/* Ends the batch at the match that uses up the count. */
static enum route_result count_down(struct filter_router *router, struct batch *batch,
				    uint64_t *matched)
{
	uint64_t count = (uint64_t)__builtin_popcountll(*matched), rest = *matched;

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

static uint64_t trapped_packets(const struct batch *batch)
{
	uint64_t mask = 0;

	for (unsigned i = 0; i < MIN(batch->count, BATCH_MAX); i++)
		mask |= (uint64_t)(batch->packets[i].trapped != 0) << i;
	return mask;
}

static enum route_result route(struct router *base, unsigned worker, struct batch *batch,
			       uint64_t *matched, struct error *err)
{
	struct filter_router *router = CONTAINER_OF(base, struct filter_router, router);
	enum route_result result = ROUTE_MORE;

	if (UNLIKELY(router->link_count < router->links->count) &&
	    learn_links(router, batch_highest_link(batch) + 1, err))
		return ROUTE_FAILED;
	*matched = filter_select(router->by_link[batch->packets[0].link], batch);
	if (router->takes)
		*matched |= trapped_packets(batch);
	if (router->packets_left)
		result = count_down(router, batch, matched);
	lane_append(router->lanes[worker], batch, *matched);
	return result;
}

int filter_router_init(struct filter_router *router, struct error *err)
{
	router->router.route = route;
	return learn_links(router, router->links->count, err);
}

void filter_router_destroy(struct filter_router *router)
{
	while (router->compiled_count)
		filter_free(router->compiled[--router->compiled_count]);
}

int filter_router_connect(struct filter_router *router, struct output *output, unsigned workers,
			  struct error *err)
{
	router->output = output;
	for (unsigned i = 0; i < workers; i++)
		router->lanes[i] = output_lane(output, i);
	for (unsigned i = 0; i < router->link_count; i++)
		if (output_config_check_link(output_config(output), &router->links->links[i], err))
			return -1;
	return 0;
}

static int build_plan(void *context, const struct live_config *config, struct plan_options *options,
		      struct plan *plan, struct error *err)
{
	const struct filter_router *router = context;

	return plan_build(plan, router->by_link[config->link], options, err);
}

struct planner filter_router_planner(struct filter_router *router)
{
	return (struct planner){ build_plan, router };
}
