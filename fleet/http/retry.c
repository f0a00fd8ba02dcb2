/* The waits between attempts, and the cancelling that ends them and every request. */
#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "fleet/http/http.h"

enum { ATTEMPTS_MAX = 7 };
#define FIRST_WAIT_NS (48 * NS_PER_MS)
#define PATIENCE_NS (30 * NS_PER_S)

/* A futex, since a signal handler must be able to wake any number of threads. */
static _Atomic uint32_t cancelled;

void http_cancel(void)
{
	int code = errno;

	cancelled = 1;
	syscall(SYS_futex, &cancelled, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
	errno = code;
}

bool http_is_cancelled(void)
{
	return cancelled;
}

bool http_sleep(uint64_t ns)
{
	uint64_t since_ns = clock_steady_ns(), slept_ns;

	while (!cancelled && (slept_ns = clock_steady_ns() - since_ns) < ns) {
		struct timespec left = timespec_from_ns(ns - slept_ns);

		syscall(SYS_futex, &cancelled, FUTEX_WAIT_PRIVATE, 0, &left, NULL, 0);
	}
	return !cancelled;
}

bool http_retry_wait(struct http_retry *retry)
{
	uint64_t now_ns = clock_steady_ns();
	uint64_t most_ns = FIRST_WAIT_NS << MIN(retry->attempts, ATTEMPTS_MAX);

	if (!retry->attempts++)
		retry->since_ns = now_ns;
	if (retry->attempts >= ATTEMPTS_MAX || now_ns - retry->since_ns >= PATIENCE_NS)
		return false;
	/* The clock's last digits differ enough to keep a fleet from coming back in step. */
	return http_sleep(most_ns / 2 + most_ns / 2 / 1024 * (now_ns % 1021));
}
