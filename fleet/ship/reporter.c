#include "fleet/ship/reporter.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/hash.h"

#define REPORT_PERIOD_NS (30 * NS_PER_S)
#define RETRY_MAX_NS (8 * NS_PER_S)

static bool is_ending(const struct ship_state *state)
{
	return state->is_stopping ||
	       (state->has_ended[SHIP_FLOWS] && state->has_ended[SHIP_CAPTURES]);
}

static struct recorder_report make_report(const struct ship_reporter *reporter)
{
	const struct ship_config *config = &reporter->state->config;
	struct ship_stats stats = ship_state_read(reporter->state);
	const struct backlog_sums *flows = &stats.kinds[SHIP_FLOWS].backlog;
	const struct backlog_sums *captures = &stats.kinds[SHIP_CAPTURES].backlog;
	struct recorder_report report = {
		.heard_ns = clock_utc_ns(),
		.interval_ns = is_ending(reporter->state) ? 0 : REPORT_PERIOD_NS,
		.backlog_files = flows->files + captures->files,
		.backlog_bytes = flows->bytes + captures->bytes,
		.backlog_first_ns = MIN(flows->first_ns ?: captures->first_ns,
					captures->first_ns ?: flows->first_ns),
		.keep_ns = config->keep_ns,
		.pruned_ns = ship_expiry_ns(config),
		.ships_flows = stats.kinds[SHIP_FLOWS].has_met_files,
		.ships_packets = config->store,
		.flows_waiting_ns = flows->first_ns,
		.captures_waiting_ns = captures->first_ns,
		.unreadable_files = flows->failed_files + captures->failed_files,
		.instance = reporter->instance,
	};

	gethostname(report.host, sizeof(report.host) - 1);
	snprintf(report.last_error, sizeof(report.last_error), "%.*s",
		 (int)sizeof(report.last_error) - 1, stats.servers[SERVER_STORE].error);
	return report;
}

/* Both go on. No file counts twice, since each is known by its content. */
static void note_rival(struct ship_reporter *reporter, const struct recorder_report *found)
{
	struct ship_state *state = reporter->state;
	uint64_t now_ns = clock_steady_ns();
	bool is_shared, was_shared;

	if (found->instance != reporter->instance)
		reporter->rival_ns = now_ns;
	is_shared = reporter->rival_ns && now_ns - reporter->rival_ns < 4 * REPORT_PERIOD_NS;
	pthread_mutex_lock(&state->lock);
	was_shared = state->stats.is_name_shared;
	state->stats.is_name_shared = is_shared;
	pthread_mutex_unlock(&state->lock);
	if (is_shared && !was_shared)
		notify(state->config.notifier,
		       "warning: another shipper, on %s, also ships as %s, and searches take the "
		       "two for one recorder; give each recording its own --name",
		       found->host, state->config.recorder);
}

static void note_new_tables(struct ship_reporter *reporter)
{
	reporter->state->lacks_captures = true;
	if (!reporter->last.heard_ns)
		return;
	reporter->last.heard_ns = 0;
	reporter->state->table_losses++;
	notify(reporter->state->config.notifier,
	       "warning: ClickHouse no longer knows %s, so all its files are listed again",
	       reporter->state->config.recorder);
}

static int send_report(struct ship_reporter *reporter, struct error *err)
{
	struct ship_state *state = reporter->state;
	struct recorder_report report, found = { 0 };
	struct recorder_list list = { 0 };
	int result = clickhouse_recorders(reporter->db, state->config.recorder, false, &list, err);
	uint64_t prunable_ns;

	if (list.count)
		found = list.all->report;
	free(list.all);
	if (result)
		return -1;
	if (!found.heard_ns)
		note_new_tables(reporter);
	else if (reporter->last.heard_ns)
		note_rival(reporter, &found);
	report = make_report(reporter);
	prunable_ns = report.pruned_ns;
	/* What earlier runs did still holds. The later report wins, also if the clock went back. */
	report.pruned_ns = MAX(report.pruned_ns, found.pruned_ns);
	report.ships_flows |= found.ships_flows;
	report.heard_ns = MAX(report.heard_ns, found.heard_ns + 1);
	if (clickhouse_report(reporter->db, state->config.recorder, &report, err))
		return -1;
	reporter->last = report;
	reporter->sent_ns = clock_steady_ns();
	state->prunable_ns = prunable_ns;
	return 0;
}

static bool has_moved_on(uint64_t told_ns, uint64_t waiting_ns)
{
	return told_ns && (!waiting_ns || waiting_ns > told_ns);
}

/* A search fails for a time that the last report calls unshipped, so it must learn at once. */
static bool is_due(const struct ship_reporter *reporter)
{
	const struct recorder_report *last = &reporter->last;
	struct recorder_report now = make_report(reporter);
	uint64_t period_ns = MIN(REPORT_PERIOD_NS, MAX(now.keep_ns / 8, NS_PER_S));

	return clock_steady_ns() - reporter->sent_ns >=
		       (now.keep_ns ? period_ns : REPORT_PERIOD_NS) ||
	       has_moved_on(last->flows_waiting_ns, now.flows_waiting_ns) ||
	       has_moved_on(last->captures_waiting_ns, now.captures_waiting_ns) ||
	       now.ships_flows > last->ships_flows ||
	       !now.unreadable_files != !last->unreadable_files ||
	       !*now.last_error != !*last->last_error;
}

static void wait_a_while(struct ship_state *state, uint64_t wait_ns)
{
	state->alive_ns[THREAD_REPORTER] = clock_steady_ns();
	wakeup_wait(&state->wakeups[THREAD_REPORTER], wait_ns);
}

static bool has_scanned(struct ship_state *state)
{
	struct ship_stats stats = ship_state_read(state);

	return stats.kinds[SHIP_FLOWS].has_scanned && stats.kinds[SHIP_CAPTURES].has_scanned;
}

static bool try_report(struct ship_reporter *reporter)
{
	struct ship_state *state = reporter->state;
	struct error err;

	if (!send_report(reporter, &err)) {
		ship_server_answered(state, SERVER_CLICKHOUSE);
		return true;
	}
	if (reporter->sent_ns || state->is_stopping || clickhouse_may_recover(reporter->db)) {
		ship_server_failed(state, SERVER_CLICKHOUSE, HEALTH_DOWN, &err);
		return false;
	}
	reporter->refusal = err;
	reporter->was_refused = true;
	state->is_stopping = true;
	return false;
}

void reporter_run(void *argument)
{
	struct ship_reporter *reporter = argument;
	struct ship_state *state = reporter->state;
	uint64_t retry_ns = 0, wait_ns = 0;

	reporter->instance = hash_mix(clock_utc_ns(), (uint64_t)getpid());
	while (!is_ending(state) && !has_scanned(state))
		wait_a_while(state, NS_PER_S);
	for (; !is_ending(state); wait_a_while(state, NS_PER_S / 2)) {
		enum server_health health = ship_server_health(state, SERVER_CLICKHOUSE);

		if (health == HEALTH_UP ? !is_due(reporter)
					: clock_steady_ns() < retry_ns ||
						  (health == HEALTH_DOWN && state->config.once))
			continue;
		/* It also waits where a report gets through but nothing else does. */
		wait_ns = clock_steady_ns() > retry_ns + RETRY_MAX_NS ? 0 : wait_ns;
		wait_ns = MIN(2 * wait_ns ?: NS_PER_S / 4, RETRY_MAX_NS);
		if (try_report(reporter) && health == HEALTH_UP)
			wait_ns = 0;
		retry_ns = clock_steady_ns() + wait_ns;
	}
	if (reporter->sent_ns && ship_server_health(state, SERVER_CLICKHOUSE) != HEALTH_DOWN)
		try_report(reporter);
	state->has_ended[THREAD_REPORTER] = true;
	ship_state_wake(state);
}
