/*
 * The control socket: a Unix stream socket. A client sends one line, and reads to the end: "ok" or
 * "error" on a line, and then text. Root and the socket's owner may ask anything, and members of
 * group rcap only for "status" and "metrics". For one thread.
 */
#ifndef RCAP_ENGINE_PROCESS_CONTROL_H
#define RCAP_ENGINE_PROCESS_CONTROL_H

#include <stdbool.h>

#include "engine/process/identity.h"

struct control;

struct reply {
	bool ok;
	char *text; /* from malloc(), or NULL */
};

/*
 * Makes the socket, and its directory if that is missing, for `owner` if not NULL. Replaces one
 * that nobody listens on; fails with EADDRINUSE if somebody does.
 */
struct control *control_open(const char *path, const struct identity *owner, struct error *err);
void control_close(struct control *control);

/* Readable when control_service() has something to do. */
int control_fd(const struct control *control);
/* Never blocks on a client. Frees each reply's text. */
void control_service(struct control *control,
		     struct reply (*answer)(void *context, const char *request), void *context);

/* The client's side. The caller frees the reply's text. */
int control_ask(const char *path, const char *request, struct reply *reply, struct error *err);

#endif
