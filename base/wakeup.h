/*
 * Lets one thread sleep until another has work for it. Any thread may signal, but only one may
 * wait. It is a futex, so it uses no descriptor and needs no cleanup.
 */
#ifndef RCAP_BASE_WAKEUP_H
#define RCAP_BASE_WAKEUP_H

#include <stdint.h>

/* All zeroes is ready for use. */
struct wakeup {
	_Atomic uint32_t state;
};

/* Makes a system call only if the other thread sleeps. */
void wakeup_signal(struct wakeup *wakeup);
/* Returns at once if there has been a signal since the last wait. May return early. */
void wakeup_wait(struct wakeup *wakeup, uint64_t timeout_ns);

#endif
