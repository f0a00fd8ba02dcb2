/*
 * Opening tries up to three things, and the first that works is kept:
 *
 *	1. The back end that was asked for, or else the one whose probe accepts the interface.
 *	   On an adapter that means its best tap for the plan: see first_tap().
 *	2. The other copying tap, if the adapter opened but refused the first one's rules.
 *	3. The kernel path, if the back end is `auto`.
 *
 * The plan is the flow rules and the socket filter that the user's rules need. It depends on the
 * back end, so the caller gives a planner and not a plan.
 */
#include "engine/input/live.h"

#include <net/ethernet.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/net/protocols.h"
#include "base/sysfs.h"
#include "capture/mlx5/mlx5.h"
#include "capture/packet/socket_program.h"

/* For each worker: the least that a default buffer shrinks to before rcap falls back. */
#define PROBE_BUFFER_BYTES (3 * MIB / 2)

/* Where a network namespace does not show net.core.optmem_max, this is its likely value. */
enum { OPTMEM_DEFAULT_BYTES = 20480, OPTMEM_SPARE_BYTES = 1024 };

const struct backend_type *live_backend(const struct live *live)
{
	if (live->opened)
		return live->opened;
	if (live->backend != BACKEND_AUTO)
		return &backend_types[live->backend];
	/* Only an adapter has taps, so to name one is to ask for it. */
	return live->config.tap != TAP_DEFAULT ? &backend_types[BACKEND_MLX5]
					       : backend_probe(&live->config.interface);
}

/*
 * How large a socket filter may be. The kernel charges filters to net.core.optmem_max, and at a
 * change of steering a socket holds the old one and also the old and the new joined: three in all.
 */
static size_t socket_filter_budget(void)
{
	size_t bytes = OPTMEM_DEFAULT_BYTES;
	char text[SYSFS_TEXT_MAX];

	if (sysfs_read(text, "/proc/sys/net/core/optmem_max"))
		bytes = strtoul(text, NULL, 10);
	return MIN(PLAN_SOCKET_MEMORY_BYTES, (MAX(bytes, 2 * KIB) - OPTMEM_SPARE_BYTES) / 3);
}

/* `adapter`: for a back end with flow rules. Fails if that cannot do what the plan asks. */
static int build_plan(const struct live *live, bool adapter, struct planner planner,
		      struct plan *plan, struct error *err)
{
	struct live_config config = live->config;
	struct plan_options options = {
		.mirror = adapter,
		.take = adapter && config.tap == TAP_TAKE,
		.direction = config.direction,
		.loopback_once = !config.interface.index || config.interface.flags & IFF_LOOPBACK,
		.snaplen = live->link->snaplen,
		.socket_memory_bytes = socket_filter_budget(),
	};

	if (live->source)
		config.tap = live->tap;
	*plan = (struct plan){ 0 };
	if (planner.build(planner.context, &config, &options, plan, err))
		return -1;
	if (adapter && config.tap == TAP_SNIFF && plan->needs_direction) {
		plan_free(plan);
		return fail(err, 0, "start rcap with the mirror tap",
			    "%s: the sniff tap cannot tell `inbound` from `outbound`",
			    config.interface.name);
	}
	if (adapter || (config.tap != TAP_TAKE && !match_any_traps(plan->rules, plan->rule_count)))
		return 0;
	plan_free(plan);
	return fail(err, 0, "use the mlx5 back end, or only copy packets",
		    "%s: the kernel path cannot keep packets from the host", config.interface.name);
}

static int steer(struct source *source, const struct plan *plan, struct error *err)
{
	struct steering steering = { plan->rules, plan->rule_count, plan->socket_filter,
				     plan->main_class };

	return source->ops->steer(source, &steering, err);
}

/*
 * The adapter handles RoCE and pause frames itself, so ordinary flow rules are not expected to see
 * them.
 */
static bool rule_names_roce(const struct match *rule)
{
	const struct match_fields *value = &rule->value, *mask = &rule->mask;

	return value->ethertype == ROCE_V1_TYPE || value->ethertype == ETH_P_PAUSE ||
	       (value->protocol == IPPROTO_UDP &&
		((mask->dst_port == UINT16_MAX && value->dst_port == ROCE_V2_UDP_PORT) ||
		 (mask->src_port == UINT16_MAX && value->src_port == ROCE_V2_UDP_PORT)));
}

static bool names_roce(const struct plan *plan)
{
	for (size_t i = 0; i < plan->rule_count; i++)
		if (rule_names_roce(&plan->rules[i]))
			return true;
	return false;
}

static bool needs_traps(const struct live *live, const struct plan *plan)
{
	return live->config.tap == TAP_TAKE || match_any_traps(plan->rules, plan->rule_count);
}

static bool can_sniff(const struct live *live, const struct plan *plan)
{
	return !needs_traps(live, plan) && live->config.direction == DIRECTION_ANY &&
	       !plan->needs_direction;
}

static bool wants_everything(const struct plan *plan)
{
	static const struct match_fields none;

	for (size_t i = 0; i < plan->rule_count; i++)
		if (!memcmp(&plan->rules[i].mask, &none, sizeof(none)))
			return true;
	return false;
}

/* A sniffer cannot put packets on chosen queues. */
static bool may_choose_sniffer(const struct live *live, const struct plan *plan)
{
	for (size_t i = 0; i < plan->rule_count; i++)
		if (plan->rules[i].group)
			return false;
	return live->config.tap == TAP_DEFAULT && can_sniff(live, plan);
}

/*
 * Whether to sniff where RoCE is in use: if the plan names it, or wants the whole port anyway. For
 * any other filter, a copy of the whole port would cost too much.
 */
static bool sniffs_for_roce(const struct live *live, const struct plan *plan)
{
	return may_choose_sniffer(live, plan) &&
	       (names_roce(plan) || (plan->may_match_roce && wants_everything(plan)));
}

/* A sniffer counts loss and spreads less well than rules do, so it needs a reason. */
static bool prefers_sniffer(const struct live *live, const struct plan *plan)
{
	bool spreads_tunnels =
		live->config.workers > 1 && match_any_inner(plan->rules, plan->rule_count);

	return (live->unfiltered && !spreads_tunnels) || names_roce(plan) ||
	       (live->drops.roce_in_use && sniffs_for_roce(live, plan));
}

static enum tap first_tap(const struct live *live, const struct plan *plan)
{
	if (live->config.tap != TAP_DEFAULT)
		return live->config.tap;
	return may_choose_sniffer(live, plan) && prefers_sniffer(live, plan) ? TAP_SNIFF
									     : TAP_MIRROR;
}

/* The other copying tap, or TAP_DEFAULT if that cannot carry out the plan. */
static enum tap second_tap(const struct live *live, const struct plan *plan, enum tap first)
{
	if (first == TAP_SNIFF)
		return TAP_MIRROR;
	return can_sniff(live, plan) ? TAP_SNIFF : TAP_DEFAULT;
}

/* Says for the capture files where the timestamps come from. */
static void describe_clock(struct live *live)
{
	const struct adapter_facts *adapter = &live->adapter;
	const char *stamps = "the host's, UTC";
	char offset[64] = "";

	if (adapter->keeps_own_time)
		stamps = "the adapter's own time of day";
	else if (adapter->stamps_packets)
		stamps = "the adapter's, converted to UTC";
	if (adapter->knows_clock_offset)
		snprintf(offset, sizeof(offset), "; adapter minus UTC at the start: %+.6f s",
			 (double)adapter->clock_offset_ns / NS_PER_S);
	snprintf(live->clock_text, sizeof(live->clock_text), "%s%s%s", stamps,
		 adapter->stamps_packets && live->tap != TAP_SNIFF ? "; the host's for sent frames"
								   : "",
		 offset);
	live->link->clock = live->clock_text;
}

static void read_facts(struct live *live)
{
	if (live->source->ops->describe)
		live->source->ops->describe(live->source, &live->adapter);
	if (live->adapter.keeps_own_time)
		atomic_store(&live->link->clock_lead_ns, live->adapter.clock_offset_ns);
}

static void read_drops(struct live *live)
{
	link_drops_update(&live->drops, live->config.interface.index);
	live->drops_read_ns = clock_steady_ns();
}

/* Call it just after reading the drops, so that each counts under the plan and tap of its time. */
static void follow_plan(struct live *live, const struct plan *plan)
{
	live->drops.bypasses_driver = live->tap == TAP_SNIFF;
	live->drops.misses_roce = plan->may_match_roce && live->tap != TAP_SNIFF;
	live->sniffs_for_roce = sniffs_for_roce(live, plan);
}

/* For the writers, which record losses in the files. */
static void publish_losses(struct live *live)
{
	link_set_losses(live->link,
			&(struct link_losses){ .adapter = live->losses.adapter,
					       .adapter_gaps = live->losses.adapter_gaps,
					       .kernel = live->losses.kernel,
					       .missed = live_missed(live) });
}

enum live_attempt { STARTED, TAP_REFUSED, DEVICE_REFUSED };

/* A back end without flow rules is opened with TAP_DEFAULT. */
static enum live_attempt try_tap(struct live *live, const struct backend_type *backend,
				 enum tap tap, const struct plan *plan, struct error *err)
{
	struct live_config config = live->config;
	struct source *source;

	config.tap = tap;
	/* By now CAP_IPC_LOCK has gone, and smaller rings are better than none. */
	config.may_shrink = live->opened != NULL;
	source = backend->open(&config, err);
	if (!source)
		return DEVICE_REFUSED;
	if (steer(source, plan, err)) {
		source->ops->close(source);
		return TAP_REFUSED;
	}
	live->source = source;
	live->opened = backend;
	live->tap = tap;
	follow_plan(live, plan);
	read_facts(live);
	if (!*live->clock_text)
		describe_clock(live);
	return STARTED;
}

static const char roce_notice[] = "only the sniff tap sees RoCE that the adapter handles";

static void tell_of_roce(struct live *live)
{
	if (!live->told_of_roce)
		notify(live->config.notifier, "%s: %s", live->config.interface.name, roce_notice);
	live->told_of_roce = true;
}

/* Says in one line what rcap fell back to and why, however many steps that took. */
static void tell_of_outcome(struct live *live, bool misses_roce)
{
	const struct error *why = &live->fallback;
	bool has_tap = live->opened->has_flow_rules;
	const char *advice = has_tap ? NULL : why->remedy;
	char text[ERROR_TEXT_MAX];

	if (*why->what)
		notify(live->config.notifier, "using the %s %s: %s%s%s%s%s",
		       has_tap ? tap_name(live->tap) : live->opened->name, has_tap ? "tap" : "path",
		       error_text(why, text), advice ? "; " : "", advice ? advice : "",
		       misses_roce ? "; " : "", misses_roce ? roce_notice : "");
	else if (misses_roce)
		tell_of_roce(live);
	live->told_of_roce |= misses_roce;
	if (live->config.bus.cqe_compression && !has_tap)
		notify(live->config.notifier, "%s: CQE compression has no effect on the %s path",
		       live->config.interface.name, live->opened->name);
}

/* Tries each tap that can carry out the plan. The error is that of the first. */
static int open_backend(struct live *live, const struct backend_type *backend,
			const struct plan *plan, struct error *err)
{
	enum tap first = backend->has_flow_rules ? first_tap(live, plan) : TAP_DEFAULT;
	enum tap second = backend->has_flow_rules ? second_tap(live, plan, first) : TAP_DEFAULT;
	enum live_attempt attempt = try_tap(live, backend, first, plan, err);
	struct error ignored;

	if (attempt == STARTED)
		return 0;
	if (attempt == DEVICE_REFUSED || second == TAP_DEFAULT ||
	    try_tap(live, backend, second, plan, &ignored) != STARTED)
		return -1;
	live->fallback = *err;
	return 0;
}

/*
 * Only `auto` falls back to the kernel, and only at the start. It does not if the plan takes or
 * drops packets, because the host would then get what the user meant to keep from it.
 */
static int open_source(struct live *live, struct planner planner, struct error *err)
{
	const struct backend_type *backend = live_backend(live),
				  *kernel = &backend_types[BACKEND_KERNEL];
	bool may_fall_back = live->backend == BACKEND_AUTO && !live->opened && backend != kernel,
	     roce;
	struct plan plan;
	bool planned = !build_plan(live, backend->has_flow_rules, planner, &plan, err);
	int result = planned ? open_backend(live, backend, &plan, err) : -1;

	may_fall_back &= !needs_traps(live, &plan);
	roce = backend->has_flow_rules && names_roce(&plan) &&
	       mlx5_source_possible(&live->config.interface);
	plan_free(&plan);
	if (result && may_fall_back) {
		live->fallback = *err;
		if (!build_plan(live, false, planner, &plan, err))
			result = open_backend(live, kernel, &plan, err);
		else if (!planned) /* the rules are at fault, and not the lack of an adapter */
			*err = live->fallback;
		plan_free(&plan);
	}
	if (!result && !live->is_probe)
		tell_of_outcome(live, roce && live->tap != TAP_SNIFF);
	return result;
}

int live_open(struct live *live, struct planner planner, struct error *err)
{
	live->fallback = (struct error){ 0 };
	live->drops.direction = live->config.direction;
	read_drops(live);
	if (link_monitor_open(&live->monitor, &live->config.interface, live->config.notifier, err))
		return -1;
	if (open_source(live, planner, err)) {
		link_monitor_close(&live->monitor);
		return -1;
	}
	publish_losses(live);
	return 0;
}

void live_close(struct live *live)
{
	if (live->source) {
		live->source->ops->close(live->source);
		link_monitor_close(&live->monitor);
	}
	link_drops_close(&live->drops);
	live->source = NULL;
	live->earlier = live->losses;
	memcpy(live->earlier_socket_drops, live->socket_drops, sizeof(live->socket_drops));
	memcpy(live->earlier_ring_drops, live->ring_drops, sizeof(live->ring_drops));
}

int live_steer(struct live *live, struct planner planner, struct error *err)
{
	struct plan plan;
	int result;

	if (build_plan(live, live->opened->has_flow_rules, planner, &plan, err))
		return -1;
	read_drops(live);
	result = steer(live->source, &plan, err);
	if (!result)
		follow_plan(live, &plan);
	plan_free(&plan);
	return result;
}

/* The planner of a probe: no flow rule, and a socket filter that refuses everything. */
static int plan_nothing(void *context, const struct live_config *config,
			struct plan_options *options, struct plan *plan, struct error *err)
{
	struct sock_filter refuse = BPF_STMT(BPF_RET | BPF_K, 0);

	(void)context;
	if (options->mirror && config->interface.linktype != LINK_ETHERNET)
		return fail(err, 0, NULL, "flow rules need an Ethernet link");
	return socket_program_copy(&plan->socket_filter, &(struct sock_fprog){ 1, &refuse }, err);
}

int live_probe(struct live *live, struct planner planner, struct error *err)
{
	struct link link = { 0 };
	struct live probe = { .config = live->config,
			      .backend = live->backend,
			      .unfiltered = live->unfiltered,
			      .link = &link,
			      .is_probe = true };
	struct plan plan;
	int result;

	read_drops(&probe);
	/* The probe's own plan is empty, so the real one's choice of tap is passed on this way. */
	if (!build_plan(live, true, planner, &plan, err)) {
		probe.unfiltered = prefers_sniffer(&probe, &plan);
		plan_free(&plan);
	}
	probe.config.workers = MAX(live->config.workers, 1);
	probe.config.buffer_bytes = probe.config.workers * PROBE_BUFFER_BYTES;
	probe.config.promiscuous = false;
	result = live_open(&probe, (struct planner){ .build = plan_nothing }, err);
	live_close(&probe);
	probe.config = live->config;
	probe.link = live->link;
	*live = probe;
	return result;
}

/* A fallback to the mirror tap means that the adapter has refused a sniffer. */
bool live_wants_sniffer(const struct live *live)
{
	return live->tap == TAP_MIRROR && live->sniffs_for_roce && live->drops.roce_in_use &&
	       !*live->fallback.what;
}

void live_note_absence(struct live *live)
{
	outages_note(&live->outages, true);
	publish_losses(live);
}

struct missed live_missed(const struct live *live)
{
	struct missed missed = live->drops.missed;

	missed.hides_drops |= !missed.known_causes;
	missed.outages = live->outages.count;
	missed.untimed_outages = live->outages.untimed;
	missed.outage_ns = live->outages.total_ns;
	return missed;
}

void live_expire_readings(struct live *live)
{
	live->drops_read_ns = live->monitor.asked_ns = 0;
}

void live_read_losses(struct live *live, bool final)
{
	struct source *source = live->source;

	source->ops->losses(source, &live->losses);
	read_facts(live);
	losses_add(&live->losses, &live->earlier);
	for (unsigned i = 0; i < live->config.workers; i++) {
		live->socket_drops[i] = live->earlier_socket_drops[i] + source->socket_drops[i];
		if (source->ring_drops)
			live->ring_drops[i] = live->earlier_ring_drops[i] + source->ring_drops[i];
	}
	if (final || clock_steady_ns() - live->drops_read_ns >= link_drops_period_ns(&live->drops))
		read_drops(live);
	if (live->drops.misses_roce && live->drops.roce_in_use)
		tell_of_roce(live);
	publish_losses(live);
}
