/* Where the control socket is when --control does not say. */
#ifndef RCAP_CLI_ARGS_CONTROL_PATH_H
#define RCAP_CLI_ARGS_CONTROL_PATH_H

#include <limits.h>

/* In /run/rcap if this user may write there, or else under $XDG_RUNTIME_DIR; NULL if neither. */
const char *control_path_to_serve(char path[PATH_MAX]);
/* The user's own if it exists, or else the system's. */
const char *control_path_to_ask(char path[PATH_MAX]);

#endif
