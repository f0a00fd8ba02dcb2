/*
 * Stands between rcap and libc in tests/rcap-failing, and makes one call fail.
 *
 *	FAIL_NTH=FILE	holds a number N: fail the first call that comes by the Nth new chain of
 *			callers. With 0 none fails, and a change starts the count again
 *	FAIL_LOG=FILE	append that call's name and chain, for addr2line, to this existing file
 *
 * Counting chains and not calls reaches every error path in few runs, however long a loop is.
 */
#include <dirent.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zstd.h>

enum { CHAIN_FRAMES = 5, CHAINS_MAX = 4096 };

struct chain {
	void *frames[CHAIN_FRAMES];
};

extern char __executable_start[];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct chain chains[CHAINS_MAX];
static unsigned long chain_count, nth;
static int nth_fd = -1, log_fd = -1;

static void take_lock(void)
{
	pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
	pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void read_environment(void)
{
	const char *number = getenv("FAIL_NTH"), *log = getenv("FAIL_LOG");

	if (number)
		nth_fd = open(number, O_RDONLY | O_CLOEXEC);
	if (log)
		log_fd = open(log, O_WRONLY | O_APPEND | O_CLOEXEC);
	pthread_atfork(take_lock, drop_lock, drop_lock);
}

static void log_failure(const char *name, const struct chain *chain)
{
	dprintf(log_fd, "%s", name);
	for (unsigned i = 1; i < CHAIN_FRAMES && chain->frames[i]; i++)
		dprintf(log_fd, " %#tx", (char *)chain->frames[i] - __executable_start - 1);
	dprintf(log_fd, "\n");
}

static void follow_nth(void)
{
	char text[16] = "";
	unsigned long wanted =
		pread(nth_fd, text, sizeof(text) - 1, 0) > 0 ? strtoul(text, NULL, 10) : 0;

	if (wanted != nth)
		chain_count = 0;
	nth = wanted;
}

static bool is_nth(const struct chain *chain)
{
	if (chain_count >= nth || chain_count == CHAINS_MAX)
		return false;
	for (unsigned long i = 0; i < chain_count; i++)
		if (!memcmp(&chains[i], chain, sizeof(*chain)))
			return false;
	chains[chain_count++] = *chain;
	return chain_count == nth;
}

static __attribute__((noinline)) bool must_fail(const char *name, int code)
{
	int saved = errno;
	struct chain chain = { 0 };
	bool fails;

	backtrace(chain.frames, CHAIN_FRAMES);
	take_lock();
	follow_nth();
	fails = is_nth(&chain);
	drop_lock();
	if (fails)
		log_failure(name, &chain);
	errno = fails ? code : saved;
	return fails;
}

/* The names are those in rcap's objects, where large-file calls end in 64. */
#define FAILING(name, code, type, failure, parameters, arguments) \
	type failing_##name parameters; \
	type failing_##name parameters \
	{ \
		return must_fail(#name, code) ? (failure) : name arguments; \
	}

/* clang-format off */
FAILING(malloc, ENOMEM, void *, NULL, (size_t bytes), (bytes))
FAILING(calloc, ENOMEM, void *, NULL, (size_t count, size_t bytes), (count, bytes))
FAILING(realloc, ENOMEM, void *, NULL, (void *old, size_t bytes), (old, bytes))
FAILING(reallocarray, ENOMEM, void *, NULL, (void *old, size_t count, size_t bytes),
	(old, count, bytes))
FAILING(aligned_alloc, ENOMEM, void *, NULL, (size_t unit, size_t bytes), (unit, bytes))
FAILING(strdup, ENOMEM, char *, NULL, (const char *text), (text))
FAILING(strndup, ENOMEM, char *, NULL, (const char *text, size_t bytes), (text, bytes))
FAILING(open_memstream, ENOMEM, FILE *, NULL, (char **text, size_t *bytes), (text, bytes))
FAILING(mmap64, ENOMEM, void *, MAP_FAILED,
	(void *at, size_t bytes, int access, int flags, int fd, off_t offset),
	(at, bytes, access, flags, fd, offset))
FAILING(ZSTD_createCCtx, ENOMEM, ZSTD_CCtx *, NULL, (void), ())
FAILING(ZSTD_createDCtx, ENOMEM, ZSTD_DCtx *, NULL, (void), ())

FAILING(fork, EAGAIN, pid_t, -1, (void), ())
FAILING(pthread_create, EAGAIN, int, EAGAIN,
	(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument),
	(thread, attributes, run, argument))

FAILING(fopen64, ENFILE, FILE *, NULL, (const char *path, const char *mode), (path, mode))
FAILING(opendir, ENFILE, DIR *, NULL, (const char *path), (path))
FAILING(eventfd, ENFILE, int, -1, (unsigned count, int flags), (count, flags))
FAILING(signalfd, ENFILE, int, -1, (int fd, const sigset_t *set, int flags), (fd, set, flags))
FAILING(socket, ENFILE, int, -1, (int family, int type, int protocol), (family, type, protocol))
FAILING(socketpair, ENFILE, int, -1, (int family, int type, int protocol, int fds[2]),
	(family, type, protocol, fds))
FAILING(setsockopt, ENOMEM, int, -1,
	(int fd, int level, int option, const void *value, socklen_t bytes),
	(fd, level, option, value, bytes))
FAILING(bind, ENOMEM, int, -1, (int fd, const struct sockaddr *address, socklen_t bytes),
	(fd, address, bytes))

FAILING(read, EIO, ssize_t, -1, (int fd, void *data, size_t bytes), (fd, data, bytes))
FAILING(pread64, EIO, ssize_t, -1, (int fd, void *data, size_t bytes, off_t offset),
	(fd, data, bytes, offset))
FAILING(write, EIO, ssize_t, -1, (int fd, const void *data, size_t bytes), (fd, data, bytes))
FAILING(pwrite64, EIO, ssize_t, -1, (int fd, const void *data, size_t bytes, off_t offset),
	(fd, data, bytes, offset))
FAILING(sync_file_range, EIO, int, -1, (int fd, off_t offset, off_t bytes, unsigned flags),
	(fd, offset, bytes, flags))
FAILING(fdatasync, EIO, int, -1, (int fd), (fd))
FAILING(renameat, EIO, int, -1, (int from_fd, const char *from, int to_fd, const char *to),
	(from_fd, from, to_fd, to))
FAILING(mkdirat, EIO, int, -1, (int fd, const char *name, mode_t mode), (fd, name, mode))
FAILING(mkdir, EIO, int, -1, (const char *path, mode_t mode), (path, mode))
FAILING(vasprintf, ENOMEM, __attribute__((format(printf, 2, 0))) int, -1,
	(char **text, const char *format, va_list arguments), (text, format, arguments))
/* clang-format on */

int failing_open64(const char *path, int flags, ...);
int failing_open64(const char *path, int flags, ...)
{
	va_list arguments;
	mode_t mode;

	va_start(arguments, flags);
	mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;
	va_end(arguments);
	return must_fail("open64", ENFILE) ? -1 : open(path, flags, mode);
}

int failing_openat64(int fd, const char *name, int flags, ...);
int failing_openat64(int fd, const char *name, int flags, ...)
{
	va_list arguments;
	mode_t mode;

	va_start(arguments, flags);
	mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
	va_end(arguments);
	return must_fail("openat64", ENFILE) ? -1 : openat(fd, name, flags, mode);
}

int failing_asprintf(char **text, const char *format, ...) __attribute__((format(printf, 2, 3)));
int failing_asprintf(char **text, const char *format, ...)
{
	va_list arguments;
	int result;

	va_start(arguments, format);
	result = must_fail("asprintf", ENOMEM) ? -1 : vasprintf(text, format, arguments);
	va_end(arguments);
	return result;
}
