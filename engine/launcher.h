/* The launcher process's side of hooks.h. */
#ifndef RCAP_ENGINE_LAUNCHER_H
#define RCAP_ENGINE_LAUNCHER_H

#include <limits.h>

/*
 * One message on a SOCK_SEQPACKET socket. A request holds the program and the path, each ended by
 * a NUL. Each gets one reply: a NUL alone for success, or else a line that says what went wrong.
 */
enum { LAUNCHER_MESSAGE_MAX = 2 * PATH_MAX + 128 };

/* Serves the socket until it is closed and every program has ended. */
void launcher_run(int socket_fd);

#endif
