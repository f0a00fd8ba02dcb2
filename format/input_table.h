/* Chooses the input_ops for a name, and calls them. Any thread may call, with its own handles. */
#ifndef RCAP_FORMAT_INPUT_TABLE_H
#define RCAP_FORMAT_INPUT_TABLE_H

#include "format/input_ops.h"

/* Sets the program's one entry besides the local one. Call it before any thread starts. */
void input_ops_register(const struct input_ops *ops);

/* A name that begins with no entry's scheme is a local one, even if it has "://" in it. */
const struct input_ops *input_ops_for(const char *name);

/* Returns 0, or -1 with errno and the handle closed. */
int input_handle_open(struct input_handle *handle, const char *name, bool in_order);
/* Keeps errno. It does nothing to a handle that is zeroed or closed. */
void input_handle_close(struct input_handle *handle);

/* As stat(). */
int input_stat(const char *name, struct stat *status);
bool input_exists(const char *name);
/* Reads the first bytes of a file. Returns how many, or -1 with errno. */
ssize_t input_read_start(const char *name, void *to, size_t bytes);
/* Asks `is_locked` about the file's descriptor. False if it cannot be opened. */
bool input_is_locked(const char *name, bool (*is_locked)(int fd));

#endif
