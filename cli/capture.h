/* The capture that tcpdump's flags describe, for commands that choose its input. Main thread. */
#ifndef RCAP_CLI_CAPTURE_H
#define RCAP_CLI_CAPTURE_H

#include "cli/main_loop.h"

/* Refuses flags that conflict, and completes the one output. */
int capture_configure(struct options *options, struct main_loop *loop, struct error *err);

#endif
