/* rcap fleet flows. */
#include "cli/args/options.h"
#include "cli/term/console.h"
#include "fleet/cli/commands.h"

static const char usage[] = "Usage: rcap fleet flows --clickhouse URL [FLAG]... [FILTER]\n";

static int answer(struct options *options)
{
	struct error err;

	(void)options;
	fail(&err, 0, NULL, "rcap fleet flows is not built yet");
	return console_error(&err);
}

static int run(struct command_line *line)
{
	return options_run(FOR_FLEET_FLOWS, line->argc, line->argv, usage, answer);
}

const struct command fleet_command_flows = { .run = run };
