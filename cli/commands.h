/* Each command returns its exit status. */
#ifndef RCAP_CLI_COMMANDS_H
#define RCAP_CLI_COMMANDS_H

#include "cli/options.h"

int command_capture(struct options *options);
int command_dump_filter(const struct options *options);
int command_help(void);
int command_version(void);

#endif
