/* The main loop: it moves frames and serves commands until COMMAND ends. */
#ifndef NICSIM_LOOP_H
#define NICSIM_LOOP_H

#include "tests/nicsim/control.h"

/* Passes the signals of signal_fd on to the child. Returns the child's wait status. */
int loop_run(struct control *control, int signal_fd, pid_t child);

#endif
