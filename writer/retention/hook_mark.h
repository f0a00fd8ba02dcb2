/*
 * What a closed capture's hook leaves on the disk. Until the hook has ended, an empty file
 * .NAME.hook-v1 lies beside the capture, so that a later run can tell which hooks are still due.
 * It takes no space, and so can be made on a full disk. Any thread or process may call.
 */
#ifndef RCAP_WRITER_RETENTION_HOOK_MARK_H
#define RCAP_WRITER_RETENTION_HOOK_MARK_H

#include <limits.h>
#include <stdbool.h>

/* An output's hook, as the writer sees it. Any thread may call; neither call blocks. */
struct hook_queue {
	/* For a file that an earlier run closed. */
	void (*submit)(void *context, const char *capture);
	/* The file was removed or overwritten before its hook had ended. */
	void (*miss)(void *context, const char *capture);
	void *context;
};

/* A capture that cannot be marked still gets its hook, but no second try. */
void hook_mark_set(const char *capture);
bool hook_mark_exists(const char *capture);
/* Returns whether there was one. */
bool hook_mark_clear(const char *capture);

/* Returns a descriptor, or -errno. */
int hook_mark_open(const char *capture);
/* Keeps the hook from starting until the descriptor is closed. False while it runs. */
bool hook_mark_try_lock(int fd);
/* Opens and locks it while the hook runs. A descriptor, or -errno: -EWOULDBLOCK if held. */
int hook_mark_lock(const char *capture);
/* Closes the descriptor. With `done` the mark goes, unless it is by now a later file's. */
void hook_mark_unlock(int fd, const char *capture, bool done);

/*
 * Submits the marked captures in the directory of `path` that `is_ours` accepts, in order, and
 * counts those that are gone as missed. With `dated`, strftime()'s fields stand for anything.
 */
void hook_marks_resume(const char *path, bool dated,
		       bool (*is_ours)(const void *context, const char *capture),
		       const void *context, const struct hook_queue *queue);

/*
 * What programs such as gzip add to a name; ends with NULL. A file so named is still the capture.
 * Any other name may be a hook's way to keep a file for good.
 */
extern const char *const hook_suffixes[];
bool hook_has_compressed(const char *capture);

#endif
