/* rcap fleet ship: the flags, signals, metrics and systemd around a shipper. */
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/units.h"
#include "cli/term/console.h"
#include "engine/stats/metrics_file.h"
#include "fleet/cli/commands.h"
#include "fleet/ship/metrics.h"
#include "fleet/ship/shipper.h"
#include "format/input.h"

#define TICK_NS NS_PER_S
#define METRICS_PERIOD_NS (10 * NS_PER_S)

enum { PINGS_PER_TIMEOUT = 4 };

static struct shipper shipper;
static volatile sig_atomic_t was_interrupted;

struct ship_display {
	const char *metrics_path; /* or NULL */
	struct metrics_file metrics;
	struct ship_stats shown;
	uint64_t shown_ns;
};

static void interrupt(int signal_number)
{
	int code = errno;

	(void)signal_number;
	was_interrupted = true;
	shipper_stop(&shipper);
	errno = code;
}

static struct ship_counts sum_kinds(const struct ship_stats *stats)
{
	struct ship_counts sum = { .has_scanned = true };

	for (const struct ship_counts *kind = stats->kinds; kind < stats->kinds + SHIP_KINDS;
	     kind++) {
		sum.files += kind->files;
		sum.bytes += kind->bytes;
		sum.damaged_files += kind->damaged_files;
		sum.lost_files += kind->lost_files;
		sum.pruned_files += kind->pruned_files;
		sum.expired_files += kind->expired_files;
		sum.backlog.files += kind->backlog.files;
		sum.backlog.failed_files += kind->backlog.failed_files;
		sum.has_scanned &= kind->has_scanned;
		sum.has_met_files |= kind->has_met_files;
		sum.has_given_up |= kind->has_given_up;
	}
	return sum;
}

static bool has_news(const struct ship_stats *now, const struct ship_stats *before)
{
	struct ship_counts a = sum_kinds(now), b = sum_kinds(before);

	return a.files != b.files || a.backlog.files != b.backlog.files ||
	       a.lost_files != b.lost_files || a.pruned_files != b.pruned_files ||
	       a.backlog.failed_files != b.backlog.failed_files ||
	       now->servers[SERVER_CLICKHOUSE].health !=
		       before->servers[SERVER_CLICKHOUSE].health ||
	       now->servers[SERVER_STORE].health != before->servers[SERVER_STORE].health;
}

/* Before the first scan, a backlog of 0 would be a guess. */
static void show(struct ship_display *display, bool is_last)
{
	struct ship_stats stats = ship_state_read(&shipper.state);
	struct ship_counts sum = sum_kinds(&stats);
	uint64_t now_ns = clock_steady_ns();

	if (!sum.has_scanned ||
	    (!is_last && display->shown_ns && now_ns - display->shown_ns < METRICS_PERIOD_NS &&
	     !has_news(&stats, &display->shown)))
		return;
	display->shown = stats;
	display->shown_ns = now_ns;
	if (display->metrics_path)
		metrics_file_post(&display->metrics, display->metrics_path,
				  ship_metrics_text(&shipper.state.config, &stats));
	sd_notifyf(0,
		   "STATUS=%s%s%" PRIu64 " file%s shipped, %" PRIu64 " waiting, %" PRIu64 " lost",
		   *stats.servers[SERVER_CLICKHOUSE].error ? "ClickHouse fails. " : "",
		   *stats.servers[SERVER_STORE].error ? "The store fails. " : "", sum.files,
		   plural(sum.files), sum.backlog.files, sum.lost_files);
}

static void watch(struct ship_display *display)
{
	struct sigaction action = { .sa_handler = interrupt };
	uint64_t watchdog_us = 0, tick_ns = TICK_NS;

	sigaction(SIGTERM, &action, NULL);
	sigaction(SIGINT, &action, NULL);
	if (sd_watchdog_enabled(0, &watchdog_us) > 0)
		tick_ns = MIN(tick_ns, watchdog_us * NS_PER_US / PINGS_PER_TIMEOUT);
	sd_notify(0, "READY=1");
	while (shipper_wait(&shipper, tick_ns)) {
		show(display, false);
		console_tell_suppressed(clock_steady_ns());
		if (watchdog_us && shipper_is_alive(&shipper))
			sd_notify(0, "WATCHDOG=1");
	}
	sd_notify(0, "STOPPING=1");
}

static void tell_count(uint64_t files, const char *what)
{
	if (files)
		console_say("%" PRIu64 " file%s %s", files, plural(files), what);
}

/* Returns the exit status. */
static int conclude(const struct ship_config *config)
{
	struct ship_stats stats = ship_state_read(&shipper.state);
	struct ship_counts sum = sum_kinds(&stats);
	const struct ship_counts *flows = &stats.kinds[SHIP_FLOWS];
	const struct ship_counts *captures = &stats.kinds[SHIP_CAPTURES];
	char size[QUANTITY_TEXT_MAX];

	console_say("%s: shipped %" PRIu64 " flow record%s in %" PRIu64 " file%s, and %s%" PRIu64
		    " capture%s (%sB)%s",
		    config->recorder, flows->records, plural(flows->records), flows->files,
		    plural(flows->files), config->store ? "" : "listed ", captures->files,
		    plural(captures->files), format_quantity((double)captures->bytes, size),
		    config->store || !captures->files ? "" : ", whose packets need --store");
	tell_count(sum.pruned_files, "pruned");
	tell_count(sum.expired_files, "left out for being older than --keep");
	tell_count(sum.lost_files, "removed before being shipped");
	tell_count(sum.damaged_files, "damaged");
	tell_count(sum.backlog.files, "still to be shipped");
	if (!config->once)
		return EXIT_SUCCESS;
	if (!sum.has_met_files && !was_interrupted)
		console_warn("found no capture and no flow file in %s", config->directories[0]);
	return sum.backlog.files || sum.backlog.failed_files || sum.damaged_files ||
			       sum.has_given_up || was_interrupted ||
			       *stats.servers[SERVER_CLICKHOUSE].error
		       ? EXIT_FAILURE
		       : EXIT_SUCCESS;
}

static int ship(const struct ship_config *config, const char *metrics_path)
{
	struct ship_display display = { metrics_path, .metrics.notifier = &console_notifier };
	struct error err;
	int result;

	console_suit_journal();
	if (!(result = shipper_start(&shipper, config, &err)))
		watch(&display);
	if (shipper_finish(&shipper, &err))
		result = -1;
	if (!result)
		show(&display, true);
	metrics_file_finish(&display.metrics);
	console_tell_suppressed(TIME_NEVER);
	return result ? console_error(&err) : conclude(config);
}

/* On a new host, the shipper may start before the recorder has made the directory. */
static int check_directory(const char *path, bool once, struct error *err)
{
	int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd >= 0)
		return close(fd);
	if (errno == ENOTDIR)
		return fail(err, errno, "name the directory of a recording", "%s", path);
	if (errno != ENOENT || once)
		return fail(err, errno, errno == EACCES ? INPUT_GAIN_ACCESS : NULL, "%s", path);
	console_warn("%s does not exist; waiting for it", path);
	return 0;
}

static int read_keep(const char *text, uint64_t *keep_ns, struct error *err)
{
	struct error cause;

	if (!text || !parse_duration(text, BARE_REFUSED, keep_ns, &cause))
		return 0;
	return fail(err, 0, "give a time, such as --keep 30d", "--keep: %s", cause.what);
}

static int run(struct command_line *line)
{
	char host[HOST_NAME_MAX + 1] = "";
	const char *metrics_path = line->flags['m'].value;
	struct ship_config config = { .directories = line->words,
				      .directory_count = (unsigned)line->word_count,
				      .recorder = line->flags['n'].value ?: host,
				      .clickhouse = line->flags['c'].value,
				      .store = line->flags['s'].value,
				      .once = line->flags['o'].times,
				      .notifier = &console_notifier };
	struct error err;
	int result;

	if (!line->word_count)
		return command_refuse(line, "ship needs the directory of a recording");
	if (!config.clickhouse)
		return command_refuse(line, "ship needs --clickhouse, which lists what is shipped");
	for (const struct option *flag = line->command->flags; flag->name; flag++)
		if (flag->has_arg && line->flags[flag->val].times > 1)
			return command_refuse(line, "--%s may be given only once", flag->name);
	gethostname(host, sizeof(host) - 1);
	result = read_keep(line->flags['k'].value, &config.keep_ns, &err) ||
		 (metrics_path && metrics_file_check(metrics_path, &err));
	for (unsigned i = 0; !result && i < config.directory_count; i++)
		result = check_directory(line->words[i], config.once, &err);
	return result ? console_error(&err) : ship(&config, metrics_path);
}

static const struct option flags[] = {
	{ "clickhouse", required_argument, NULL, 'c' }, { "help", no_argument, NULL, 'h' },
	{ "keep", required_argument, NULL, 'k' },	{ "metrics", required_argument, NULL, 'm' },
	{ "name", required_argument, NULL, 'n' },	{ "once", no_argument, NULL, 'o' },
	{ "store", required_argument, NULL, 's' },	{ 0 },
};

const struct command fleet_command_ship = {
	.usage =
		"Usage: rcap fleet ship DIR --clickhouse URL [--store s3://BUCKET/PREFIX] [--once]",
	.about =
		"Follows a recording, and ships each file once it is closed. Name each stripe "
		"too.\n"
		"  --clickhouse URL  where flow records go, and the list of files\n"
		"  --store URL       where captures go; without it they stay here\n"
		"  --name RECORDER   what searches call this recorder; by default the host's name\n"
		"  --once            ship what is there, and exit\n"
		"  --keep TIME       prune what this recorder shipped, after that long\n"
		"  --metrics FILE    keep Prometheus metrics in this file\n",
	.flags = flags,
	.run = run,
};
