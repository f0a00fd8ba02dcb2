/*
 * The launcher process, which starts hooks and waits for them, and the messages that it exchanges
 * with hooks.c. It has one thread.
 */
#ifndef RCAP_ENGINE_PROCESS_LAUNCHER_H
#define RCAP_ENGINE_PROCESS_LAUNCHER_H

#include <limits.h>

/*
 * One message on a SOCK_SEQPACKET socket. A request holds its kind in a byte, and then the program
 * and the path, each ended by a NUL. Each gets one reply: its kind, and a line ended by a NUL.
 */
enum { LAUNCHER_MESSAGE_MAX = 2 * PATH_MAX + 128 };

enum request_kind {
	REQUEST_UNMARKED = 1, /* the file has no mark (writer/retention/hook_mark.h) */
	REQUEST_MARKED,	      /* skip it if the mark is gone, and remove the mark afterwards */
	REQUEST_PATIENT,      /* the same, but the mark stays if the program cannot be started */
};

enum reply_kind {
	REPLY_DONE = 1, /* the line is empty, or a warning */
	REPLY_FAILED,
	REPLY_MISSED, /* it failed to start, and nothing will try again */
};

/* Serves the socket until it is closed and every program has ended. */
void launcher_run(int socket_fd);

#endif
