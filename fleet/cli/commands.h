/* The commands of rcap-fleet, each in the file of its name. They run on the main thread. */
#ifndef RCAP_FLEET_CLI_COMMANDS_H
#define RCAP_FLEET_CLI_COMMANDS_H

#include "cli/commands.h"

extern const struct command fleet_command_fetch, fleet_command_flows, fleet_command_ship,
	fleet_command_status;

#endif
