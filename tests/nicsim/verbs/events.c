#include "tests/nicsim/verbs/events.h"

#include <errno.h>
#include <fcntl.h>
#include <rdma/ib_user_verbs.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { PIPE_BYTES = 65536 };

int events_open(const struct caller *caller, int *write_fd)
{
	int ends[2], number;

	if (pipe2(ends, O_CLOEXEC))
		return -errno;
	fcntl(ends[1], F_SETFL, O_NONBLOCK);
	number = caller_give_fd(caller, ends[0], -1);
	close(ends[0]);
	if (number < 0)
		close(ends[1]);
	else
		*write_fd = ends[1];
	return number;
}

bool events_send_completion(int fd, uint64_t cookie)
{
	struct ib_uverbs_comp_event_desc event = { cookie };

	return write(fd, &event, sizeof(event)) > 0;
}

bool events_send_async(int fd, uint64_t cookie, unsigned type)
{
	struct ib_uverbs_async_event_desc event = { .element = cookie, .event_type = type };

	return write(fd, &event, sizeof(event)) > 0;
}

unsigned events_withdraw(int fd, uint64_t cookie, size_t record_bytes)
{
	char path[32], records[PIPE_BYTES];
	unsigned withdrawn = 0;
	ssize_t bytes;
	int reader;

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	reader = (int)must(open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC), "cannot reopen a pipe");
	bytes = read(reader, records, sizeof(records));
	for (ssize_t at = 0; at < bytes; at += (ssize_t)record_bytes) {
		if (!memcmp(records + at, &cookie, sizeof(cookie)))
			withdrawn++;
		else
			must(write(fd, records + at, record_bytes), "cannot put an event back");
	}
	close(reader);
	return withdrawn;
}
