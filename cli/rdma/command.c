/* rcap rdma: a capture whose output is the RDMA analysis, and then its report. */
#include <errno.h>
#include <stdlib.h>

#include "base/vector/prefetch.h"
#include "capture/file/files.h"
#include "capture/mlx5/mlx5.h"
#include "cli/args/arg_hints.h"
#include "cli/args/conflicts.h"
#include "cli/args/interfaces.h"
#include "cli/commands.h"
#include "cli/main_loop.h"
#include "cli/rdma/counters.h"
#include "cli/rdma/losses.h"
#include "cli/rdma/points.h"
#include "cli/rdma/report.h"
#include "cli/rdma/watch.h"
#include "cli/term/console.h"
#include "engine/process/report_file.h"
#include "steer/filter/filter.h"
#include "steer/filter/lexer.h"

static const char usage[] =
	"Usage: rcap rdma (-r FILE|DIR | -i IF)... [--watch] [--json] [--html FILE] [FILTER]\n"
	"Lists RoCE and iWARP connections, worst first. A live report comes at the end:\n"
	"after Ctrl-C, --duration TIME or -c PACKETS. --watch redraws it every second.\n"
	"Every flag is in: man rcap\n"
	"Filters take: roce, roce qp N, roce opcode NAME|N, pfc\n";

/* A sink that analyses packets. Until the session has ended, it is used under the watch's lock. */
struct analysis {
	struct sink sink;
	struct rdma *rdma;
	const struct link_table *links;
	enum encoding encoding;
	uint64_t complete_ns; /* no packet before this is still to come */
	struct rdma_points points;
	struct rdma_watch watch;
	/* For the control thread. */
	struct main_loop loop;
	struct rdma_readings readings;
	struct mirror_gaps mirror_gaps;
};

static enum sink_state analysis_write(struct sink *sink, struct span *span, struct error *err)
{
	struct analysis *analysis = CONTAINER_OF(sink, struct analysis, sink);
	int result = 0;

	counter_add(&sink->written, span->packets);
	counter_add(&sink->bytes, span->bytes);
	rdma_watch_lock(&analysis->watch);
	while (span->packets && !result) {
		struct packet packet = span_take_packet(span, analysis->encoding);
		uint32_t linktype = analysis->links->links[packet.link].linktype;

		/* Another core wrote the records, and only each one says where the next is. */
		prefetch_ahead_of_three(packet.data);
		__builtin_prefetch(span->data);
		__builtin_prefetch(span->data + CACHE_LINE);
		if (analysis->points.points)
			result = rdma_points_add(&analysis->points, &packet, err);
		else
			rdma_add(analysis->rdma, linktype, &packet);
	}
	rdma_watch_unlock(&analysis->watch);
	return result ? SINK_FAILED : SINK_OPEN;
}

static enum sink_state analysis_tick(struct sink *sink, uint64_t complete_ns, struct error *err)
{
	struct analysis *analysis = CONTAINER_OF(sink, struct analysis, sink);

	(void)err;
	rdma_watch_lock(&analysis->watch);
	if (complete_ns <= clock_utc_ns())
		analysis->complete_ns = complete_ns;
	rdma_watch_unlock(&analysis->watch);
	return SINK_OPEN;
}

static struct sink *analysis_open(void *context, const struct file_format *format,
				  struct error *err)
{
	static const struct sink_ops ops = { .write = analysis_write, .tick = analysis_tick };
	struct analysis *analysis = context;

	(void)err;
	analysis->sink.ops = &ops;
	analysis->links = format->links;
	rdma_set_links(analysis->rdma, format->links);
	analysis->encoding = format->encoding;
	return &analysis->sink;
}

/*
 * Whether to copy only each packet's headers. That is enough for RoCE, which is what a ConnectX
 * carries; iWARP has headers anywhere in a TCP segment, and needs whole packets.
 */
static bool headers_suffice(const struct options *options)
{
	struct interface interface;
	struct error ignored;

	if (options->files.count || options->gave_snaplen || options->namespaces.count ||
	    options->capture.interface.backend == BACKEND_KERNEL)
		return false;
	for (unsigned i = 0; i < options->interfaces.count; i++)
		if (interface_find(&interface, options->interfaces.items[i], &ignored) ||
		    !mlx5_source_possible(&interface))
			return false;
	return true;
}

/* The keyword, and not a host's name. */
static bool filter_says_inner(const char *filter)
{
	for (struct token token = token_at(filter); token.length; token = token_next(token))
		if (TOKEN_SPELLS(token, "inner") && token_is(token_next(token), "("))
			return true;
	return false;
}

/*
 * The filter is for the packet inside a mirror's tunnel, unless it looks in there by itself. The
 * analysis opens what is left, but only `decap` puts fragments together.
 */
static void open_tunnels(struct options *options, struct mirror_gaps *gaps)
{
	struct daemon_config *capture = &options->capture;

	if (!capture->decap.kinds && !filter_says_inner(capture->filter))
		capture->decap = tunnel_set_all;
	/* What an index lets a search skip would pass for gaps. */
	if (!options->files.count || filter_text_is_empty(capture->filter))
		capture->mirror_gaps = gaps;
}

static void configure_output(struct options *options, struct analysis *analysis)
{
	struct output_config *output = &options->capture.output;

	options->capture.pcapng = true; /* its records keep the interface */
	options->capture.session.precision = PRECISION_NANO;
	/* Whatever the filter, only the sniff tap sees the adapter's own RDMA traffic. */
	options->capture.interface.unfiltered = true;
	options->capture.session.sources.choice.keeps_recordings_apart = true;
	output->kind = &output_to_caller;
	output->open_sink = analysis_open;
	output->context = analysis;
	if (headers_suffice(options)) {
		output->cuts = true;
		output->format.snaplen = RDMA_HEADER_BYTES;
	}
}

/* Closes the file. */
static int write_page(const struct rdma_report *report, int fd, struct error *err)
{
	const char *path = report->options->capture.files.html;
	FILE *stream = report_file_begin(fd, path, err);

	if (!stream)
		return -1;
	if (rdma_write_html(stream, report, err)) {
		fclose(stream);
		return -1;
	}
	return report_file_end(stream, path, err);
}

/* With --watch it also runs in a child, while the capture goes on. */
static int report_on(void *context, FILE *out, struct error *err)
{
	struct analysis *analysis = context;
	struct main_loop *loop = &analysis->loop;
	const struct options *options = loop->options;
	struct rdma_report report = { .rdma = analysis->rdma,
				      .options = options,
				      .points = &analysis->points,
				      .readings = &analysis->readings };
	bool is_live = !session_is_replay(loop->session);
	struct stats stats;
	struct rdma_diagnosis *diagnosis;
	int html_fd = loop->html_fd, result = 0;

	session_stats(loop->session, &stats);
	if (rdma_state_losses(analysis->rdma, &report, loop->session, &analysis->mirror_gaps, err))
		return -1;
	rdma_finish(analysis->rdma, is_live ? analysis->complete_ns : 0, report.loss_is_likely);
	if (!(report.diagnosis = diagnosis = rdma_diagnose(analysis->rdma, err)))
		return -1;
	rdma_readings_diagnose(&analysis->readings, diagnosis);
	rdma_points_diagnose(&analysis->points, diagnosis);
	rdma_diagnosis_rank(diagnosis, analysis->rdma);
	if (is_dash(options->capture.files.html))
		result = rdma_write_html(out, &report, err);
	else if (options->json)
		rdma_write_json(out, &report);
	else
		rdma_write_table(out, &report);
	loop->html_fd = -1;
	if (stats.ended && html_fd >= 0)
		result = write_page(&report, html_fd, err);
	rdma_diagnosis_free(diagnosis);
	return result;
}

static int before_capture(struct main_loop *loop, struct error *err)
{
	struct analysis *analysis = CONTAINER_OF(loop, struct analysis, loop);

	if (rdma_points_start(&analysis->points, loop->session, err))
		return -1;
	if (loop->options->watch && analysis->points.points)
		return fail(err, 0, "leave out --watch",
			    "captures from several points are compared only once all are read");
	if (loop->options->watch && mlx5_allow_fork(err))
		return -1;
	if (session_is_replay(loop->session) &&
	    file_source_keep_drops(loop->session->sources.files, err))
		return -1;
	if (rdma_readings_start(&analysis->readings, loop->session, err))
		return -1;
	rdma_set_link_speed(analysis->rdma,
			    loop->options->link_bits_per_s
				    ?: rdma_readings_bits_per_s(&analysis->readings));
	return 0;
}

static int start_watching(struct main_loop *loop, struct error *err)
{
	struct analysis *analysis = CONTAINER_OF(loop, struct analysis, loop);

	(void)err;
	if (loop->options->watch)
		rdma_watch_start(&analysis->watch, report_on, analysis, loop->options->json);
	return 0;
}

static void service(struct main_loop *loop)
{
	struct analysis *analysis = CONTAINER_OF(loop, struct analysis, loop);

	if (rdma_watch_is_due(&analysis->watch, loop->session)) {
		rdma_readings_take(&analysis->readings);
		rdma_watch_redraw(&analysis->watch, loop->session);
	}
	rdma_readings_service(&analysis->readings);
}

static int report_at_end(struct analysis *analysis, struct error *err)
{
	if (rdma_points_finish(&analysis->points, analysis->rdma, err))
		return -1;
	rdma_readings_take(&analysis->readings);
	if (analysis->loop.options->watch ? rdma_watch_write_last(&analysis->watch, err)
					  : report_on(analysis, stdout, err))
		return -1;
	if ((fflush(stdout) || ferror(stdout)) && errno != EPIPE)
		return fail(err, errno, NULL, "cannot write standard output");
	return 0;
}

static int check_request(struct options *options, struct error *err)
{
	if (check_filter_words(options->capture.filter, err))
		return -1;
	if (!options->files.count && !options->interfaces.count)
		return fail(err, 0, "give -r FILE or -i IF", "rcap rdma needs packets to look at");
	if (is_dash(options->capture.files.stats))
		return fail(err, 0, "give --stats the name of a file",
			    "the report already takes standard output");
	if (options->json && is_dash(options->capture.files.html))
		return fail(err, 0, "give --html the name of a file",
			    "--json already takes standard output");
	if (options->watch && is_dash(options->capture.files.html))
		return fail(err, 0, "give --html the name of a file",
			    "--watch already takes standard output");
	if (!options->files.count && interfaces_resolve_options(options, err))
		return -1;
	return check_options(options, err);
}

static int analyse(struct options *given)
{
	struct analysis analysis = { .watch = RDMA_WATCH_INITIALIZER };
	struct options options; /* a copy, since it will point to the analysis on this stack */
	struct main_loop *loop = &analysis.loop;
	struct error err;
	int status;

	if (check_request(given, &err) ||
	    !(analysis.rdma = rdma_new(RDMA_CONNECTIONS_MAX, clock_utc_ns(), &err)))
		return console_error(&err);
	options = *given;
	open_tunnels(&options, &analysis.mirror_gaps);
	configure_output(&options, &analysis);
	*loop = (struct main_loop){ .options = &options,
				    .shares_terminal = options.watch,
				    .before_start = before_capture,
				    .after_start = start_watching,
				    .service = service };
	status = main_loop_run(loop);
	rdma_watch_stop(&analysis.watch);
	/* A capture that failed midway still gets its report; one that never started does not. */
	if (loop->session && loop->session->phase == PHASE_ENDED && !analysis.points.has_failed &&
	    report_at_end(&analysis, &err))
		status = console_error(&err);
	rdma_points_destroy(&analysis.points);
	rdma_readings_destroy(&analysis.readings);
	main_loop_destroy(loop);
	mirror_gaps_destroy(&analysis.mirror_gaps);
	rdma_free(analysis.rdma);
	return status;
}

static int run(struct command_line *line)
{
	return options_run(FOR_RDMA, line->argc, line->argv, usage, analyse);
}

const struct command command_rdma = { .run = run };
