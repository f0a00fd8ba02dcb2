/*
 * daemon_prepare() reads the rules, finds the sources, compiles the rules for their link types into
 * a router, and makes an output for each that the rules name. daemon_start() hands the router to
 * the session, whose life cycle is in session.c.
 *
 * A reload builds a second router beside the one in force, while packets keep flowing:
 *
 *  1. Compile the new rules and prepare their outputs. An output whose configuration has not
 *     changed is shared by both routers, so its file stays open. New ones touch no file yet.
 *  2. Install the new flow rules, with new `take` and `drop` rules only copying (handover.h).
 *  3. Wait until the workers have routed what has arrived, then give them the new router.
 *  4. Let the new `take` and `drop` rules act, and finish the outputs that are gone.
 *
 * A failure in step 1 or 2 is undone, and leaves the old rules in force. From step 3 on there is no
 * way back, because the new outputs hold packets.
 */
#include "engine/daemon.h"

#include <errno.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/handover.h"
#include "engine/input/joins.h"
#include "engine/output/kind.h"
#include "engine/rules_router.h"
#include "engine/stats/metrics.h"
#include "engine/stats/metrics_file.h"
#include "engine/tunnel_hint.h"

#define METRICS_PERIOD_NS (2 * NS_PER_S)

struct daemon {
	struct daemon_config config;
	struct rules_setup setup; /* what a reload may not change */
	struct session session;
	struct rules_router *router; /* the one in force; it owns the rules */
	struct file_locks locks;
	struct joins joins;
	struct tunnel_hint hint;
	struct rules_stats stats;
	struct metrics_file metrics;
	uint64_t metrics_due_ns;
};

static struct rules *read_rules(const struct daemon *daemon, struct diagnostics *diagnostics)
{
	const struct daemon_config *config = &daemon->config;

	return config->rules_path
		       ? rules_from_file(config->rules_path, output_syntaxes, diagnostics)
		       : rules_from_filter(config->filter, config->output.name, diagnostics);
}

/* Takes over the rules, even on failure. */
static struct rules_router *compile(struct daemon *daemon, struct rules *rules,
				    struct diagnostics *diagnostics, struct error *err)
{
	const struct daemon_config *config = &daemon->config;
	struct sources *sources = &daemon->session.sources;
	struct link_rules_config links = {
		.links = &sources->links,
		.files = sources->files,
		.literal_vlan = config->literal_vlan,
		.literal_fragments = config->literal_fragments,
		.stages = rules_stage_config(rules, config),
		.notifier = config->session.notifier,
	};

	for (unsigned i = 0; i < daemon->setup.interface_count; i++)
		links.take_tap |= daemon->setup.interfaces[i].tap == TAP_TAKE;
	return rules_router_new(rules, &links, diagnostics, err);
}

static struct output *find_output(const struct rules_router *router,
				  const struct output_config *config)
{
	for (size_t i = 0; router && i < router->rules->output_count; i++)
		if (output_config_equal(output_config(router->outputs[i]), config))
			return router->outputs[i];
	return NULL;
}

/*
 * Gives the router an output for each that its rules name, and checks their files. It reuses an
 * output of `in_force`, which is NULL at the start, if the configuration is the same.
 */
static int connect_outputs(struct daemon *daemon, struct rules_router *router,
			   const struct rules_router *in_force, struct error *err)
{
	struct session *session = &daemon->session;

	if (rules_check_directory(router->rules, &daemon->config, err) ||
	    rules_check_memory(router->rules, err) ||
	    (!session_is_replay(session) &&
	     rules_check_writers(router->rules, session->workers.count, err)))
		return -1;
	for (size_t i = 0; i < router->rules->output_count; i++) {
		struct output_config config =
			rules_output_config(router->rules, i, &daemon->config, session);

		config.stripped = link_rules_decap(&router->compiled, 0)->kinds;
		router->outputs[i] = find_output(in_force, &config);
		if (!router->outputs[i] &&
		    !(router->outputs[i] = session_add_output(session, &config, err)))
			return -1;
	}
	if (file_check(&daemon->config.files, router->rules, router->outputs, session,
		       &daemon->locks, err) ||
	    rules_router_connect(router, session->workers.count, err))
		return -1;
	return rules_router_open_stages(router, in_force, sources_numa_node(&session->sources),
					err);
}

static int init_session(struct daemon *daemon, const struct rules *rules, struct error *err)
{
	struct session_config config = daemon->config.session;
	struct rules_setup *setup = &daemon->setup;

	if (rules_setup_read(setup, rules, &daemon->config, err))
		return -1;
	config.sources.interfaces = setup->interfaces;
	config.sources.interface_count = setup->interface_count;
	config.sources.groups = setup->groups;
	config.sources.group_count = setup->group_count;
	config.sources.persistent = !rules->from_flags && !config.sources.file_count;
	return session_init(&daemon->session, &config, err);
}

static int prepare_session(struct daemon *daemon, struct error *err)
{
	struct session_needs needs;
	char destination[PATH_MAX];

	if (rules_session_needs(&needs, destination, daemon->router->rules, &daemon->config, err))
		return -1;
	needs.destination.reports[0] = daemon->config.files.stats;
	needs.destination.reports[1] = daemon->config.files.html;
	return session_prepare(&daemon->session, &needs, err);
}

struct daemon *daemon_prepare(const struct daemon_config *config, struct diagnostics *diagnostics,
			      struct error *err)
{
	struct daemon *daemon = calloc(1, sizeof(*daemon));
	struct rules *rules;

	if (!daemon) {
		fail(err, errno, NULL, "cannot allocate the daemon");
		return NULL;
	}
	daemon->config = *config;
	daemon->session.workers.event_fd = -1; /* daemon_free() may come before session_init() */
	daemon->metrics.notifier = config->session.notifier;
	daemon->metrics.cpus = &daemon->session.workers.placement.others;
	if (!(rules = read_rules(daemon, diagnostics)))
		goto undo;
	if (init_session(daemon, rules, err)) {
		rules_free(rules);
		goto undo;
	}
	daemon->router = compile(daemon, rules, diagnostics, err);
	if (!daemon->router || prepare_session(daemon, err) ||
	    connect_outputs(daemon, daemon->router, NULL, err))
		goto undo;
	if (session_is_replay(&daemon->session))
		daemon->router->packets_left = config->output.packets_max;
	return daemon;
undo:
	daemon_free(daemon);
	return NULL;
}

void daemon_free(struct daemon *daemon)
{
	if (!daemon)
		return;
	metrics_file_finish(&daemon->metrics);
	session_destroy(&daemon->session);
	rules_router_free(daemon->router);
	tunnel_hint_destroy(&daemon->hint);
	joins_destroy(&daemon->joins);
	file_locks_release(&daemon->locks);
	free(daemon);
}

struct session *daemon_session(struct daemon *daemon)
{
	return &daemon->session;
}

const struct rules *daemon_rules(const struct daemon *daemon)
{
	return daemon->router->rules;
}

/* The session keeps its planner across reloads, so this looks up the router at each call. */
static int plan_in_force(void *daemon, const struct live_config *config,
			 struct plan_options *options, struct plan *plan, struct error *err)
{
	return rules_router_plan(((struct daemon *)daemon)->router, config, options, plan, err);
}

/* Not when they are connected: a reload that is refused must leave running outputs as they are. */
static void divide_pool(const struct rules_router *router)
{
	for (size_t i = 0; i < router->rules->output_count; i++)
		output_divide_pool(router->outputs[i], MAX(router->rules->outputs[i].shares, 1));
}

int daemon_start(struct daemon *daemon, struct error *err)
{
	struct router *router = tunnel_hint_start(&daemon->hint, &daemon->config, &daemon->session,
						  &daemon->router->router);

	divide_pool(daemon->router);
	if (session_start(&daemon->session, router, (struct planner){ plan_in_force, daemon }, err))
		return -1;
	return joins_renew(&daemon->joins, daemon->router->rules, &daemon->session.sources, err);
}

int daemon_trigger(struct daemon *daemon, const char *name, struct error *err)
{
	const struct rules_router *router = daemon->router;

	if (session_is_replay(&daemon->session) || daemon->session.phase != PHASE_RUNNING)
		return fail(err, 0, NULL, "only a live capture that is running can be triggered");
	for (size_t i = 0; i < router->rules->output_count; i++) {
		struct trigger *trigger = output_trigger(router->outputs[i]);

		if (strcmp(router->rules->outputs[i].name, name) != 0)
			continue;
		if (!trigger)
			return fail(err, 0, "give it `before` or `after` in the rules, and reload",
				    "output %s is not a trigger output", name);
		trigger_fire_now(trigger);
		return 0;
	}
	return fail(err, 0, "rcap status lists the outputs", "there is no output %s", name);
}

char *daemon_metrics(struct daemon *daemon)
{
	struct stats stats;

	daemon_stats(daemon, &stats);
	return metrics_text(&stats);
}

/* A replay writes no metrics file: a running service with the same rules may own it. */
static void post_metrics(struct daemon *daemon)
{
	const char *path = daemon->router->rules->metrics_path;

	daemon->metrics_due_ns = clock_steady_ns() + METRICS_PERIOD_NS;
	if (!session_is_replay(&daemon->session))
		metrics_file_post(&daemon->metrics, path, path ? daemon_metrics(daemon) : NULL);
}

bool daemon_service(struct daemon *daemon)
{
	bool running = session_service(&daemon->session);
	char text[ERROR_TEXT_MAX];
	struct error err;

	if (joins_renew(&daemon->joins, daemon->router->rules, &daemon->session.sources, &err))
		notify(daemon->config.session.notifier, "%s", error_text(&err, text));
	tunnel_hint_service(&daemon->hint, &daemon->session);
	if (!running || clock_steady_ns() >= daemon->metrics_due_ns)
		post_metrics(daemon);
	return running;
}

void daemon_stats(struct daemon *daemon, struct stats *stats)
{
	const struct workers *workers = &daemon->session.workers;
	struct sources *sources = &daemon->session.sources;

	session_stats(&daemon->session, stats);
	/* The sources count what the adapter drops; add what drop rules discard in software. */
	for (unsigned i = 0; i < sources->config.interface_count; i++) {
		uint64_t in_software = rules_router_discarded(daemon->router, i);

		loss_add(&sources->stats[i].lost.discarded, in_software);
		loss_add(&stats->lost.discarded, in_software);
	}
	for (unsigned i = 0; i < workers->count; i++)
		for (enum stage_count count = 0; count < STAGE_COUNTS; count++)
			stats->stage_counts[count] +=
				counter_read(&workers->all[i].stage_counts[count]);
	rule_counts_read(&daemon->router->counts, &daemon->stats);
	daemon->stats.metrics_show_filters = daemon->router->rules->metrics_show_filters;
	daemon->stats.path = daemon->config.rules_path;
	if (daemon->config.rules_path)
		stats->rules = &daemon->stats;
}

/* Steps 3 and 4 of a reload. It frees the old router. */
static enum reload_result put_in_force(struct daemon *daemon, struct handover *handover,
				       struct error *err)
{
	struct session *session = &daemon->session;
	struct rules_router *old = handover->from;
	enum reload_result result = RELOAD_DONE;

	/* The queues may hold packets that only the old rules want, so route those first. */
	workers_catch_up(&session->workers);
	rules_router_inherit_fragments(handover->to, old);
	workers_order(&session->workers, &handover->to->router);
	daemon->router = handover->to;
	divide_pool(daemon->router);
	if (handover_finish(handover, &session->sources, err))
		result = RELOAD_PARTIAL;
	for (size_t i = 0; i < old->rules->output_count; i++)
		if (find_output(daemon->router, output_config(old->outputs[i])) != old->outputs[i])
			output_set_retire(&session->outputs, old->outputs[i]);
	rules_router_inherit(daemon->router, old);
	rules_router_free(old);
	return result;
}

static int check_same_setup(const struct daemon *daemon, const struct rules *rules,
			    struct error *err)
{
	struct rules_setup setup;

	if (rules_setup_read(&setup, rules, &daemon->config, err))
		return -1;
	if (!rules_setup_equal(&setup, &daemon->setup))
		return fail(err, 0, "restart rcap to change those",
			    "a reload cannot change the interfaces, their settings, or any queues "
			    "and cores");
	return 0;
}

static enum reload_result reload(struct daemon *daemon, struct diagnostics *diagnostics,
				 struct error *err)
{
	struct session *session = &daemon->session;
	struct handover handover = { .from = daemon->router };
	unsigned old_outputs = session->outputs.slot_count;
	struct memberships memberships = { 0 };
	enum reload_result result;
	struct rules *rules;
	struct error ignored;

	if (session_is_replay(session) || session->phase != PHASE_RUNNING) {
		fail(err, 0, NULL, "only a live capture that is running can reload");
		return RELOAD_REFUSED;
	}
	if (!(rules = read_rules(daemon, diagnostics)) ||
	    !(handover.to = compile(daemon, rules, diagnostics, err)))
		return RELOAD_REFUSED;
	if (check_same_setup(daemon, rules, err) ||
	    connect_outputs(daemon, handover.to, handover.from, err) ||
	    output_set_prepare(&session->outputs, err) ||
	    output_set_reserve(&session->outputs, session->hooks, err) ||
	    joins_prepare(&memberships, rules, &session->sources, err))
		goto undo;
	if (handover_steer(&handover, &session->sources, err)) {
		/* Some interfaces may have the new flow rules already: put the old ones back. */
		sources_steer(&session->sources, session->sources.planner, &ignored);
		goto undo;
	}
	result = put_in_force(daemon, &handover, err);
	joins_replace(&daemon->joins, memberships);
	return result;
undo:
	memberships_clear(&memberships);
	output_set_undo(&session->outputs, old_outputs);
	rules_router_free(handover.to);
	return RELOAD_REFUSED;
}

enum reload_result daemon_reload(struct daemon *daemon, struct diagnostics *diagnostics,
				 struct error *err)
{
	enum reload_result result = reload(daemon, diagnostics, err);
	struct session *session = &daemon->session;

	if (result != RELOAD_REFUSED) {
		session_service(session); /* starts the new outputs */
		if (session->failed) {
			*err = session->failure;
			result = RELOAD_FATAL;
		}
	}
	/* Compiling rules leaves holes in the heap, which would stay resident for months. */
	malloc_trim(0);
	daemon->metrics_due_ns = 0;
	daemon->stats.last_reload_failed = result != RELOAD_DONE;
	if (result == RELOAD_DONE)
		daemon->stats.reloads++;
	else
		daemon->stats.failed_reloads++;
	return result;
}
