/* rcap fleet ship. */
#include "fleet/cli/commands.h"

static int run(struct command_line *line)
{
	if (line->word_count != 1)
		return command_refuse(line, "ship takes the directory of one recording");
	return command_refuse(line, "rcap fleet ship is not built yet");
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
	.flags = flags,
	.run = run,
};
