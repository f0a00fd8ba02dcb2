/* Event descriptors are pipes. The model keeps the writing end; a record starts with a cookie. */
#ifndef NICSIM_VERBS_EVENTS_H
#define NICSIM_VERBS_EVENTS_H

#include "tests/nicsim/verbs/context.h"

/* Gives the caller the reading end, and returns its number there or -errno. */
int events_open(const struct caller *caller, int *write_fd);

/* Both return whether the event was queued. */
bool events_send_completion(int fd, uint64_t cookie);
bool events_send_async(int fd, uint64_t cookie, unsigned type);

/* Takes back an object's unread events, as the kernel does on a destroy. Returns how many. */
unsigned events_withdraw(int fd, uint64_t cookie, size_t record_bytes);

#endif
