/* Finds flags that are each valid, but together wrong or without effect. For the main thread. */
#ifndef RCAP_CLI_ARGS_CONFLICTS_H
#define RCAP_CLI_ARGS_CONFLICTS_H

#include "cli/args/options.h"

/* Refuses what would go wrong or lose data, and warns of what will be ignored. */
int check_options(const struct options *options, struct error *err);

/* Whether it is standard output, a FIFO, a device, or anything else that is no plain file. */
bool output_is_stream(const char *path);

#endif
