#include "engine/appliance.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/handover.h"
#include "engine/input/joins.h"
#include "engine/rules_router.h"
#include "engine/stats/metrics.h"
#include "engine/stats/metrics_file.h"

#define METRICS_PERIOD_NS (2 * NS_PER_S)

struct appliance {
	struct appliance_config config;
	struct rules_setup setup;
	struct session session;
	struct rules_router *router;
	struct file_locks locks;
	struct joins joins;
	struct rules_account account;
	struct metrics_file metrics;
	uint64_t metrics_due_ns;
};

static struct rules *read_rules(const struct appliance *appliance, struct diagnostics *diagnostics)
{
	const struct appliance_config *config = &appliance->config;

	return config->rules_path
		       ? rules_read(config->rules_path, diagnostics)
		       : rules_from_filter(config->filter, config->output.name, diagnostics);
}

static struct rules_router *compile(struct appliance *appliance, struct rules *rules,
				    struct diagnostics *diagnostics, struct error *err)
{
	const struct appliance_config *config = &appliance->config;
	struct sources *sources = &appliance->session.sources;
	struct link_rules_config links = {
		.links = &sources->links,
		.files = sources->files,
		.literal_vlan = config->literal_vlan,
		.literal_fragments = config->literal_fragments,
		.notifier = config->session.notifier,
	};

	for (unsigned i = 0; i < appliance->setup.interface_count; i++)
		links.take_tap |= appliance->setup.interfaces[i].tap == TAP_TAKE;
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

/* Outputs that have not changed are those of the router in force. */
static int connect_outputs(struct appliance *appliance, struct rules_router *router,
			   const struct rules_router *in_force, struct error *err)
{
	struct session *session = &appliance->session;

	if (rules_check_directory(router->rules, &appliance->config, err) ||
	    (!session_is_replay(session) &&
	     rules_check_writers(router->rules, session->crew.count, err)))
		return -1;
	for (size_t i = 0; i < router->rules->output_count; i++) {
		struct output_config config =
			rules_output_config(router->rules, i, &appliance->config, session);

		router->outputs[i] = find_output(in_force, &config);
		if (!router->outputs[i] &&
		    !(router->outputs[i] = session_add_output(session, &config, err)))
			return -1;
	}
	if (file_check(&appliance->config.files, router->rules, router->outputs, session,
		       &appliance->locks, err))
		return -1;
	return rules_router_connect(router, session->crew.count, err);
}

static int init_session(struct appliance *appliance, const struct rules *rules, struct error *err)
{
	struct session_config config = appliance->config.session;
	struct rules_setup *setup = &appliance->setup;

	if (rules_setup_read(setup, rules, &appliance->config, err))
		return -1;
	config.sources.interfaces = setup->interfaces;
	config.sources.interface_count = setup->interface_count;
	config.sources.groups = setup->groups;
	config.sources.group_count = setup->group_count;
	config.sources.persistent = !rules->from_flags && !config.sources.file_count;
	return session_init(&appliance->session, &config, err);
}

static int prepare_session(struct appliance *appliance, struct error *err)
{
	struct session_needs needs;
	char destination[PATH_MAX];

	if (rules_session_needs(&needs, destination, appliance->router->rules, &appliance->config,
				err))
		return -1;
	needs.destination.reports[0] = appliance->config.files.stats;
	needs.destination.reports[1] = appliance->config.files.html;
	return session_prepare(&appliance->session, &needs, err);
}

struct appliance *appliance_prepare(const struct appliance_config *config,
				    struct diagnostics *diagnostics, struct error *err)
{
	struct appliance *appliance = calloc(1, sizeof(*appliance));
	struct rules *rules;

	if (!appliance) {
		fail(err, errno, NULL, "cannot allocate the appliance");
		return NULL;
	}
	appliance->config = *config;
	appliance->session.crew.event_fd = -1;
	appliance->metrics.notifier = config->session.notifier;
	appliance->metrics.cpus = &appliance->session.crew.placement.others;
	if (!(rules = read_rules(appliance, diagnostics)))
		goto undo;
	if (init_session(appliance, rules, err)) {
		rules_free(rules);
		goto undo;
	}
	appliance->router = compile(appliance, rules, diagnostics, err);
	if (!appliance->router || prepare_session(appliance, err) ||
	    connect_outputs(appliance, appliance->router, NULL, err))
		goto undo;
	if (session_is_replay(&appliance->session))
		appliance->router->packets_left = config->output.packets_max;
	return appliance;
undo:
	appliance_free(appliance);
	return NULL;
}

void appliance_free(struct appliance *appliance)
{
	if (!appliance)
		return;
	metrics_file_finish(&appliance->metrics);
	session_destroy(&appliance->session);
	rules_router_free(appliance->router);
	joins_destroy(&appliance->joins);
	file_locks_release(&appliance->locks);
	free(appliance);
}

struct session *appliance_session(struct appliance *appliance)
{
	return &appliance->session;
}

const struct rules *appliance_rules(const struct appliance *appliance)
{
	return appliance->router->rules;
}

static int plan_in_force(void *appliance, const struct live_config *config,
			 struct plan_options *options, struct plan *plan, struct error *err)
{
	return rules_router_plan(((struct appliance *)appliance)->router, config, options, plan,
				 err);
}

int appliance_start(struct appliance *appliance, struct error *err)
{
	if (session_start(&appliance->session, &appliance->router->router,
			  (struct planner){ plan_in_force, appliance }, err))
		return -1;
	return joins_renew(&appliance->joins, appliance->router->rules, &appliance->session.sources,
			   err);
}

char *appliance_metrics(struct appliance *appliance)
{
	struct accounts accounts;

	appliance_accounts(appliance, &accounts);
	return metrics_text(&accounts);
}

/* Not for a replay, whose rules may be those of a service that is running. */
static void post_metrics(struct appliance *appliance)
{
	const char *path = appliance->router->rules->metrics_path;

	appliance->metrics_due_ns = clock_steady_ns() + METRICS_PERIOD_NS;
	if (!session_is_replay(&appliance->session))
		metrics_file_post(&appliance->metrics, path,
				  path ? appliance_metrics(appliance) : NULL);
}

bool appliance_service(struct appliance *appliance)
{
	bool running = session_service(&appliance->session);
	char text[ERROR_TEXT_MAX];
	struct error err;

	if (joins_renew(&appliance->joins, appliance->router->rules, &appliance->session.sources,
			&err))
		notify(appliance->config.session.notifier, "%s", error_text(&err, text));
	if (!running || clock_steady_ns() >= appliance->metrics_due_ns)
		post_metrics(appliance);
	return running;
}

void appliance_accounts(struct appliance *appliance, struct accounts *accounts)
{
	struct sources *sources = &appliance->session.sources;

	session_accounts(&appliance->session, accounts);
	for (unsigned i = 0; i < sources->config.interface_count; i++) {
		uint64_t in_software = rules_router_discarded(appliance->router, i);

		loss_add(&sources->accounts[i].lost.discarded, in_software);
		loss_add(&accounts->lost.discarded, in_software);
	}
	rules_router_account(appliance->router, &appliance->account);
	appliance->account.metrics_show_filters = appliance->router->rules->metrics_show_filters;
	appliance->account.path = appliance->config.rules_path;
	if (appliance->config.rules_path)
		accounts->rules = &appliance->account;
}

/* There is no way back from here: the new outputs get packets as soon as the workers follow. */
static enum reload_result put_in_force(struct appliance *appliance, struct handover *handover,
				       struct error *err)
{
	struct session *session = &appliance->session;
	struct rules_router *old = handover->from;
	enum reload_result result = RELOAD_DONE;

	/* What the old rules steered is judged by the old rules. */
	crew_catch_up(&session->crew);
	rules_router_inherit_fragments(handover->to, old);
	crew_order(&session->crew, &handover->to->router);
	appliance->router = handover->to;
	if (handover_finish(handover, &session->sources, err))
		result = RELOAD_PARTIAL;
	for (size_t i = 0; i < old->rules->output_count; i++)
		if (find_output(appliance->router, output_config(old->outputs[i])) !=
		    old->outputs[i])
			output_set_retire(&session->outputs, old->outputs[i]);
	rules_router_inherit(appliance->router, old);
	rules_router_free(old);
	return result;
}

static int check_same_setup(const struct appliance *appliance, const struct rules *rules,
			    struct error *err)
{
	struct rules_setup setup;

	if (rules_setup_read(&setup, rules, &appliance->config, err))
		return -1;
	if (!rules_setup_equal(&setup, &appliance->setup))
		return fail(err, 0, "restart rcap to change those",
			    "a reload cannot change the interfaces, their settings, or any queues "
			    "and cores");
	return 0;
}

static enum reload_result reload(struct appliance *appliance, struct diagnostics *diagnostics,
				 struct error *err)
{
	struct session *session = &appliance->session;
	struct handover handover = { .from = appliance->router };
	unsigned old_outputs = session->outputs.slot_count;
	struct memberships memberships = { 0 };
	enum reload_result result;
	struct rules *rules;
	struct error ignored;

	if (session_is_replay(session) || session->phase != PHASE_RUNNING) {
		fail(err, 0, NULL, "only a live capture that is running can reload");
		return RELOAD_REFUSED;
	}
	if (!(rules = read_rules(appliance, diagnostics)) ||
	    !(handover.to = compile(appliance, rules, diagnostics, err)))
		return RELOAD_REFUSED;
	if (check_same_setup(appliance, rules, err) ||
	    connect_outputs(appliance, handover.to, handover.from, err) ||
	    output_set_prepare(&session->outputs, err) ||
	    output_set_reserve(&session->outputs, session->hooks, err) ||
	    joins_prepare(&memberships, rules, &session->sources, err))
		goto undo;
	if (handover_steer(&handover, &session->sources, err)) {
		sources_steer(&session->sources, session->sources.planner, &ignored);
		goto undo;
	}
	result = put_in_force(appliance, &handover, err);
	joins_replace(&appliance->joins, memberships);
	return result;
undo:
	memberships_clear(&memberships);
	output_set_undo(&session->outputs, old_outputs);
	rules_router_free(handover.to);
	return RELOAD_REFUSED;
}

enum reload_result appliance_reload(struct appliance *appliance, struct diagnostics *diagnostics,
				    struct error *err)
{
	enum reload_result result = reload(appliance, diagnostics, err);
	struct session *session = &appliance->session;

	if (result != RELOAD_REFUSED) {
		session_service(session); /* starts the new outputs */
		if (session->failed) {
			*err = session->failure;
			result = RELOAD_FATAL;
		}
	}
	appliance->metrics_due_ns = 0;
	appliance->account.last_reload_failed = result != RELOAD_DONE;
	if (result == RELOAD_DONE)
		appliance->account.reloads++;
	else
		appliance->account.failed_reloads++;
	return result;
}
