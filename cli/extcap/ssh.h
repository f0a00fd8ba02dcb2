/* A capture of the ssh connection that carries it would feed on itself. For the main thread. */
#ifndef RCAP_CLI_EXTCAP_SSH_H
#define RCAP_CLI_EXTCAP_SSH_H

#include "base/error.h"

/* The filter, which may be NULL, without that connection. The caller frees it. NULL on failure. */
char *ssh_filter_out(const char *filter, struct error *err);

#endif
