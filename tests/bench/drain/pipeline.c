#include "tests/bench/drain/pipeline.h"

#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "capture/mlx5/receiver.h"
#include "engine/rules_router.h"
#include "engine/rules_setup.h"

enum { OUTPUTS_MAX = 4 };

/* Of one output. */
struct tally {
	const struct stream *stream;
	const struct pipeline_plan *plan;
	unsigned output;
	_Atomic uint64_t packets, sum, cpu_ns;
};

/* Stands where the disk would, and compares every byte. */
struct checker {
	struct sink sink;
	struct tally *tally;
	uint64_t next;
};

struct pipeline {
	struct mlx5_receiver receivers[QUEUES_MAX];
	struct card_clock clock;
	struct {
		_Alignas(CACHE_LINE) __be32 cq, rq;
	} records[QUEUES_MAX];
	struct source source;
	struct attachment attachment;
	struct link_table links;
	struct rules_router *router;
	struct workers workers;
	struct tally tallies[OUTPUTS_MAX];
};

static enum sink_state check_span(struct sink *sink, struct span *span, struct error *error)
{
	struct checker *checker = CONTAINER_OF(sink, struct checker, sink);
	uint64_t start_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID), sum = 0, n;
	const struct stream *stream = checker->tally->stream;
	const struct pipeline_plan *plan = checker->tally->plan;
	uint8_t frame[STREAM_FRAME_MAX];

	(void)error;
	checker->tally->packets += span->packets;
	sink->file_offset += span->bytes;
	for (; span->packets; span->packets--, span->data += record_size(PCAP_NANO, span->data)) {
		struct packet packet = record_packet(PCAP_NANO, span->data);

		if (!stream_read_stamp(stream, packet.data, packet.caplen, &n) ||
		    n < checker->next || packet.time_ns != EPOCH_NS + n * TICKS_PER_FRAME ||
		    packet.caplen != stream_build_frame(stream, n, frame) ||
		    packet.wirelen != packet.caplen ||
		    memcmp(packet.data, frame, packet.caplen) != 0)
			errx(1, "the record after frame %" PRIu64 " is wrong", checker->next);
		if (plan->output_of_flow &&
		    plan->output_of_flow(n % stream->flows) != checker->tally->output)
			errx(1, "frame %" PRIu64 " is in the wrong output", n);
		checker->next = n + 1;
		sum += n;
	}
	checker->tally->sum += sum;
	checker->tally->cpu_ns += clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
	return SINK_OPEN;
}

static enum sink_state check_finish(struct sink *sink, struct error *error)
{
	(void)sink, (void)error;
	return SINK_OPEN;
}

static enum sink_state check_tick(struct sink *sink, uint64_t complete_ns, struct error *error)
{
	(void)complete_ns;
	return check_finish(sink, error);
}

static void check_free(struct sink *sink)
{
	free(sink);
}

static struct sink *checker_open(void *tally, const struct file_format *format, struct error *error)
{
	static const struct sink_ops ops = {
		.write = check_span, .tick = check_tick, .finish = check_finish, .free = check_free
	};
	struct checker *checker = calloc(1, sizeof(*checker));

	(void)format, (void)error;
	if (!checker)
		err(1, "calloc");
	checker->sink.ops = &ops;
	checker->tally = tally;
	return &checker->sink;
}

static void must(bool failed, const struct error *error)
{
	if (failed)
		errx(1, "%s", error->what);
}

/* The queues are already stopped, so each ends where its ring does. */
static void attach_rings(struct pipeline *pipeline, const struct rings *rings,
			 const struct pipeline_plan *plan)
{
	struct tick_scale scale = { .time_ns = EPOCH_NS,
				    .slope = INT64_C(1) << TICK_FRACTION_BITS };

	card_clock_set(&pipeline->clock, &scale, 0);
	for (unsigned i = 0; i < rings->count; i++) {
		struct mlx5_receiver *receiver = &pipeline->receivers[i];

		receiver->drain.shape = rings->shape;
		receiver->drain.buffer = rings->each[i].buffer;
		receiver->drain.cqes = rings->each[i].cqes;
		receiver->drain.cq_record = &pipeline->records[i].cq;
		receiver->drain.rq_record = &pipeline->records[i].rq;
		receiver->clock = &pipeline->clock;
		receiver->stopped = true;
		mlx5_receiver_start(receiver);
		pipeline->source.queues[i][0] =
			plan->wrap ? plan->wrap(&receiver->queue,
						pipeline->router->compiled.classifiers[0])
				   : &receiver->queue;
		workers_assign(&pipeline->workers, i, &pipeline->source, i, &pipeline->attachment);
	}
}

static struct rules *rules_of(const struct pipeline_plan *plan, struct diagnostics *diagnostics)
{
	struct rules *rules;
	char path[32];
	int fd;

	if (!plan->rules)
		return rules_from_filter(FILTER, "main", diagnostics);
	fd = memfd_create("rules", MFD_CLOEXEC);
	if (fd < 0 || dprintf(fd, "%s", plan->rules) < 0)
		err(1, "cannot write the rules");
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	rules = rules_from_file(path, output_syntaxes, diagnostics);
	close(fd);
	return rules;
}

static struct output *open_output(struct pipeline *pipeline, struct tally *tally)
{
	struct output_config config = {
		.name = pipeline->router->rules->outputs[tally->output].name,
		.kind = &output_to_caller,
		.open_sink = checker_open,
		.context = tally,
		.format = { .encoding = PCAP_NANO,
			    .snaplen = SNAPLEN_MAX,
			    .links = &pipeline->links },
		.cutoff_bytes = pipeline->router->rules->outputs[tally->output].cutoff_bytes,
		.per_queue = tally->plan->per_queue,
	};
	struct error error;
	struct output *output = output_new(&config, &pipeline->workers, NULL, &error);

	must(!output, &error);
	return output;
}

static void assemble(struct pipeline *pipeline, const struct rings *rings,
		     const struct pipeline_plan *plan, struct pool **pool)
{
	struct link link = { .linktype = LINK_ETHERNET, .snaplen = SNAPLEN_MAX };
	struct link_rules_config links = { .links = &pipeline->links };
	struct diagnostics diagnostics = { 0 };
	struct rules *rules = rules_of(plan, &diagnostics);
	struct team_request request = { .workers = rings->count };
	struct workers *workers = &pipeline->workers;
	struct pool *own_pool;
	struct error error;
	struct team team;

	if (!rules || diagnostics.errors || rules->output_count > OUTPUTS_MAX)
		errx(1, "the rules are wrong");
	links.stages = rules_stage_config(rules, &(struct daemon_config){ 0 });
	must(link_table_add(&pipeline->links, &link, &error) ||
		     !(pipeline->router = rules_router_new(rules, &links, &diagnostics, &error)) ||
		     placement_init(&workers->placement, &error) ||
		     placement_add(&workers->placement, &request, -1, &team, &error) ||
		     workers_init(workers, POOL_BUFFER_MAX, -1, &error),
	     &error);
	/* The caller's pool has been touched, and so is lent for the run. */
	own_pool = workers->pool;
	workers->pool = *pool;
	*pool = own_pool;
	for (unsigned i = 0; i < rules->output_count; i++) {
		pipeline->tallies[i] = (struct tally){ &rings->stream, plan, i, 0, 0, 0 };
		pipeline->router->outputs[i] = open_output(pipeline, &pipeline->tallies[i]);
	}
	must(rules_router_connect(pipeline->router, workers->count, &error) ||
		     rules_router_open_stages(pipeline->router, NULL, -1, &error),
	     &error);
	attach_rings(pipeline, rings, plan);
}

pthread_t start_pinned(int cpu, void *(*run)(void *), void *argument)
{
	pthread_attr_t attributes;
	pthread_t thread;
	cpu_set_t core;

	CPU_ZERO(&core);
	CPU_SET(cpu, &core);
	pthread_attr_init(&attributes);
	pthread_attr_setaffinity_np(&attributes, sizeof(core), &core);
	if (pthread_create(&thread, &attributes, run, argument))
		errx(1, "cannot start a thread");
	pthread_attr_destroy(&attributes);
	return thread;
}

/* Not workers_start(), which would take a turn on a worker's core to see it begin. */
static void *run_worker(void *worker)
{
	worker_run(worker);
	return NULL;
}

static void run_workers(struct pipeline *pipeline)
{
	struct workers *workers = &pipeline->workers;
	pthread_t threads[QUEUES_MAX];

	for (unsigned i = 0; i < workers->count; i++) {
		struct worker *worker = &workers->all[i];

		worker->orders.router = &pipeline->router->router;
		worker->has_orders = worker->dismissed = true;
		threads[i] = start_pinned(workers->placement.workers.cpus[i], run_worker, worker);
	}
	for (unsigned i = 0; i < workers->count; i++)
		pthread_join(threads[i], NULL);
}

/* Only now do the writers start, so that they take no time from the workers. */
static void check_output(struct output *output)
{
	struct error error;

	output_finish(output);
	must(output_reserve(output, NULL, &error) || output_start(output, &error), &error);
	output_free(output);
}

struct pipeline_times pipeline_run(const struct rings *rings, struct pool *pool,
				   const struct pipeline_plan *plan)
{
	struct pipeline *pipeline = aligned_alloc(CACHE_LINE, sizeof(*pipeline));
	uint64_t count = rings->stream.count, start_ns, start_cpu_ns, packets = 0, sum = 0;
	struct pipeline_times times;

	if (!pipeline)
		err(1, "aligned_alloc");
	memset(pipeline, 0, sizeof(*pipeline));
	assemble(pipeline, rings, plan, &pool);
	if (plan->visit)
		plan->visit(pipeline->router->outputs[0], rings, false);

	start_cpu_ns = clock_read_ns(CLOCK_PROCESS_CPUTIME_ID);
	start_ns = clock_steady_ns();
	run_workers(pipeline);
	times.drain_ns = clock_steady_ns() - start_ns;
	if (plan->visit)
		plan->visit(pipeline->router->outputs[0], rings, true);
	for (size_t i = 0; i < pipeline->router->rules->output_count; i++) {
		check_output(pipeline->router->outputs[i]);
		packets += pipeline->tallies[i].packets;
		sum += pipeline->tallies[i].sum;
		start_cpu_ns += pipeline->tallies[i].cpu_ns;
	}
	times.cpu_ns = clock_read_ns(CLOCK_PROCESS_CPUTIME_ID) - start_cpu_ns;

	if (packets != count || sum != count * (count - 1) / 2)
		errx(1, "the outputs have %" PRIu64 " of %" PRIu64 " frames", packets, count);
	for (unsigned i = 0; i < rings->count; i++)
		if (be32toh(pipeline->records[i].cq) != (rings->each[i].cqe_count & 0xffffff))
			errx(1, "the doorbell of ring %u is wrong", i);
	pipeline->workers.pool = pool;
	workers_destroy(&pipeline->workers);
	rules_router_free(pipeline->router);
	free(pipeline);
	return times;
}
