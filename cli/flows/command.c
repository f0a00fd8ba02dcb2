/* rcap flows: answers from flow files, from packets or from both, and says which. */
#include <stdlib.h>

#include "base/units.h"
#include "cli/args/arg_hints.h"
#include "cli/args/conflicts.h"
#include "cli/args/interfaces.h"
#include "cli/commands.h"
#include "cli/flows/packets.h"
#include "cli/flows/report.h"
#include "cli/term/console.h"
#include "engine/flows/search.h"

static const char usage[] =
	"Usage: rcap flows (-r FILE|DIR | -i IF)... [--from T] [--to T] [--flow ID] [--top N]\n"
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
	if (flows_check_form(options, err))
		return -1;
	if (!options->files.count && interfaces_resolve(&options->interfaces, err))
		return -1;
	return check_options(options, err);
}

static int pass_over_flow_files(struct flow_search *search, const char *need, struct error *err)
{
	const struct catalog *catalog = &search->catalog;
	struct time_span packets = catalog_packet_span(catalog);

	for (size_t i = 0; i < catalog->flow_count; i++)
		if (!catalog->files[i].is_listed || time_span_is_empty(packets))
			return fail(err, 0, NULL, "%s holds no packets, and %s",
				    catalog->files[i].path, need);
	console_say("answering from packets: %s", need);
	flows_warn_of_reach((struct recorder_search){ .search = search }, packets);
	return 1;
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
	if ((need = flows_need_packets(&options->capture, &search->catalog)))
		return pass_over_flow_files(search, need, err);
	if ((result = flow_search_read_files(search, err)) < 0)
		return -1;
	if (result && !search->files_read)
		console_say("answering from packets");
	else
		console_say("answering from %zu flow file%s%s", search->files_read,
			    plural(search->files_read),
			    result ? ", and from packets where those may not tell all" : "");
	flows_warn_of_losses(&(struct recorder_search){ .search = search }, 1);
	return result;
}

/* A pipe has no size, and ends as a live capture does. */
static bool has_stored_captures(const struct catalog *catalog)
{
	for (size_t i = catalog->flow_count; i < catalog->count; i++)
		if (catalog->files[i].bytes)
			return true;
	return false;
}

static int read_packets(struct flow_search *search, const struct options *options, bool *has_run)
{
	struct packet_reading reading;
	int status;

	flows_warn_of_cutoff((struct recorder_search){ .search = search });
	flows_prepare_reading(&reading, search, options);
	/* The capture warns only of the filter that it is given. */
	if (reading.options.capture.filter == reading.filter &&
	    filter_warning(search->filter.filter))
		console_warn("%s", filter_warning(search->filter.filter));
	status = flows_read_packets(&reading);
	*has_run = reading.has_run;
	if (!reading.was_interrupted || !has_stored_captures(&search->catalog))
		return status;
	console_say("interrupted, so this counts only the packets that were read");
	return EXIT_FAILURE;
}

static int answer(struct flow_search *search, const struct options *options)
{
	const struct daemon_config *config = &options->capture;
	int status = EXIT_SUCCESS, reads_packets = 1;
	bool has_run = true;
	struct error err;

	if (record_filter_open(&search->filter, flows_judge_records(config) ? config->filter : "",
			       &config->flows, &err) ||
	    (options->files.count && (reads_packets = read_flow_files(search, options, &err)) < 0))
		return console_error(&err);
	if (reads_packets)
		status = read_packets(search, options, &has_run);
	/* What could be read is reported, even if the rest could not. */
	if (flow_search_settle(search, &err) ||
	    ((has_run || search->files_read) &&
	     flows_report(&(struct recorder_search){ .search = search }, 1, options, false, &err)))
		status = console_error(&err);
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
