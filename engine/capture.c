#include "engine/capture.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "capture/files.h"
#include "engine/filter_router.h"
#include "engine/privilege.h"

/* How long an interrupted capture waits for a reader that takes nothing. */
#define PATIENCE_NS (2 * NS_PER_S)

enum phase { PREPARED, RUNNING, DRAINING, FINISHING, ENDED };

struct capture {
	struct capture_config config;
	struct sources sources;
	struct filter_router router;
	struct crew crew;
	struct output *output;
	struct hooks *hooks;
	struct identity identity;
	struct output_account account;

	enum phase phase;
	uint64_t stop_at_ns;
	unsigned interruptions;
	uint64_t progress_bytes, progress_ns;
	bool failed;
	struct error failure;
};

static bool is_replay(const struct capture *capture)
{
	return capture->config.sources.file_count;
}

static bool changes_identity(const struct capture *capture)
{
	return !is_replay(capture) || capture->config.user;
}

static int check_capability(const struct capture *capture, struct error *err)
{
	if (is_replay(capture) || privilege_can_capture())
		return 0;
	return fail(err, 0,
		    "run it with sudo, or grant that once: sudo setcap cap_net_raw=ep $(command -v "
		    "rcap)",
		    "%s: You don't have permission to capture on that device: it needs CAP_NET_RAW",
		    capture->sources.links.links[0].name);
}

static int choose_identity(struct capture *capture, struct error *err)
{
	const struct output_config *output = &capture->config.output;
	struct destination destination = {
		.path = output->path,
		/* A hook such as gzip makes files beside its own. */
		.series = rotation_is_on(&output->rotation) ||
			  (output->hook && !capture->config.user),
		.ring_files = output->rotation.bytes ? output->rotation.files : 0,
	};

	if (!changes_identity(capture))
		return 0;
	if (destination.path && !strcmp(destination.path, "-"))
		destination.path = NULL;
	return identity_choose(&capture->identity, capture->config.user, destination,
			       capture->config.notifier, err);
}

static int make_crew(struct capture *capture, struct error *err)
{
	const struct capture_config *config = &capture->config;
	int numa_node =
		is_replay(capture) ? -1 : capture->sources.lives[0].config.interface.numa_node;
	struct crew *crew = &capture->crew;

	crew->pace = config->pace;
	crew->replay = is_replay(capture);
	if (placement_choose(&crew->placement, config->workers, &config->cpus, numa_node, err))
		return -1;
	return crew_init(crew, sources_pool_bytes(&capture->sources, crew->placement.workers.count),
			 numa_node, err);
}

static int make_output(struct capture *capture, struct error *err)
{
	const struct capture_config *config = &capture->config;
	const struct link_table *links = &capture->sources.links;
	struct output_config output = config->output;
	bool nano = config->precision == PRECISION_NANO;

	if (config->precision == PRECISION_DEFAULT)
		nano = !is_replay(capture) || file_source_is_nano(capture->sources.files);
	output.format.encoding = encoding_for(config->pcapng, nano);
	output.format.links = links;
	output.format.filter = config->filter;
	output.format.snaplen = config->pcapng && is_replay(capture) ? SNAPLEN_MAX : 0;
	for (unsigned i = 0; i < links->count; i++)
		output.format.snaplen = MAX(output.format.snaplen, links->links[i].snaplen);
	if (is_replay(capture)) {
		capture->router.packets_left = output.packets_max;
		output.packets_max = 0;
	}
	capture->output = output_new(&output, &capture->crew, config->notifier, err);
	if (!capture->output)
		return -1;
	return filter_router_connect(&capture->router, capture->output, capture->crew.count, err);
}

struct capture *capture_prepare(const struct capture_config *config, struct error *err)
{
	struct capture *capture = calloc(1, sizeof(*capture));

	if (!capture) {
		fail(err, errno, NULL, "cannot allocate a capture");
		return NULL;
	}
	capture->config = *config;
	capture->crew.event_fd = -1;
	capture->router.text = config->filter;
	capture->router.literal_vlan = config->literal_vlan;
	capture->router.links = &capture->sources.links;
	capture->router.notifier = config->notifier;
	if (sources_init(&capture->sources, &config->sources, config->notifier, err) ||
	    filter_router_init(&capture->router, err) || check_capability(capture, err) ||
	    choose_identity(capture, err) || make_crew(capture, err) || make_output(capture, err)) {
		capture_free(capture);
		return NULL;
	}
	return capture;
}

void capture_free(struct capture *capture)
{
	if (!capture)
		return;
	while (capture->phase != PREPARED && capture->phase != ENDED) {
		capture_interrupt(capture);
		if (capture_service(capture))
			capture_wait(capture, -1);
	}
	output_free(capture->output);
	crew_destroy(&capture->crew);
	sources_destroy(&capture->sources);
	hooks_free(capture->hooks);
	filter_router_destroy(&capture->router);
	free(capture);
}

const struct link *capture_link(const struct capture *capture, unsigned source)
{
	struct source *files = capture->sources.files;

	return &capture->sources.links.links[files ? file_source_link(files, source) : source];
}

const struct identity *capture_identity(const struct capture *capture)
{
	return changes_identity(capture) ? &capture->identity : NULL;
}

/* Verbs may refuse a descriptor that was opened under other credentials, so the drop comes first.
 */
static int drop_privileges(struct capture *capture, struct error *err)
{
	unsigned keep = is_replay(capture) ? KEEP_NOTHING : KEEP_NET_RAW;

	if (!changes_identity(capture))
		return 0;
	if (sources_may_use_adapter(&capture->sources)) {
		privilege_raise_locked_memory();
		keep |= KEEP_IPC_LOCK;
	}
	if (output_open_early(capture->output, &capture->identity, capture->config.user, err))
		return -1;
	return privilege_drop(&capture->identity, keep, err);
}

static int start_threads(struct capture *capture, struct error *err)
{
	struct crew *crew = &capture->crew;

	/* A replay waits for buffers, so its writer comes first. Live traffic is already flowing,
	 * and emptying a large old file takes time, so there the workers do. */
	if (is_replay(capture))
		return output_start(capture->output, capture->hooks, err) ||
		       crew_start(crew, &capture->router.router, err);
	return privilege_keep(sources_use_adapter(&capture->sources) ? KEEP_NET_RAW : KEEP_NOTHING,
			      err) ||
	       crew_start(crew, &capture->router.router, err) ||
	       output_start(capture->output, capture->hooks, err);
}

int capture_start(struct capture *capture, struct error *err)
{
	const struct capture_config *config = &capture->config;
	const cpu_set_t *hook_cpus = is_replay(capture) ? NULL : &capture->crew.placement.others;

	if (drop_privileges(capture, err))
		return -1;
	if (config->output.hook &&
	    !(capture->hooks = hooks_start(hook_cpus, config->notifier, err)))
		return -1;
	if (sources_open(&capture->sources, &capture->crew, filter_router_planner(&capture->router),
			 err))
		return -1;
	capture->phase = RUNNING;
	if (start_threads(capture, err))
		return -1;
	capture->stop_at_ns =
		config->duration_ns ? clock_steady_ns() + config->duration_ns : TIME_NEVER;
	return 0;
}

void capture_wait(struct capture *capture, int fd)
{
	struct pollfd waits[] = {
		{ capture->crew.event_fd, POLLIN, 0 },
		{ capture->hooks ? hooks_fd(capture->hooks) : -1, POLLIN, 0 },
		{ fd, POLLIN, 0 },
	};
	uint64_t now_ns = clock_steady_ns(), until_ns = now_ns + SERVICE_PERIOD_MS * NS_PER_MS;
	struct timespec timeout;
	eventfd_t events;

	if (capture->phase == RUNNING)
		until_ns = MIN(until_ns, MAX(capture->stop_at_ns, now_ns));
	timeout = timespec_from_ns(until_ns - now_ns);
	if (ppoll(waits, ARRAY_SIZE(waits), &timeout, NULL) > 0 && waits[0].revents)
		eventfd_read(capture->crew.event_fd, &events);
}

static void stop(struct capture *capture)
{
	if (capture->phase != RUNNING)
		return;
	capture->phase = DRAINING;
	sources_stop(&capture->sources);
	crew_wake(&capture->crew);
}

static void stop_for(struct capture *capture, const struct error *failure)
{
	if (!capture->failed)
		capture->failure = *failure;
	capture->failed = true;
	stop(capture);
}

void capture_interrupt(struct capture *capture)
{
	if (!capture->interruptions++)
		capture->progress_ns = clock_steady_ns();
	stop(capture);
}

static void look_for_reasons_to_stop(struct capture *capture, uint64_t now_ns)
{
	struct error err;
	enum sink_state state = output_state(capture->output, &err);

	if (state == SINK_FAILED)
		stop_for(capture, &err);
	if (capture->phase == RUNNING && sources_service(&capture->sources, &err))
		stop_for(capture, &err);
	if (crew_failure(&capture->crew))
		stop_for(capture, crew_failure(&capture->crew));
	if (state != SINK_OPEN || now_ns >= capture->stop_at_ns || crew_has_ended(&capture->crew))
		stop(capture);
}

static void give_up_if_stalled(struct capture *capture, uint64_t now_ns)
{
	uint64_t bytes = output_counts(capture->output).bytes;

	if (bytes != capture->progress_bytes) {
		capture->progress_bytes = bytes;
		capture->progress_ns = now_ns;
	}
	if (capture->interruptions > 1 ||
	    (capture->interruptions && now_ns - capture->progress_ns > PATIENCE_NS))
		output_abandon(capture->output);
}

bool capture_service(struct capture *capture)
{
	/* Read first, so that whatever these threads reported before they ended is seen below. */
	bool drained = crew_has_ended(&capture->crew), written = output_has_ended(capture->output);
	bool hooks_done = !capture->hooks || hooks_service(capture->hooks);
	uint64_t now_ns = clock_steady_ns();

	look_for_reasons_to_stop(capture, now_ns);
	if (capture->phase <= DRAINING)
		sources_read_losses(&capture->sources, drained);
	give_up_if_stalled(capture, now_ns);
	if (capture->phase == DRAINING && drained) {
		capture->phase = FINISHING;
		output_finish(capture->output);
	}
	if (capture->phase == FINISHING && written && (hooks_done || capture->interruptions > 1))
		capture->phase = ENDED;
	return capture->phase != ENDED;
}

const struct error *capture_failure(const struct capture *capture)
{
	return capture->failed ? &capture->failure : NULL;
}

void capture_accounts(struct capture *capture, struct accounts *accounts)
{
	struct writer_counts counts = output_counts(capture->output);

	*accounts = (struct accounts){ .outputs = &capture->account, .output_count = 1 };
	sources_account(&capture->sources, accounts);
	for (unsigned i = 0; i < capture->crew.count; i++) {
		accounts->matched += counter_read(&capture->crew.workers[i].matched);
		accounts->unmatched += counter_read(&capture->crew.workers[i].unmatched);
	}
	/* What came after a limit was reached is no part of the capture. */
	counts.matched -= counts.surplus;
	accounts->matched -= MIN(counts.surplus, accounts->matched);
	capture->account = (struct output_account){ capture->config.output.name, counts };
	accounts->hook_failures = capture->hooks ? hooks_failures(capture->hooks) : 0;
}
