/* Each command returns its exit status. With argc and argv, argv[0] is its name. */
#ifndef RCAP_CLI_COMMANDS_H
#define RCAP_CLI_COMMANDS_H

#include "cli/args/options.h"

int command_capture(struct options *options);
int command_run(int argc, char **argv);
int command_check(int argc, char **argv);
int command_explain(int argc, char **argv);
int command_index(int argc, char **argv);
int command_rdma(int argc, char **argv);
int command_status(int argc, char **argv);
int command_reload(int argc, char **argv);
int command_rotate(int argc, char **argv);
int command_doctor(int argc, char **argv);
int command_selftest(int argc, char **argv);
int command_dump_filter(const struct options *options);
int command_help(void);
int command_version(void);

/* The words that can follow `rcap`; NULL past the last. */
const char *command_name(unsigned index);

#endif
