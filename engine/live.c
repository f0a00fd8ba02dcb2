#include "engine/live.h"

#include "base/clock.h"
#include "capture/kernel.h"
#include "capture/mlx5/mlx5.h"

bool live_may_use_adapter(const struct live *live)
{
	return live->backend == BACKEND_MLX5 ||
	       (live->backend == BACKEND_AUTO && mlx5_source_possible(&live->config.interface));
}

static int open_backend(struct live *live, bool adapter, struct planner planner, struct error *err)
{
	const struct live_config *config = &live->config;
	struct plan_options options = {
		.mirror = adapter,
		.direction = config->direction,
		.loopback_once = !config->interface.index || config->interface.flags & IFF_LOOPBACK,
		.snaplen = live->link->snaplen,
	};
	struct plan plan;
	int result = -1;

	if (planner.build(planner.context, config, &options, &plan, err))
		return -1;
	live->source = adapter ? mlx5_source_open(config, err) : kernel_source_open(config, err);
	if (live->source)
		result = live->source->ops->steer(
			live->source,
			&(struct steering){ plan.rules, plan.rule_count, plan.socket_filter }, err);
	plan_free(&plan);
	if (result)
		live_close(live);
	live->on_adapter = adapter;
	live->link->clock = adapter ? "the adapter's, converted to UTC; the host's for sent frames"
				    : "the host's, UTC";
	return result;
}

int live_open(struct live *live, struct planner planner, struct error *err)
{
	char text[ERROR_TEXT_MAX];

	if (live->config.interface.index)
		link_drops_update(&live->drops, live->config.interface.index);
	if (live_may_use_adapter(live)) {
		if (!open_backend(live, true, planner, err))
			return 0;
		if (live->backend == BACKEND_MLX5)
			return -1;
		notify(live->config.notifier, "using the kernel path: %s%s%s",
		       error_text(err, text), err->remedy ? "; " : "",
		       err->remedy ? err->remedy : "");
	}
	return open_backend(live, false, planner, err);
}

void live_close(struct live *live)
{
	if (live->source)
		live->source->ops->close(live->source);
	live->source = NULL;
}

void live_read_losses(struct live *live, bool final)
{
	uint64_t now_ns = clock_steady_ns();

	live->source->ops->losses(live->source, &live->losses);
	counter_set(&live->link->lost_in_adapter, live->losses.adapter);
	counter_set(&live->link->lost_in_kernel, live->losses.kernel);
	if (live->config.interface.index && (final || now_ns - live->drops_read_ns >= NS_PER_S)) {
		link_drops_update(&live->drops, live->config.interface.index);
		live->drops_read_ns = now_ns;
	}
}
