/*
 * A session has three kinds of thread. Workers (worker.c) receive packets and copy them into lanes.
 * Writers (engine/output/) take them from there to files. The control thread, which runs this file,
 * starts and stops the others and never touches a packet. It sleeps in session_wait() until one of
 * them signals the shared eventfd, or for SERVICE_PERIOD_MS, and then polls them all.
 *
 * Start-up goes from privileged to unprivileged: change user, enter any other network namespaces,
 * fork the hook launcher while no other thread is at work and no device is open, open the sources,
 * give up the capabilities that are no longer needed, and start the threads.
 *
 * The end follows the packets, so that none that was received is lost. Whatever asks for it (a
 * signal, a limit, the end of the input or a failure) only calls stop(), which stops the sources.
 * session_service() then moves through the phases: it tells the writers to finish once the workers
 * have emptied their queues, and ends once the writers and the hooks are done.
 */
#include "engine/session.h"

#include <poll.h>
#include <sys/eventfd.h>

#include "capture/file/files.h"
#include "engine/process/privilege.h"
#include "writer/flow/metering.h"

int session_init(struct session *session, const struct session_config *config, struct error *err)
{
	session->config = *config;
	session->workers.event_fd = -1;
	return sources_init(&session->sources, &config->sources, config->notifier, err);
}

void session_destroy(struct session *session)
{
	while (session->phase != PHASE_PREPARING && session->phase != PHASE_ENDED) {
		session_interrupt(session);
		if (session_service(session))
			session_wait(session, NULL, 0);
	}
	output_set_destroy(&session->outputs);
	workers_destroy(&session->workers);
	sources_destroy(&session->sources);
	hooks_free(session->hooks);
}

const struct identity *session_identity(const struct session *session)
{
	return !session_is_replay(session) || session->config.user ? &session->identity : NULL;
}

const struct link *session_link(const struct session *session, unsigned source)
{
	struct source *files = session->sources.files;

	return &session->sources.links.links[files ? file_source_link(files, source) : source];
}

int session_prepare(struct session *session, const struct session_needs *needs, struct error *err)
{
	const struct session_config *config = &session->config;
	struct workers *workers = &session->workers;
	unsigned count;

	if (!session_is_replay(session) && !privilege_can_capture())
		return fail(err, 0,
			    "run it with sudo, or grant that once: "
			    "sudo setcap cap_net_raw=ep $(command -v rcap)",
			    "%s: You don't have permission to capture on that device: it needs "
			    "CAP_NET_RAW",
			    session->sources.links.links[0].name);
	if (session_identity(session) && identity_choose(&session->identity, config->user,
							 needs->destination, config->notifier, err))
		return -1;
	session->needs_hooks = needs->hooks;
	workers->flush_policy = config->flush_policy;
	workers->replay = session_is_replay(session);
	if (sources_place(&session->sources, &workers->placement, err))
		return -1;
	count = workers->placement.workers.count;
	return workers_init(workers,
			    MAX(MAX(needs->pool_bytes, needs->pool_bytes_per_worker * count),
				sources_pool_bytes(&session->sources, count)),
			    sources_numa_node(&session->sources), err);
}

void session_complete_format(const struct session *session, struct output_config *config,
			     bool pcapng)
{
	const struct link_table *links = &session->sources.links;
	struct file_format *format = &config->format;
	bool nano = session->config.precision == PRECISION_NANO;

	/* By default a live capture has nanoseconds, and a replay follows its inputs. */
	if (session->config.precision == PRECISION_DEFAULT)
		nano = !session_is_replay(session) ||
		       (pcapng && file_source_may_turn_nano(session->sources.files)) ||
		       file_source_choose_nano(session->sources.files);
	format->encoding = encoding_for(pcapng, nano);
	format->links = links;
	if (format->flows) {
		format->encoding = SUMMARY_ENCODING;
		format->snaplen = sizeof(struct packet_summary);
	}
	if (config->cuts || format->flows)
		return;
	format->snaplen = session_is_replay(session) ? SNAPLEN_MAX : 0;
	for (unsigned i = 0; i < links->count; i++)
		format->snaplen = MAX(format->snaplen, links->links[i].snaplen);
}

struct output *session_add_output(struct session *session, const struct output_config *config,
				  struct error *err)
{
	struct output_config wanted = *config;
	struct output *output;

	if (session_is_replay(session) && config->kind->writes_captures) {
		struct extract_request request = output_config_extract(config);

		request.limited |= session->config.duration_ns > 0;
		wanted.format.extract = file_source_extract(session->sources.files, &request, err);
		if (!wanted.format.extract)
			return NULL;
	}
	output = output_new(&wanted, &session->workers, session->config.notifier, err);
	return output && !output_set_add(&session->outputs, output, err) ? output : NULL;
}

/* Verbs may refuse a descriptor opened under other credentials, so the drop comes first. */
static int drop_privileges(struct session *session, struct error *err)
{
	unsigned keep = session_is_replay(session) ? KEEP_NOTHING : KEEP_NET_RAW;

	if (!session_identity(session))
		return 0;
	if (sources_may_use_adapter(&session->sources)) {
		privilege_raise_locked_memory();
		keep |= KEEP_IPC_LOCK;
	}
	if (sources_preopen(&session->sources, &session->identity, err) ||
	    output_set_preopen(&session->outputs, &session->identity, session->config.user, err))
		return -1;
	if (privilege_drop(&session->identity, keep | KEEP_SYS_ADMIN, err) ||
	    sources_settle(&session->sources, keep & KEEP_NET_RAW, err))
		return -1;
	return privilege_keep(keep, err);
}

static int start_outputs(struct session *session, struct error *err)
{
	return output_set_reserve(&session->outputs, session->hooks, err) ||
	       output_set_start(&session->outputs, err);
}

static int start_threads(struct session *session, struct router *router, struct error *err)
{
	/* Attaching an interface again, or changing flow rules, needs CAP_NET_RAW later. */
	bool opens_more =
		session->config.sources.persistent || sources_use_adapter(&session->sources);
	unsigned keep = opens_more ? KEEP_NET_RAW : KEEP_NOTHING;

	/*
	 * A replay waits for buffers, so its writers start first. Live traffic is already flowing,
	 * and emptying a large old file takes time, so there the workers start first.
	 */
	if (session_is_replay(session))
		return start_outputs(session, err) || workers_start(&session->workers, router, err);
	return sources_settle(&session->sources, keep, err) || privilege_keep(keep, err) ||
	       workers_start(&session->workers, router, err) || start_outputs(session, err);
}

int session_start(struct session *session, struct router *router, struct planner planner,
		  struct error *err)
{
	const struct session_config *config = &session->config;
	const cpu_set_t *hook_cpus =
		session_is_replay(session) ? NULL : &session->workers.placement.others;
	uint64_t started_ns;

	if (drop_privileges(session, err) ||
	    (session->needs_hooks &&
	     !(session->hooks = hooks_start(hook_cpus, config->notifier, err))) ||
	    output_set_prepare(&session->outputs, err) ||
	    sources_open(&session->sources, &session->workers, planner, err))
		return -1;
	session->phase = PHASE_RUNNING;
	/* Read first, since a worker may run for long before this thread does again. */
	started_ns = clock_steady_ns();
	session->started_utc_ns = clock_utc_ns();
	if (start_threads(session, router, err))
		return -1;
	session->started_ns = started_ns;
	session->stop_at_ns =
		config->duration_ns ? clock_steady_ns() + config->duration_ns : TIME_NEVER;
	return 0;
}

void session_wait(struct session *session, const int *fds, unsigned count)
{
	struct pollfd waits[2 + SESSION_WAIT_FDS_MAX] = {
		{ session->workers.event_fd, POLLIN, 0 },
		{ session->hooks ? hooks_fd(session->hooks) : -1, POLLIN, 0 },
	};
	uint64_t now_ns = clock_steady_ns(), until_ns = now_ns + SERVICE_PERIOD_MS * NS_PER_MS;
	struct timespec timeout;
	eventfd_t events;

	for (unsigned i = 0; i < count; i++)
		waits[2 + i] = (struct pollfd){ fds[i], POLLIN, 0 };
	if (session->phase == PHASE_RUNNING)
		until_ns = MIN(until_ns, MAX(session->stop_at_ns, now_ns));
	timeout = timespec_from_ns(until_ns - now_ns);
	if (ppoll(waits, 2 + count, &timeout, NULL) > 0 && waits[0].revents)
		eventfd_read(session->workers.event_fd, &events);
}

static void stop(struct session *session)
{
	if (session->phase != PHASE_RUNNING)
		return;
	session->phase = PHASE_DRAINING;
	sources_stop(&session->sources);
	workers_dismiss(&session->workers);
}

static void stop_for(struct session *session, const struct error *failure)
{
	if (!session->failed)
		session->failure = *failure;
	session->failed = true;
	stop(session);
}

void session_interrupt(struct session *session)
{
	session->interruptions++;
	stop(session);
}

static void service_outputs(struct session *session)
{
	enum drain_policy drain_policy =
		(enum drain_policy)MIN(session->interruptions, GIVE_UP_NOW);
	struct error err;
	enum sink_state state;

	/*
	 * The FIFOs of `rcap run` are side outputs: a stalled reader may not keep it from ending.
	 */
	if (session->config.sources.persistent && session->phase != PHASE_RUNNING)
		drain_policy = MAX(drain_policy, GIVE_UP_IF_STALLED);
	state = output_set_service(&session->outputs, drain_policy, &err);
	if (state == SINK_FAILED)
		stop_for(session, &err);
	else if (state != SINK_OPEN)
		stop(session);
	/* Starts the outputs that a reload has added. */
	if (session->started_ns && output_set_start(&session->outputs, &err))
		stop_for(session, &err);
}

bool session_service(struct session *session)
{
	/* Read first, so that whatever these threads reported before they ended is seen below. */
	bool drained = workers_have_ended(&session->workers);
	bool written = output_set_has_ended(&session->outputs, session->started_ns);
	bool hooks_done = !session->hooks || hooks_service(session->hooks);
	struct error err;

	service_outputs(session);
	if (session->phase <= PHASE_DRAINING) {
		enum sources_state state = sources_service(&session->sources, &err);

		if (state == SOURCES_FAILED)
			stop_for(session, &err);
		if (state == SOURCES_ENDED || clock_steady_ns() >= session->stop_at_ns)
			stop(session);
		sources_read_losses(&session->sources, drained);
	}
	if (session->phase == PHASE_DRAINING && drained) {
		session->phase = PHASE_FINISHING;
		output_set_finish(&session->outputs);
	}
	if (session->phase == PHASE_FINISHING && written &&
	    (hooks_done || session->interruptions > 1)) {
		session->phase = PHASE_ENDED;
		output_set_conclude(&session->outputs);
	}
	return session->phase != PHASE_ENDED;
}

void session_stats(struct session *session, struct stats *stats)
{
	const struct workers *workers = &session->workers;

	*stats = (struct stats){
		.hook_failures = session->hooks ? hooks_failures(session->hooks) : 0,
		.hooks_missed = session->hooks ? hooks_missed(session->hooks) : 0,
		.hooks_pending = session->hooks ? hooks_pending(session->hooks) : 0,
		.pool_bytes = pool_bytes(workers->pool),
		.pool_used_bytes = pool_bytes(workers->pool) - pool_available_bytes(workers->pool),
		.queues = session->queue_stats,
		.queue_count = workers->count,
		.started_ns = session->started_utc_ns,
		.ended = session->phase == PHASE_ENDED,
		.elapsed_ns = clock_steady_ns() - session->started_ns,
	};
	sources_stats(&session->sources, stats);
	output_set_stats(&session->outputs, stats);
	for (unsigned i = 0; i < workers->count; i++) {
		struct queue_stats *queue = &session->queue_stats[i];

		*queue = (struct queue_stats){
			.cpu = workers->replay ? -1 : workers->placement.workers.cpus[i],
			.matched = counter_read(&workers->all[i].matched),
			.unmatched = counter_read(&workers->all[i].unmatched),
			.lost_buffer = counter_read(&workers->all[i].worker_lanes.lost),
		};
		stats->matched += queue->matched;
		stats->unmatched += queue->unmatched;
	}
	sources_stats_queues(&session->sources, session->queue_stats);
	/* Workers run on for a little past -c or --max-size. What they add is no part of it. */
	stats->matched -= MIN(stats_output_total(stats).surplus, stats->matched);
}
