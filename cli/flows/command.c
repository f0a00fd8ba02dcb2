/* rcap flows: answers from flow files, from packets or from both, and says which. */
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>

#include "base/timestamp.h"
#include "base/units.h"
#include "cli/args/arg_hints.h"
#include "cli/args/conflicts.h"
#include "cli/args/interfaces.h"
#include "cli/commands.h"
#include "cli/flows/print.h"
#include "cli/main_loop.h"
#include "cli/term/console.h"
#include "engine/flows/search.h"

static const char usage[] =
	"Usage: rcap flows (-r FILE|DIR... | -i IF) [--from T] [--to T] [--flow ID] [--top N]\n"
	"                  [--by flow|host|pair|port] [--json | --csv] [FILTER]\n"
	"Lists who talked to whom, from flow files or from packets. A live list comes at the\n"
	"end: after Ctrl-C, --duration TIME or -c PACKETS. Every flag is in: man rcap\n";

static int check_request(struct options *options, struct error *err)
{
	if (check_filter_words(options->capture.filter, err))
		return -1;
	if (!options->files.count && !options->interfaces.count)
		return fail(err, 0, "give -r FILE or -i IF", "rcap flows needs traffic to look at");
	if (is_dash(options->capture.files.stats))
		return fail(err, 0, "give --stats the name of a file",
			    "the flows already take standard output");
	if (options->json && options->csv)
		return fail(err, 0, "leave out one of them",
			    "--json and --csv would both take standard output");
	if (!options->files.count && interfaces_resolve(&options->interfaces, err))
		return -1;
	return check_options(options, err);
}

static bool judges_records(const struct daemon_config *config)
{
	return !config->literal_vlan && filter_suits_records(config->filter);
}

static bool were_stripped(const struct catalog *catalog)
{
	bool any = false;

	for (size_t i = 0; i < catalog->flow_count; i++) {
		const struct stored_file *file = &catalog->files[i];

		if (!file->has_sidecar || file->sidecar.recovered)
			continue;
		if (!file->sidecar.scope.decap)
			return false;
		any = true;
	}
	return any;
}

/* Why flow files cannot answer, or NULL. */
static const char *need_for_packets(const struct daemon_config *config,
				    const struct catalog *catalog)
{
	if (!judges_records(config))
		return "the filter needs more than a flow record holds";
	if (config->decap.kinds && !were_stripped(catalog))
		return "--decap needs what is inside the tunnels";
	if (config->dedup_ns)
		return "--dedup compares packets";
	if (config->output.packets_max)
		return "-c counts packets";
	return config->files.stats ? "--stats counts packets" : NULL;
}

/* Flow files are usually kept for longer than the packets. */
static int pass_over_flow_files(struct flow_search *search, const char *need, struct error *err)
{
	const struct catalog *catalog = &search->catalog;
	struct time_span packets = catalog_packet_span(catalog);
	bool reach_back = false, reach_on = false;
	char text[TIMESTAMP_TEXT_MAX];

	for (size_t i = 0; i < catalog->flow_count; i++) {
		const struct stored_file *file = &catalog->files[i];
		struct time_span span = time_span_within(file->span, time_span_of(search->window));

		if (!file->is_listed || time_span_is_empty(packets))
			return fail(err, 0, NULL, "%s holds no packets, and %s", file->path, need);
		if (!file->has_sidecar || time_span_is_empty(span))
			continue;
		reach_back |= span.first_ns / NS_PER_S < packets.first_ns / NS_PER_S;
		reach_on |= span.last_ns / NS_PER_S > packets.last_ns / NS_PER_S;
	}
	console_say("answering from packets: %s", need);
	if (reach_back)
		console_warn("the flows before %s are left out, as there are no packets of them",
			     timestamp_format(packets.first_ns, text));
	if (reach_on)
		console_warn("the flows after %s are left out, as there are no packets of them",
			     timestamp_format(packets.last_ns, text));
	return 1;
}

static void warn_of_losses(const struct catalog *catalog)
{
	size_t count = 0;
	const char *path = NULL;

	for (size_t i = 0; i < catalog->flow_count; i++) {
		const struct stored_file *file = &catalog->files[i];

		if (file->is_wanted &&
		    (file->sidecar.holes ||
		     (file->sidecar.lost && file->sidecar.lost != LOSS_UNKNOWN))) {
			path = path ?: file->path;
			count++;
		}
	}
	if (count)
		console_warn("packets were lost while %zu flow file%s being written, first %s",
			     count, count == 1 ? " was" : "s were", path);
}

/* Returns 1 if there are packets to read, 0 if not, or -1. */
static int read_flow_files(struct flow_search *search, const struct options *options,
			   struct error *err)
{
	const char *need;
	int result;

	if (catalog_fill(&search->catalog, (const char *const *)options->files.items,
			 options->files.count, err))
		return -1;
	if (!search->catalog.flow_count) {
		console_say("answering from packets");
		return 1;
	}
	if ((need = need_for_packets(&options->capture, &search->catalog)))
		return pass_over_flow_files(search, need, err);
	if ((result = flow_search_read_files(search, err)) < 0)
		return -1;
	if (result && !search->files_read)
		console_say("answering from packets");
	else
		console_say("answering from %zu flow file%s%s", search->files_read,
			    plural(search->files_read),
			    result ? ", and from packets where those may not tell all" : "");
	warn_of_losses(&search->catalog);
	return result;
}

/* Returns the exit status. `*has_run` is false if the capture never began. */
static int read_packets(struct flow_search *search, struct options options, bool *has_run)
{
	struct main_loop loop = { .options = &options, .is_part_of_search = true };
	struct daemon_config *config = &options.capture;
	char filter[PACKET_FILTER_BYTES];
	sigset_t signals;
	int status;

	/* A live filter steers, and -c counts what it passes, so both keep the one that was typed.
	 */
	if (search->filter.filter && options.files.count && !config->output.packets_max) {
		record_filter_for_packets(&search->filter, filter);
		config->filter = filter;
		if (filter_warning(search->filter.filter))
			console_warn("%s", filter_warning(search->filter.filter));
	}
	config->flows.count = 0; /* it would pick tunnels for the flows inside them */
	config->interface.unfiltered = filter_text_is_empty(config->filter);
	config->session.sources.window = flow_search_packet_window(search);
	if (search->catalog.flow_count)
		config->session.sources.choice =
			(struct file_choice){ .leaves_out = flow_search_leaves_out,
					      .context = search };
	config->output.kind = &output_to_caller;
	config->output.open_sink = flow_search_open_sink;
	config->output.context = search;
	config->output.format.flows = true;
	pthread_sigmask(SIG_BLOCK, NULL, &signals);
	status = main_loop_run(&loop);
	*has_run = loop.session && loop.session->phase == PHASE_ENDED;
	main_loop_destroy(&loop);
	pthread_sigmask(SIG_SETMASK, &signals, NULL);
	return status;
}

static void report(struct flow_search *search, const struct options *options)
{
	struct flow_totals *totals = &search->totals;

	flow_totals_sort(totals, options->top || totals->by ? LARGEST_FIRST : EARLIEST_FIRST);
	flows_print(stdout, totals, MIN(totals->count, options->top ?: totals->count),
		    options->json  ? FORM_JSON
		    : options->csv ? FORM_CSV
				   : FORM_TABLE);
	console_flush_output();
	if (search->crossing)
		console_warn("%" PRIu64 " record%s counted whole, with up to a minute's packets "
			     "from outside the window; times at whole minutes cut none",
			     search->crossing, search->crossing == 1 ? " is" : "s are");
	if (search->may_count_twice)
		console_warn("some records are totals of several minutes, and were not compared "
			     "with the other files, which may hold the same packets");
	if (!totals->count && options->capture.flows.count && !options->capture.decap.kinds)
		console_say("no flow has that ID; one inside a tunnel needs --decap all");
}

static int answer(struct flow_search *search, const struct options *options)
{
	const struct daemon_config *config = &options->capture;
	int status = EXIT_SUCCESS, reads_packets = 1;
	bool has_run = true;
	struct error err;

	if (record_filter_open(&search->filter, judges_records(config) ? config->filter : "",
			       &config->flows, &err) ||
	    (options->files.count && (reads_packets = read_flow_files(search, options, &err)) < 0))
		return console_error(&err);
	if (reads_packets)
		status = read_packets(search, *options, &has_run);
	/* What could be read is reported, even if the rest could not. */
	if (flow_search_settle(search, &err))
		status = console_error(&err);
	else if (has_run || search->files_read)
		report(search, options);
	return unread_conclude(&search->unread, &err) ? console_error(&err) : status;
}

static int list_flows(struct options *options)
{
	struct flow_search search = { .window = options->capture.session.sources.window,
				      .totals.by = options->by,
				      .unread.notifier = &console_notifier };
	struct error err;
	int status;

	tzset();
	status = check_request(options, &err) ? console_error(&err) : answer(&search, options);
	flow_search_destroy(&search);
	return status;
}

static int run(struct command_line *line)
{
	return options_run(FOR_FLOWS, line->argc, line->argv, usage, list_flows);
}

const struct command command_flows = { .run = run };
