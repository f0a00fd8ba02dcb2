/* Lets one thread sleep until any other has news for it. It uses no descriptor. */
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
