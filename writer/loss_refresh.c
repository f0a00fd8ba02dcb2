/*
 * Requests are numbered. The control thread notes the last number before it reads the losses, and
 * publishes it afterwards. Writers sleep on a futex, which has only 32 bits, so `readings` is apart
 * from that number.
 */
#include "writer/loss_refresh.h"

#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

bool loss_refresh_ask(struct loss_refresh *refresh, uint64_t until_ns)
{
	uint64_t request = atomic_fetch_add(&refresh->asked, 1) + 1;

	eventfd_write(refresh->event_fd, 1);
	for (;;) {
		uint32_t readings = atomic_load(&refresh->readings);
		uint64_t now_ns = clock_steady_ns();
		struct timespec timeout;

		if (atomic_load(&refresh->answered) >= request)
			return true;
		if (now_ns >= until_ns)
			return false;
		timeout = timespec_from_ns(until_ns - now_ns);
		syscall(SYS_futex, &refresh->readings, FUTEX_WAIT_PRIVATE, readings, &timeout, NULL,
			0);
	}
}

void loss_refresh_answer(struct loss_refresh *refresh, uint64_t asked)
{
	if (asked <= atomic_load(&refresh->answered))
		return;
	atomic_store(&refresh->answered, asked);
	atomic_fetch_add(&refresh->readings, 1);
	syscall(SYS_futex, &refresh->readings, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}
