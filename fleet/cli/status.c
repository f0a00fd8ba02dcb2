/* rcap fleet status. */
#include "fleet/cli/commands.h"

static int run(struct command_line *line)
{
	return command_refuse(line, "rcap fleet status is not built yet");
}

const struct command fleet_command_status = { .run = run };
