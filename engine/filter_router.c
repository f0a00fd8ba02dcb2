#include "engine/filter_router.h"

static int compile_for(struct filter_router *router, unsigned index, struct error *err)
{
	const struct link *links = router->links->links, *link = &links[index];
	struct filter_options options = { link->linktype, router->literal_vlan, link->swapped };
	struct filter *filter;

	for (unsigned i = 0; i < index; i++) {
		if (links[i].linktype == link->linktype && links[i].swapped == link->swapped) {
			router->by_link[index] = router->by_link[i];
			return 0;
		}
	}
	filter = filter_compile(router->text, &options, err);
	if (!filter)
		return -1;
	if (!index && filter_warning(filter))
		notify(router->notifier, "warning: %s", filter_warning(filter));
	router->by_link[index] = router->compiled[router->compiled_count++] = filter;
	return 0;
}

/* A pcap file has one link type and one snap length, fixed by its header. */
static int check_fits(const struct filter_router *router, const struct link *link,
		      struct error *err)
{
	static const char remedy[] = "write pcapng instead: give -w a name that ends in .pcapng";
	const struct link *first = &router->links->links[0];

	if (!encoding_is_pcapng(router->format->encoding) && link->linktype != first->linktype)
		return fail(err, 0, remedy, "one pcap file cannot hold link types %u and %u",
			    first->linktype, link->linktype);
	if (link->snaplen > router->format->snaplen)
		return fail(err, 0, remedy,
			    "a later interface has a snapshot length of %u, above the output's %u",
			    link->snaplen, router->format->snaplen);
	return 0;
}

static int learn_links(struct filter_router *router, unsigned count, struct error *err)
{
	for (; router->link_count < count; router->link_count++)
		if (compile_for(router, router->link_count, err) ||
		    (router->format &&
		     check_fits(router, &router->links->links[router->link_count], err)))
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

static enum route_result route(struct router *base, unsigned worker, struct batch *batch,
			       uint64_t *matched, struct error *err)
{
	struct filter_router *router = CONTAINER_OF(base, struct filter_router, router);
	enum route_result result = ROUTE_MORE;

	if (UNLIKELY(router->link_count < router->links->count)) {
		unsigned highest = 0;

		for (unsigned i = 0; i < batch->count; i++)
			highest = MAX(highest, batch->packets[i].link);
		if (learn_links(router, highest + 1, err))
			return ROUTE_FAILED;
	}
	*matched = filter_select(router->by_link[batch->packets[0].link], batch);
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
	router->format = &output_config(output)->format;
	for (unsigned i = 0; i < workers; i++)
		router->lanes[i] = output_lane(output, i);
	for (unsigned i = 0; i < router->link_count; i++)
		if (check_fits(router, &router->links->links[i], err))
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
