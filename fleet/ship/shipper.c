#include "fleet/ship/shipper.h"

#include "base/clock.h"
#include "fleet/http/http.h"
#include "fleet/s3/s3.h"
#include "fleet/ship/layout.h"

/* Well beyond the time that a request and its retries may take. */
#define HANG_NS (600 * NS_PER_S)
/* How long a stop waits for the last report. */
#define FAREWELL_NS (2 * NS_PER_S)

static int start_thread(struct shipper *shipper, unsigned number, void (*body)(void *argument),
			void *argument, struct error *err)
{
	/* Root may need its capabilities to read the recording. */
	struct thread_config config = { .role = "ship",
					.number = number,
					.keep_capabilities = true,
					.body = body,
					.argument = argument };

	shipper->state.alive_ns[number] = clock_steady_ns();
	return thread_start(&shipper->threads[number], &config, err);
}

int shipper_start(struct shipper *shipper, const struct ship_config *config, struct error *err)
{
	struct ship_state *state = &shipper->state;

	*shipper =
		(struct shipper){ .state = { .config = *config, .lock = PTHREAD_MUTEX_INITIALIZER },
				  .reporter.state = state };
	if (layout_check(config->store, config->recorder, err) ||
	    !(shipper->reporter.db =
		      clickhouse_open(config->clickhouse, CLICKHOUSE_SHIPPER, err)) ||
	    (config->store && (s3_url_check(config->store, err) || s3_start(err))))
		return -1;
	for (enum ship_kind kind = 0; kind < SHIP_KINDS; kind++)
		if (!(shipper->followers[kind] = follower_new(state, kind, err)) ||
		    start_thread(shipper, kind, follower_run, shipper->followers[kind], err))
			return -1;
	return start_thread(shipper, THREAD_REPORTER, reporter_run, &shipper->reporter, err);
}

bool shipper_wait(struct shipper *shipper, uint64_t wait_ns)
{
	struct ship_state *state = &shipper->state;

	wakeup_wait(&state->wakeups[THREAD_OWNER], wait_ns);
	return !state->is_stopping && !state->has_ended[THREAD_REPORTER];
}

void shipper_stop(struct shipper *shipper)
{
	shipper->state.is_stopping = true;
	ship_state_wake(&shipper->state);
}

bool shipper_is_alive(const struct shipper *shipper)
{
	for (unsigned i = 0; i < THREAD_OWNER; i++)
		if (!shipper->state.has_ended[i] &&
		    shipper->state.alive_ns[i] + HANG_NS < clock_steady_ns())
			return false;
	return true;
}

int shipper_finish(struct shipper *shipper, struct error *err)
{
	struct ship_state *state = &shipper->state;
	uint64_t deadline_ns = clock_steady_ns() + FAREWELL_NS;

	shipper_stop(shipper);
	while (shipper->threads[THREAD_REPORTER].started && !state->has_ended[THREAD_REPORTER] &&
	       clock_steady_ns() < deadline_ns)
		wakeup_wait(&state->wakeups[THREAD_OWNER], FAREWELL_NS / 10);
	http_cancel();
	for (unsigned i = 0; i < THREAD_OWNER; i++)
		thread_join(&shipper->threads[i]);
	for (enum ship_kind kind = 0; kind < SHIP_KINDS; kind++)
		follower_free(shipper->followers[kind]);
	if (shipper->reporter.db)
		clickhouse_close(shipper->reporter.db);
	if (!shipper->reporter.was_refused)
		return 0;
	*err = shipper->reporter.refusal;
	return -1;
}
