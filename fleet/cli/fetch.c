/* rcap fleet fetch: the search of `rcap -r`, with the captures of all recorders as its input. */
#include <stdlib.h>
#include <unistd.h>

#include "base/guard/mode.h"
#include "cli/args/arg_hints.h"
#include "cli/capture.h"
#include "cli/term/console.h"
#include "fleet/cli/commands.h"
#include "fleet/cli/interruption.h"
#include "fleet/fetch/choice.h"
#include "fleet/fetch/store_list.h"
#include "fleet/flows/gaps.h"
#include "fleet/http/http.h"
#include "fleet/s3/input.h"

static const char usage[] =
	"Usage: rcap fleet fetch --clickhouse URL | --store s3://BUCKET/PREFIX\n"
	"                        [--from T] [--to T] [--flow ID] [-w FILE] [FILTER]\n"
	"Gets the packets of all recorders, merged by time. It takes the flags of rcap -r.\n"
	"  --clickhouse URL  the database that lists the shipped files\n"
	"  --store URL       with no database: the store, as rcap fleet ship was given it\n"
	"  --from T, --to T  the time window\n"
	"  --flow ID         only the connection with this Community ID\n"
	"  -w FILE           write them here; in FILE.pcapng each recorder is an interface\n"
	"See man rcap-fleet\n";

/* Returns how many gaps it has told of, or -1. */
static int ask_database(struct fetch *fetch, struct clickhouse *db, struct daemon_config *config,
			struct error *err)
{
	struct time_window window = config->session.sources.window;
	struct shipped_query query = { .window = choice_window(window),
				       .states = SHIPPED_PRESENT | SHIPPED_LOST };
	struct recorder_list recorders = { 0 };
	struct shipped_files files = { 0 };
	int gaps = -1;

	if (!clickhouse_recorders(db, NULL, false, &recorders, err) &&
	    !clickhouse_files(db, &query, &files, err) &&
	    !choice_make(fetch, db, &files, config, &console_notifier, err)) {
		gaps = (int)gaps_tell(&(struct gap_search){ .recorders = &recorders,
							    .files = &files,
							    .window = window,
							    .now_ns = clock_utc_ns(),
							    .needs_packets = true,
							    .notifier = &console_notifier });
		for (unsigned i = 0; clickhouse_lacking_shard(db, i); i++, gaps++)
			console_say("%s", clickhouse_lacking_shard(db, i));
	}
	shipped_files_free(&files);
	free(recorders.all);
	return gaps;
}

/* The same. */
static int find_captures(struct fetch *fetch, struct options *options, struct error *err)
{
	struct clickhouse *db;
	int gaps;

	if (!options->clickhouse)
		return store_list_captures(&fetch->captures, options->store,
					   options->capture.session.sources.window,
					   &fetch->remote.unread, err);
	if (!(db = clickhouse_open(options->clickhouse, CLICKHOUSE_READER, err)))
		return -1;
	gaps = ask_database(fetch, db, &options->capture, err);
	clickhouse_close(db);
	return gaps;
}

static int search(struct main_loop *loop)
{
	int status = main_loop_run(loop);
	struct stats stats;

	if (!status) {
		daemon_stats(loop->daemon, &stats);
		if (!stats.matched && !loop->options->count_only)
			console_say(
				"no packet matched the %sfilter and the time window; rcap fleet "
				"status shows which times are shipped",
				loop->options->capture.flows.count ? "flow ID, the " : "");
	}
	main_loop_destroy(loop);
	return status;
}

static int configure(struct options *options, struct main_loop *loop, struct error *err)
{
	if (!options->clickhouse && !options->store)
		return fail(err, 0, "give --clickhouse URL, or --store s3://BUCKET/PREFIX",
			    "rcap fleet fetch needs to know where the captures are");
	return check_filter_words(options->capture.filter, err) ||
	       string_list_add(&options->files, "fleet", err) ||
	       capture_configure(options, loop, err);
}

static int answer(struct options *options)
{
	struct main_loop loop = { .is_part_of_search = true, .service = cancel_if_interrupted };
	struct fetch fetch = { .remote.unread.notifier = &console_notifier };
	struct error err;
	int status, gaps;

	/* The store's packets are for the holder of its key alone. */
	guard_mode_add_source("", &(struct stat){ .st_mode = S_IFREG | S_IRUSR | S_IWUSR,
						  .st_uid = geteuid(),
						  .st_gid = getegid() });
	s3_input_start();
	if (configure(options, &loop, &err) ||
	    sought_init(&fetch.sought, &options->capture, &err) ||
	    (gaps = find_captures(&fetch, options, &err)) < 0 ||
	    fetch_prepare(&fetch, &options->capture, &console_notifier, &err))
		status = console_error(&err);
	else
		status = search(&loop) ?: gaps ? EXIT_FAILURE : EXIT_SUCCESS;
	http_cancel(); /* what is still being fetched ahead is of no use */
	fetch_destroy(&fetch);
	s3_input_stop();
	return status;
}

static int run(struct command_line *line)
{
	return options_run(FOR_FLEET_FETCH, line->argc, line->argv, usage, answer);
}

const struct command fleet_command_fetch = { .run = run };
