/* -d, -dd and -ddd: prints the program that libpcap compiles a filter to, as tcpdump does. */
#ifndef RCAP_CLI_DUMP_FILTER_H
#define RCAP_CLI_DUMP_FILTER_H

#include "cli/args/options.h"

/* Returns the exit status. */
int dump_filter(const struct options *options);

#endif
