#include "format/input_table.h"

#include <errno.h>
#include <string.h>

static const struct input_ops *remote_ops;

void input_ops_register(const struct input_ops *ops)
{
	remote_ops = ops;
}

const struct input_ops *input_ops_for(const char *name)
{
	if (remote_ops && !strncmp(name, remote_ops->scheme, strlen(remote_ops->scheme)))
		return remote_ops;
	return &local_input_ops;
}

int input_handle_open(struct input_handle *handle, const char *name, bool in_order)
{
	const struct input_ops *ops = input_ops_for(name);

	*handle = (struct input_handle){ .fd = -1, .in_order = in_order };
	handle->ops = ops->open(handle, name) ? NULL : ops;
	return handle->ops ? 0 : -1;
}

void input_handle_close(struct input_handle *handle)
{
	int code = errno;

	if (handle->ops && !handle->borrowed)
		handle->ops->close(handle);
	*handle = (struct input_handle){ .fd = -1 };
	errno = code;
}

int input_stat(const char *name, struct stat *status)
{
	return input_ops_for(name)->stat(NULL, name, status);
}

bool input_exists(const char *name)
{
	return !input_stat(name, &(struct stat){ 0 });
}

ssize_t input_read_start(const char *name, void *to, size_t bytes)
{
	struct input_handle file;
	ssize_t got =
		input_handle_open(&file, name, false) ?: file.ops->read_at(&file, to, bytes, 0);

	input_handle_close(&file);
	return got;
}

bool input_is_locked(const char *name, bool (*is_locked)(int fd))
{
	struct input_handle file;
	bool locked = !input_handle_open(&file, name, false) && is_locked(file.fd);

	input_handle_close(&file);
	return locked;
}
