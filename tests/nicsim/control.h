/* The socket through which tests steer the model: one line in, one JSON value out. */
#ifndef NICSIM_CONTROL_H
#define NICSIM_CONTROL_H

#include "tests/nicsim/host/forward.h"

enum { LISTENERS_MAX = 256 };

struct control {
	struct nic *nic;
	const char *path;
	int fd; /* -1 if there is no socket */

	/* The seccomp listeners: COMMAND's, and one for each process that joined. */
	int listeners[LISTENERS_MAX];
	size_t listener_count;

	/* The connection whose command takes time, or -1. Others wait their turn. */
	int waiting_fd;
	bool is_forwarding; /* otherwise it waits to settle */
	struct forward forward;
};

/* The path may be NULL. */
void control_open(struct control *control, struct nic *nic, const char *path);
void control_close(struct control *control);

/* Serves one connection. */
void control_serve(struct control *control);

/* Tells it that no frame is waiting on either side. */
void control_note_settled(struct control *control);

/* Takes a fast-forward one step on. Returns whether it got anywhere. */
bool control_step_forward(struct control *control);

/* Lets go of a command whose sender has hung up. */
void control_end_wait(struct control *control);

/* Puts this process under the model that listens at path. */
void control_join(const char *path);

#endif
