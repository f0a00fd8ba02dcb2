/* For a flag that rcap leaves to tcpdump: the pipe that does the job, ready to paste. */
#ifndef RCAP_CLI_ARGS_PIPE_HINT_H
#define RCAP_CLI_ARGS_PIPE_HINT_H

#include "base/error.h"

/*
 * Fills in err and returns -1. The arguments are those of a capture, with the program's name first,
 * and have been parsed without an error. It parses them again, so it is for the main thread.
 */
int refuse_with_pipe(const char *flag, int argc, char **argv, struct error *err);

#endif
