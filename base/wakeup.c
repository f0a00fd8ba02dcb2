#include "base/wakeup.h"

#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

enum { QUIET, SIGNALLED, ASLEEP };

void wakeup_signal(struct wakeup *wakeup)
{
	if (atomic_exchange(&wakeup->state, SIGNALLED) == ASLEEP)
		syscall(SYS_futex, &wakeup->state, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

/*
 * No signal is lost. One that comes before the compare-and-swap makes that fail. One that comes
 * after it changes the state, so FUTEX_WAIT returns at once or is woken.
 */
void wakeup_wait(struct wakeup *wakeup, uint64_t timeout_ns)
{
	struct timespec timeout = timespec_from_ns(timeout_ns);
	uint32_t expected = QUIET;

	if (atomic_compare_exchange_strong(&wakeup->state, &expected, ASLEEP))
		syscall(SYS_futex, &wakeup->state, FUTEX_WAIT_PRIVATE, ASLEEP, &timeout, NULL, 0);
	atomic_exchange(&wakeup->state, QUIET);
}
