#include "fleet/ship/state.h"

#include <string.h>

#include "base/clock.h"

static const char *const server_names[SERVER_COUNT] = { "ClickHouse", "the store" };

struct ship_stats ship_state_read(struct ship_state *state)
{
	struct ship_stats stats;

	pthread_mutex_lock(&state->lock);
	stats = state->stats;
	pthread_mutex_unlock(&state->lock);
	return stats;
}

void ship_state_publish(struct ship_state *state, enum ship_kind kind,
			const struct ship_counts *counts)
{
	struct ship_counts *known = &state->stats.kinds[kind];
	bool is_news;

	pthread_mutex_lock(&state->lock);
	is_news = !known->has_scanned || known->backlog.first_ns != counts->backlog.first_ns;
	*known = *counts;
	pthread_mutex_unlock(&state->lock);
	if (is_news)
		wakeup_signal(&state->wakeups[THREAD_REPORTER]);
}

void ship_state_wake(struct ship_state *state)
{
	for (unsigned i = 0; i < SHIP_THREADS; i++)
		wakeup_signal(&state->wakeups[i]);
}

enum server_health ship_server_health(struct ship_state *state, enum ship_server server)
{
	enum server_health health;

	pthread_mutex_lock(&state->lock);
	health = state->stats.servers[server].health;
	pthread_mutex_unlock(&state->lock);
	return health;
}

void ship_server_failed(struct ship_state *state, enum ship_server server,
			enum server_health health, const struct error *err)
{
	struct server_state *known = &state->stats.servers[server];
	bool is_news;

	if (err->code == ECANCELED)
		return;
	pthread_mutex_lock(&state->lock);
	is_news = !*known->error;
	if (known->health != HEALTH_DOWN)
		known->health = health;
	known->failures++;
	error_text(err, known->error);
	pthread_mutex_unlock(&state->lock);
	if (is_news)
		ship_warn(&state->config, err, "files wait in the recording meanwhile");
	ship_state_wake(state);
}

void ship_server_answered(struct ship_state *state, enum ship_server server)
{
	struct server_state *known = &state->stats.servers[server];
	bool had_failed, was_up;

	pthread_mutex_lock(&state->lock);
	had_failed = *known->error;
	was_up = known->health == HEALTH_UP;
	known->health = HEALTH_UP;
	*known->error = '\0';
	pthread_mutex_unlock(&state->lock);
	if (had_failed)
		notify(state->config.notifier, "%s answers again", server_names[server]);
	if (!was_up)
		ship_state_wake(state);
}

void ship_warn(const struct ship_config *config, const struct error *err, const char *consequence)
{
	char text[ERROR_TEXT_MAX];

	notify(config->notifier, "warning: %s; %s%s%s", error_text(err, text), consequence,
	       err->remedy ? "; " : "", err->remedy ?: "");
}

uint64_t ship_expiry_ns(const struct ship_config *config)
{
	uint64_t now_ns = clock_utc_ns();

	return config->keep_ns ? now_ns - MIN(now_ns, config->keep_ns) : 0;
}
