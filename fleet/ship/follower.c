#include "fleet/ship/follower.h"

#include <stdlib.h>

#include "fleet/s3/s3.h"
#include "fleet/ship/adopt.h"
#include "fleet/ship/delivery.h"
#include "fleet/ship/prune.h"
#include "fleet/ship/upload.h"

#define POLL_NS (250 * NS_PER_MS)
/* How long a shipped file may wait for others, to be listed with them. */
#define LIST_DELAY_NS (250 * NS_PER_MS)
/* How long it ships before it measures the backlog again. */
#define ROUND_NS (10 * NS_PER_S)
#define STORE_RETRY_MAX_NS (15 * NS_PER_S)
#define FILE_RETRY_MAX_NS (300 * NS_PER_S)
#define PRUNE_PERIOD_MAX_NS (3600 * NS_PER_S)

enum {
	/* Scans take a tenth of its time at most, and those on the off chance a two-hundredth. */
	SCAN_SHARE = 10,
	UNSEEN_SCAN_SHARE = 200,
	ROUND_FAILURES_MAX = 8,
	ONCE_FAILURES_MAX = 3, /* of rounds in a row that ship nothing */
};

/* A wait that doubles. Zeroed, it is due. */
struct backoff {
	uint64_t due_ns, wait_ns;
};

struct follower {
	struct ship_channel channel;
	struct ship_backlog backlog;
	struct loss_finder finder;
	struct delivery deliveries[NAMES_PER_QUERY]; /* whose rows have not been sent */
	size_t delivery_count;
	uint64_t flushed_ns;
	uint64_t moved_files; /* that have come any further */

	unsigned table_losses;
	uint64_t unlisted_ns; /* captures from here on may be in the store alone; or TIME_NEVER */
	uint64_t scan_ns, unseen_due_ns, prune_due_ns;
	struct backoff store_retry, file_retry;
	bool has_aborted_uploads;
};

static bool backoff_is_due(const struct backoff *backoff)
{
	return clock_steady_ns() >= backoff->due_ns;
}

static void backoff_begin(struct backoff *backoff, uint64_t most_ns)
{
	backoff->wait_ns = MIN(2 * backoff->wait_ns ?: NS_PER_S, most_ns);
	backoff->due_ns = clock_steady_ns() + backoff->wait_ns;
}

static bool uses_store(const struct follower *follower)
{
	return follower->channel.kind == SHIP_CAPTURES && follower->channel.state->config.store;
}

static enum server_health health_of(const struct follower *follower, enum ship_server server)
{
	return ship_server_health(follower->channel.state, server);
}

static void publish(struct follower *follower)
{
	struct ship_counts *counts = &follower->channel.counts;

	counts->backlog = ship_backlog_sum(&follower->backlog);
	counts->has_met_files = follower->backlog.has_met_files;
	counts->has_scanned = true;
	ship_state_publish(follower->channel.state, follower->channel.kind, counts);
}

static void take_effect(struct follower *follower, const struct delivery *delivery)
{
	struct ship_counts *counts = &follower->channel.counts;
	struct error err;

	ship_backlog_note(delivery->file, delivery->progress, delivery->has_sound_index);
	follower->moved_files += delivery->progress != PROGRESS_FAILED;
	counts->expired_files += delivery->is_expired;
	counts->damaged_files += delivery->is_damaged;
	if (delivery->is_new) {
		counts->files++;
		counts->bytes += delivery->file->bytes;
		counts->records += delivery->records;
	}
	if (delivery->stale_url && upload_remove(delivery->stale_url, &err))
		ship_warn(&follower->channel.state->config, &err,
			  "a search by the store alone gets its packets twice until you remove it");
}

/* If rows were dropped, all these files stay in the backlog, and the next round finds out. */
static void flush(struct follower *follower)
{
	struct ship_channel *channel = &follower->channel;
	bool are_listed = !channel_flush(channel) && !channel->has_dropped_rows;

	for (size_t i = 0; i < follower->delivery_count; i++) {
		struct delivery *delivery = &follower->deliveries[i];

		if (delivery->progress && (are_listed || delivery->progress < PROGRESS_DONE))
			take_effect(follower, delivery);
		if (uses_store(follower) && delivery->first_ns &&
		    (!are_listed || delivery->progress < PROGRESS_DONE))
			follower->unlisted_ns = MIN(follower->unlisted_ns, delivery->first_ns);
		free(delivery->stale_url);
	}
	if (!are_listed)
		losses_forget_listed(&follower->finder);
	channel->has_dropped_rows = false;
	follower->delivery_count = 0;
	follower->flushed_ns = clock_steady_ns();
	publish(follower);
}

static int look_up(struct follower *follower, struct waiting_file *const *files, size_t count,
		   struct shipped_files *rows)
{
	char originals[NAMES_PER_QUERY][NAME_MAX + 1];
	const char *names[NAMES_PER_QUERY];
	struct recorded_name parsed;

	for (size_t i = 0; i < count; i++) {
		recorded_name_read(&parsed, files[i]->directory->path, files[i]->name);
		names[i] = memcpy(originals[i], parsed.original, sizeof(parsed.original));
	}
	return channel_select(&follower->channel,
			      (struct shipped_query){ .names = names,
						      .name_count = count,
						      .states = SHIPPED_PRESENT },
			      rows);
}

/* A file comes twice if both its sidecar and its index have changed, and then needs its new row. */
static size_t batch_length(struct waiting_file *const *files, size_t count)
{
	count = MIN(count, NAMES_PER_QUERY);
	for (size_t i = 1; i < count; i++)
		if (files[i]->key == files[i - 1]->key)
			return i;
	return count;
}

/* The reporter finds out whether ClickHouse answers. */
static bool await_database(struct follower *follower)
{
	struct ship_state *state = follower->channel.state;
	enum server_health health;

	while (!(health = health_of(follower, SERVER_CLICKHOUSE)) && !state->is_stopping) {
		channel_note_progress(&follower->channel);
		wakeup_wait(&state->wakeups[follower->channel.kind], NS_PER_S);
	}
	return health == HEALTH_UP;
}

/* One pass over the queue. */
struct ship_round {
	bool can_list;
	uint64_t deadline_ns;
	unsigned failures;
	size_t next;
};

/* A failure may be one file's alone, so the round goes on while the servers answer. */
static bool deliver_next(struct follower *follower, struct ship_round *round,
			 const struct shipped_files *rows)
{
	struct ship_channel *channel = &follower->channel;
	uint64_t failures = channel->failures;

	follower->deliveries[follower->delivery_count++] = deliver_file(
		channel, &follower->finder, follower->backlog.queue[round->next++], rows);
	channel_note_progress(channel);
	if (clock_steady_ns() - follower->flushed_ns > LIST_DELAY_NS)
		flush(follower);
	if (channel->failures != failures &&
	    (++round->failures == ROUND_FAILURES_MAX ||
	     (uses_store(follower) && health_of(follower, SERVER_STORE) == HEALTH_DOWN) ||
	     await_database(follower) != round->can_list))
		return false;
	return !channel->state->is_stopping && clock_steady_ns() < round->deadline_ns;
}

/* Returns false if it ended early. */
static bool ship_queue(struct follower *follower, bool can_list)
{
	const struct ship_backlog *backlog = &follower->backlog;
	struct ship_round round = { .can_list = can_list,
				    .deadline_ns = clock_steady_ns() +
						   MAX(ROUND_NS, follower->scan_ns * SCAN_SHARE) };
	struct shipped_files rows = { 0 };
	bool goes_on = true;

	while (goes_on && round.next < backlog->count) {
		struct waiting_file *const *batch = backlog->queue + round.next;
		size_t count = batch_length(batch, backlog->count - round.next);

		if (can_list && look_up(follower, batch, count, &rows))
			break;
		follower->flushed_ns = clock_steady_ns();
		while (goes_on && count--)
			goes_on = deliver_next(follower, &round, can_list ? &rows : NULL);
		flush(follower);
	}
	shipped_files_free(&rows);
	return round.next == backlog->count;
}

/*
 * What a killed shipper left would cost money for ever. A key may lack the right, so it may fail.
 */
static void abort_old_uploads(struct follower *follower)
{
	const struct ship_config *config = &follower->channel.state->config;
	char folder[LAYOUT_URL_MAX];
	struct error ignored;

	if (follower->has_aborted_uploads || health_of(follower, SERVER_STORE) != HEALTH_UP)
		return;
	follower->has_aborted_uploads = true;
	s3_abort_uploads(layout_folder_url(folder, config->store, config->recorder), &ignored);
}

static int adopt_unlisted(struct follower *follower)
{
	struct ship_channel *channel = &follower->channel;
	struct adoption adoption = { .starts.last_ns = TIME_NEVER };

	if (atomic_exchange(&channel->state->lacks_captures, false))
		follower->unlisted_ns = 0;
	if ((adoption.starts.first_ns = follower->unlisted_ns) == TIME_NEVER)
		return 0;
	if (adopt_captures(channel, &adoption))
		return -1;
	ship_server_answered(channel->state, SERVER_STORE);
	follower->unlisted_ns = TIME_NEVER;
	return 0;
}

/* Returns whether it has more to prune. */
static bool prune_if_due(struct follower *follower)
{
	const struct ship_state *state = follower->channel.state;
	uint64_t period_ns = MIN(MAX(state->config.keep_ns / 8, NS_PER_S), PRUNE_PERIOD_MAX_NS);
	int result;

	if (!state->config.keep_ns || !state->prunable_ns || state->is_stopping ||
	    clock_steady_ns() < follower->prune_due_ns)
		return false;
	result = prune_files(&follower->channel, state->prunable_ns);
	/* If it may not delete, that must not keep it from shipping. */
	if (result <= 0 && !(result && state->config.once))
		follower->prune_due_ns = clock_steady_ns() + period_ns;
	return result > 0;
}

static int scan(struct follower *follower, bool can_list, bool can_ship)
{
	struct ship_state *state = follower->channel.state;
	uint64_t start_ns = clock_steady_ns();
	unsigned wishes = (can_list ? SCAN_STORED : 0) | (state->config.once ? SCAN_YOUNG_TOO : 0);
	struct error err;

	if (follower->table_losses != state->table_losses) {
		follower->table_losses = state->table_losses;
		ship_backlog_clear(&follower->backlog);
		losses_forget_listed(&follower->finder);
	}
	if (!follower->channel.counts.backlog.failed_files)
		follower->file_retry.wait_ns = 0;
	if (can_ship && (state->config.once || backoff_is_due(&follower->file_retry))) {
		wishes |= SCAN_FAILED;
		backoff_begin(&follower->file_retry, FILE_RETRY_MAX_NS);
	}
	if (start_ns >= follower->unseen_due_ns)
		wishes |= SCAN_UNSEEN;
	if (ship_backlog_scan(&follower->backlog, wishes, &err)) {
		ship_warn(&state->config, &err, "it is tried again");
		follower->channel.failures++;
		return -1;
	}
	follower->scan_ns = clock_steady_ns() - start_ns;
	if (wishes & SCAN_UNSEEN)
		follower->unseen_due_ns =
			start_ns + MAX(NS_PER_S, follower->scan_ns * UNSEEN_SCAN_SHARE);
	publish(follower);
	return 0;
}

/* Returns whether there is more to do at once. */
static bool do_round(struct follower *follower)
{
	struct ship_channel *channel = &follower->channel;
	bool is_first = !channel->counts.has_scanned, can_list, can_ship, has_more = false;
	uint64_t failures = channel->failures, moved_files = follower->moved_files;

	/* The first report tells of the backlog, so the first scan cannot wait for it. */
	if (is_first && scan(follower, true, true))
		return false;
	can_list = await_database(follower);
	can_ship = uses_store(follower) ? backoff_is_due(&follower->store_retry) : can_list;
	if ((!is_first && scan(follower, can_list, can_ship)) || !can_ship)
		return false;
	if (!ship_queue(follower, can_list) || follower->backlog.has_more)
		has_more = channel->failures == failures && follower->moved_files != moved_files;
	else if (can_list && channel->failures == failures &&
		 !losses_check_rest(&follower->finder, channel, &follower->backlog) &&
		 uses_store(follower))
		adopt_unlisted(follower);
	if (can_list && channel->failures == failures)
		has_more |= prune_if_due(follower);
	if (uses_store(follower) && channel->failures != failures)
		backoff_begin(&follower->store_retry, STORE_RETRY_MAX_NS);
	else if (uses_store(follower))
		follower->store_retry = (struct backoff){ 0 };
	if (uses_store(follower))
		abort_old_uploads(follower);
	publish(follower);
	return has_more;
}

static void run_once(struct follower *follower)
{
	struct ship_channel *channel = &follower->channel;

	for (unsigned failed = 0; failed < ONCE_FAILURES_MAX && !channel->state->is_stopping;) {
		uint64_t failures = channel->failures, moved_files = follower->moved_files;
		bool has_more = do_round(follower);

		if (channel->failures == failures && !has_more)
			return;
		/* The clients have tried again already. */
		if (uses_store(follower) && health_of(follower, SERVER_STORE) == HEALTH_DOWN)
			break;
		failed = has_more || follower->moved_files != moved_files ? 0 : failed + 1;
		follower->store_retry = (struct backoff){ 0 };
	}
	/*
	 * The last report stands until the next run, so it must tell where the backlog begins now.
	 */
	if (!channel->state->is_stopping)
		scan(follower, false, false);
	channel->counts.has_given_up = true;
	publish(follower);
}

void follower_run(void *argument)
{
	struct follower *follower = argument;
	struct ship_state *state = follower->channel.state;
	enum ship_kind kind = follower->channel.kind;

	if (state->config.once)
		run_once(follower);
	while (!state->config.once && !state->is_stopping) {
		channel_note_progress(&follower->channel);
		if (!do_round(follower))
			wakeup_wait(&state->wakeups[kind],
				    MAX(POLL_NS, follower->scan_ns * SCAN_SHARE));
	}
	state->has_ended[kind] = true;
	ship_state_wake(state);
}

struct follower *follower_new(struct ship_state *state, enum ship_kind kind, struct error *err)
{
	const struct ship_config *config = &state->config;
	struct follower *follower = calloc(1, sizeof(*follower));

	if (!follower) {
		error_set(err, ENOMEM, NULL, "cannot start shipping");
		return NULL;
	}
	follower->channel = (struct ship_channel){ .state = state, .kind = kind };
	follower->backlog = (struct ship_backlog){ .roots = config->directories,
						   .root_count = config->directory_count,
						   .of_flows = kind == SHIP_FLOWS,
						   .queue_max = BACKLOG_QUEUE_DEFAULT,
						   .notifier = config->notifier };
	follower->unlisted_ns = TIME_NEVER;
	if ((follower->channel.db = clickhouse_open(config->clickhouse, CLICKHOUSE_SHIPPER, err)))
		return follower;
	free(follower);
	return NULL;
}

void follower_free(struct follower *follower)
{
	if (!follower)
		return;
	ship_backlog_clear(&follower->backlog);
	shipped_files_free(&follower->channel.rows);
	clickhouse_close(follower->channel.db);
	free(follower);
}
