/* rcap fleet flows: what rcap flows would answer on each recorder, in one list. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/units.h"
#include "cli/args/arg_hints.h"
#include "cli/args/conflicts.h"
#include "cli/flows/packets.h"
#include "cli/flows/report.h"
#include "cli/term/console.h"
#include "fleet/cli/commands.h"
#include "fleet/cli/flow_packets.h"
#include "fleet/flows/gaps.h"
#include "fleet/http/http.h"
#include "fleet/s3/input.h"

#define USE_FETCH \
	"get the packets with rcap fleet fetch -w FILE, and list their flows with rcap flows -r " \
	"FILE"

static const char usage[] =
	"Usage: rcap fleet flows --clickhouse URL [--from T] [--to T] [--flow ID] [--top N]\n"
	"                        [--by flow|host|pair|port] [--json | --csv] [FILTER]\n"
	"Lists who talked to whom, and which recorder saw it. The filter may test addresses,\n"
	"ports, protocols and VLANs. Every flag is in: man rcap-fleet\n";

static int check_request(struct options *options, struct error *err)
{
	const struct daemon_config *config = &options->capture;

	if (!options->clickhouse)
		return fail(err, 0, "give --clickhouse URL", "rcap fleet flows needs a database");
	if (check_filter_words(config->filter, err) || flows_check_form(options, err))
		return -1;
	if (config->output.packets_max || config->files.stats || config->session.duration_ns)
		return fail(err, 0, USE_FETCH,
			    "-c, --duration and --stats are about one stream of packets");
	/* A capture needs a path, though it is told which files to read. */
	return string_list_add(&options->files, "fleet", err) ?: check_options(options, err);
}

/* A mistyped filter gets libpcap's message, and not the refusal. */
static int open_filter(struct record_filter *filter, const struct daemon_config *config,
		       struct error *err)
{
	bool suits = flows_judge_records(config);

	if (record_filter_open(filter, config->filter, &config->flows, err) &&
	    (suits ||
	     (err->kind == ERROR_FILTER_SYNTAX && !filter_text_tests_tunnels(config->filter))))
		return -1;
	if (!suits)
		return fail(err, 0, USE_FETCH, "%s needs more than a flow record holds",
			    config->literal_vlan ? "a literal filter" : "the filter");
	if (filter->filter && filter_warning(filter->filter))
		console_warn("%s", filter_warning(filter->filter));
	return 0;
}

/* The captures that reach furthest may lie outside the window, and so outside the catalog. */
static int pass_over_flow_files(struct flow_packets *packets, struct searched_recorder *recorder,
				struct error *err)
{
	struct recorder_list list = { 0 };

	if (clickhouse_recorders(packets->fleet->db, recorder->name, true, &list, err))
		return -1;
	if (list.count && list.all->captures.files) {
		flows_warn_of_reach((struct recorder_search){ recorder->name, &recorder->search },
				    (struct time_span){ list.all->captures.first_ns,
							list.all->captures.last_ns });
	} else {
		console_say("this lacks recorder %s: it has shipped no packets, and %s",
			    recorder->name, recorder->need_for_packets);
		packets->lacks_some = true;
	}
	free(list.all);
	return 0;
}

static int finish_recorder(struct fleet_search *fleet, struct flow_packets *packets,
			   struct searched_recorder *recorder, struct error *err)
{
	if ((recorder->need_for_packets && pass_over_flow_files(packets, recorder, err)) ||
	    (recorder->wants_captures && flow_packets_read(packets, recorder, err)))
		return -1;
	if (packets->was_interrupted)
		return fail(err, 0, NULL, "interrupted");
	return fleet_search_settle(fleet, recorder, err);
}

static int search(struct fleet_search *fleet, struct flow_packets *packets, struct error *err)
{
	if (fleet_search_list(fleet, err))
		return -1;
	for (struct searched_recorder *it = fleet->recorders; it < fleet->recorders + fleet->count;
	     it++)
		if (it->search.catalog.flow_count)
			it->need_for_packets =
				flows_need_packets(&packets->options->capture, &it->search.catalog);
	for (size_t i = 0, end = 0; i < fleet->count; i++)
		if ((i == end && fleet_search_read_round(fleet, i, &end, err)) ||
		    finish_recorder(fleet, packets, &fleet->recorders[i], err))
			return -1;
	return 0;
}

static void say_sources(const struct fleet_search *fleet, const struct flow_packets *packets)
{
	size_t files = 0, recorders = 0;
	char more[64] = "";

	for (size_t i = 0; i < fleet->count; i++) {
		files += fleet->recorders[i].search.files_read;
		recorders += !!fleet->recorders[i].search.files_read;
	}
	if (packets->recorders_read)
		snprintf(more, sizeof(more), ", and from packets of %zu", packets->recorders_read);
	if (fleet->count)
		console_say("answering from %zu flow file%s of %zu recorder%s%s", files,
			    plural(files), recorders, plural(recorders), more);
	else
		console_say("nothing is shipped%s; see rcap fleet status",
			    window_is_set(fleet->window) ? " of that time" : "");
}

static int report(struct fleet_search *fleet, const struct options *options, struct error *err)
{
	struct recorder_search *searches = calloc(fleet->count + 1, sizeof(*searches));
	int result;

	if (!searches)
		return fail(err, ENOMEM, NULL, "cannot hold the flows");
	for (size_t i = 0; i < fleet->count; i++)
		searches[i] = (struct recorder_search){ fleet->recorders[i].name,
							&fleet->recorders[i].search };
	flows_warn_of_losses(searches, fleet->count);
	result = flows_report(searches, fleet->count, options, true, err);
	free(searches);
	return result;
}

static unsigned tell_damage(const struct fleet_search *fleet,
			    const struct searched_recorder *recorder)
{
	const struct catalog *catalog = &recorder->search.catalog;
	unsigned count = 0;

	for (const struct stored_file *it = catalog->files;
	     it < catalog->files + catalog->flow_count; it++) {
		if (!it->is_wanted || fleet_search_file(fleet, it)->state != SHIPPED_DAMAGED)
			continue;
		console_say("this may lack flows of recorder %s: %s was damaged", recorder->name,
			    it->path);
		count++;
	}
	return count;
}

/* After the rows, where it is seen. Returns whether the answer lacks anything. */
static bool tell_gaps(const struct fleet_search *fleet)
{
	struct gap_search search = { .recorders = &fleet->statuses,
				     .files = &fleet->files,
				     .window = fleet->window,
				     .now_ns = clock_utc_ns(),
				     .notifier = &console_notifier };
	unsigned count;

	for (size_t i = 0; i < fleet->count; i++)
		search.meters_packets |= !!fleet->recorders[i].need_for_packets;
	count = gaps_tell(&search);
	for (size_t i = 0; i < fleet->count; i++)
		count += tell_damage(fleet, &fleet->recorders[i]);
	for (unsigned i = 0; clickhouse_lacking_shard(fleet->db, i); i++, count++)
		console_say("%s", clickhouse_lacking_shard(fleet->db, i));
	return count;
}

static int answer(struct fleet_search *fleet, struct options *options)
{
	struct flow_packets packets = { .fleet = fleet, .options = options };
	struct error err;

	if (check_request(options, &err) || open_filter(&fleet->filter, &options->capture, &err) ||
	    !(fleet->db = clickhouse_open(options->clickhouse, CLICKHOUSE_READER, &err)) ||
	    search(fleet, &packets, &err))
		return console_error(&err);
	say_sources(fleet, &packets);
	if (report(fleet, options, &err))
		return console_error(&err);
	return tell_gaps(fleet) || packets.lacks_some ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int list_flows(struct options *options)
{
	struct fleet_search fleet = { .window = options->capture.session.sources.window,
				      .by = options->by,
				      .top = options->top };
	int status;

	tzset();
	s3_input_start();
	status = answer(&fleet, options);
	http_cancel(); /* what is still being fetched ahead is of no use */
	s3_input_stop();
	clickhouse_close(fleet.db);
	fleet_search_destroy(&fleet);
	return status;
}

static int run(struct command_line *line)
{
	return options_run(FOR_FLEET_FLOWS, line->argc, line->argv, usage, list_flows);
}

const struct command fleet_command_flows = { .run = run };
