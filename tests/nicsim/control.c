#include "control.h"

#include <err.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "state.h"

enum { LINE_BYTES = 128, NUMBERS_MAX = 2, PATIENCE_S = 10, BURST_FRAMES_MAX = 1 << 22 };

struct request {
	int fd;
	int given_fd; /* or -1 */
	FILE *reply;
	uint64_t numbers[NUMBERS_MAX];
	unsigned count;
};

union fds_message {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(VIEW_FDS * sizeof(int))];
};

static ssize_t fds_send(int socket_fd, const char *text, const int *fds, size_t count)
{
	union fds_message extra = { .header = { .cmsg_len = CMSG_LEN(count * sizeof(int)),
						.cmsg_level = SOL_SOCKET,
						.cmsg_type = SCM_RIGHTS } };
	struct iovec part = { (void *)text, strlen(text) };
	struct msghdr message = { .msg_iov = &part,
				  .msg_iovlen = 1,
				  .msg_control = &extra,
				  .msg_controllen = CMSG_SPACE(count * sizeof(int)) };

	memcpy(CMSG_DATA(&extra.header), fds, count * sizeof(int));
	return sendmsg(socket_fd, &message, MSG_NOSIGNAL);
}

/* Reads a line, which must come in one piece. Returns whether `count` descriptors came with it. */
static bool fds_receive(int socket_fd, char line[LINE_BYTES], int *fds, size_t count)
{
	union fds_message extra = { 0 };
	struct iovec part = { line, LINE_BYTES - 1 };
	struct msghdr message = { .msg_iov = &part,
				  .msg_iovlen = 1,
				  .msg_control = &extra,
				  .msg_controllen = CMSG_LEN(count * sizeof(int)) };

	memset(line, 0, LINE_BYTES);
	if (recvmsg(socket_fd, &message, MSG_CMSG_CLOEXEC) <= 0 ||
	    extra.header.cmsg_len != CMSG_LEN(count * sizeof(int)))
		return false;
	memcpy(fds, CMSG_DATA(&extra.header), count * sizeof(int));
	return true;
}

static int socket_make(const char *path, struct sockaddr_un *address)
{
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	if (strlen(path) >= sizeof(address->sun_path))
		errx(EXIT_OWN_FAILURE, "%s is too long for a socket's path", path);
	memcpy(address->sun_path, path, strlen(path));
	return (int)must(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "cannot make a socket");
}

void control_open(struct control *control, struct nic *nic, const char *path)
{
	struct sockaddr_un address;
	mode_t mask;

	*control = (struct control){ .nic = nic, .path = path, .fd = -1, .waiting_fd = -1 };
	if (!path)
		return;
	control->fd = socket_make(path, &address);
	mask = umask(0077);
	must(bind(control->fd, (struct sockaddr *)&address, sizeof(address)), "cannot make %s",
	     path);
	umask(mask);
	must(listen(control->fd, SOMAXCONN), "cannot listen on %s", path);
}

void control_close(struct control *control)
{
	if (control->path)
		unlink(control->path);
}

void control_join(const char *path)
{
	struct sockaddr_un address;
	int fd = socket_make(path, &address), listener, fds[VIEW_FDS];
	char line[LINE_BYTES];

	must(connect(fd, (struct sockaddr *)&address, sizeof(address)), "cannot reach %s", path);
	listener = seam_install();
	must(fds_send(fd, "join\n", &listener, 1), "cannot write to %s", path);
	if (!fds_receive(fd, line, fds, VIEW_FDS))
		errx(EXIT_OWN_FAILURE, "the model at %s did not let this process join: %s", path,
		     line);
	view_import(fds);
}

/* Each command returns an error text or NULL. One that prints nothing is answered with {}. */

static const char *do_state(struct control *control, struct request *request)
{
	state_print(request->reply, control->nic);
	return NULL;
}

static const char *do_commands(struct control *control, struct request *request)
{
	fprintf(request->reply, "{\"commands\":[%s]}", journal_text(&control->nic->commands));
	return NULL;
}

static const char *do_hold(struct control *control, struct request *request)
{
	(void)request;
	control->nic->is_held = true;
	return NULL;
}

static const char *do_release(struct control *control, struct request *request)
{
	uint64_t limit = request->count ? request->numbers[0] : BURST_FRAMES_MAX;

	fprintf(request->reply, "{\"frames\":%" PRIu64 "}", nic_move_burst(control->nic, limit));
	if (!request->count)
		control->nic->is_held = false;
	return NULL;
}

static const char *do_lossless(struct control *control, struct request *request)
{
	control->nic->is_lossless = request->numbers[0];
	return NULL;
}

static const char *do_out_of_buffer(struct control *control, struct request *request)
{
	if (request->numbers[0] > UINT32_MAX)
		return "the counter has 32 bits";
	control->nic->out_of_buffer = request->numbers[0];
	nic_flush(control->nic);
	return NULL;
}

static const char *do_settle(struct control *control, struct request *request)
{
	control->waiting_fd = request->fd;
	return NULL;
}

static const char *do_fast_forward(struct control *control, struct request *request)
{
	uint64_t wqes_short = request->numbers[0], cqes_short = request->numbers[1];

	if (wqes_short > WQE_COUNTER_MASK || cqes_short > CQ_INDEX_MASK ||
	    !(wqes_short | cqes_short))
		return "give a distance within 16 bits, one within 24 bits, or both";
	if (!forward_start(&control->forward, control->nic, wqes_short, cqes_short))
		return "no rule leads to a striding queue";
	control->is_forwarding = true;
	control->waiting_fd = request->fd;
	return NULL;
}

static const char *do_join(struct control *control, struct request *request)
{
	int fds[VIEW_FDS];

	if (request->given_fd < 0)
		return "join is for nicsim --join";
	if (control->listener_count == LISTENERS_MAX)
		return "too many processes have joined";
	control->listeners[control->listener_count++] = request->given_fd;
	request->given_fd = -1;
	view_export(fds);
	fds_send(request->fd, " ", fds, VIEW_FDS);
	for (int i = 0; i < VIEW_FDS; i++)
		close(fds[i]);
	return NULL;
}

static const struct {
	const char *name;
	unsigned numbers_min, numbers_max;
	const char *(*run)(struct control *control, struct request *request);
} commands[] = {
	{ "state", 0, 0, do_state },	   { "commands", 0, 0, do_commands },
	{ "hold", 0, 0, do_hold },	   { "release", 0, 1, do_release },
	{ "lossless", 1, 1, do_lossless }, { "out-of-buffer", 1, 1, do_out_of_buffer },
	{ "settle", 0, 0, do_settle },	   { "fast-forward", 2, 2, do_fast_forward },
	{ "join", 0, 0, do_join },
};

static const char *line_run(struct control *control, struct request *request, char *line)
{
	char *rest;
	const char *name = strtok_r(line, " \r\n", &rest), *word;

	while (name && (word = strtok_r(NULL, " \r\n", &rest)))
		if (request->count == NUMBERS_MAX ||
		    !number_parse(word, &request->numbers[request->count++]))
			return "arguments are at most two whole numbers";
	for (size_t i = 0; name && i < COUNT_OF(commands); i++) {
		if (strcmp(name, commands[i].name) != 0)
			continue;
		if (request->count < commands[i].numbers_min ||
		    request->count > commands[i].numbers_max)
			return "wrong number of arguments";
		return commands[i].run(control, request);
	}
	return "no such command";
}

void control_serve(struct control *control)
{
	struct request request = { .fd = accept4(control->fd, NULL, NULL, SOCK_CLOEXEC),
				   .given_fd = -1 };
	struct timeval patience = { .tv_sec = PATIENCE_S };
	char line[LINE_BYTES], *text = NULL;
	const char *error;
	size_t bytes = 0;

	if (request.fd < 0)
		return;
	setsockopt(request.fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	setsockopt(request.fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	fds_receive(request.fd, line, &request.given_fd, 1);
	/* Whatever the sender did before it asked must show in the answer. */
	contexts_reap(control->nic);
	netdev_refresh(&control->nic->netdev);
	request.reply = open_memstream(&text, &bytes);
	if (!request.reply)
		err(EXIT_OWN_FAILURE, "cannot start a reply");
	error = line_run(control, &request, line);
	if (error)
		fprintf(request.reply, "{\"error\":\"%s\"}", error);
	fclose(request.reply);
	if (control->waiting_fd != request.fd) {
		dprintf(request.fd, "%s\n", bytes ? text : "{}");
		close(request.fd);
	}
	if (request.given_fd >= 0)
		close(request.given_fd);
	free(text);
}

void control_end_wait(struct control *control)
{
	forward_stop(&control->forward);
	control->is_forwarding = false;
	close(control->waiting_fd);
	control->waiting_fd = -1;
}

void control_note_settled(struct control *control)
{
	if (control->waiting_fd < 0)
		return;
	dprintf(control->waiting_fd, "{}\n");
	control_end_wait(control);
}

bool control_step_forward(struct control *control)
{
	enum forward_result result = forward_step(&control->forward, control->nic);

	if (result == FORWARD_MOVED || result == FORWARD_WAITING)
		return result == FORWARD_MOVED;
	if (result == FORWARD_DONE)
		dprintf(control->waiting_fd, "{\"frames\":%" PRIu64 "}\n", control->forward.frames);
	else
		dprintf(control->waiting_fd, "{\"error\":\"a queue failed or lost its rule\"}\n");
	control_end_wait(control);
	return true;
}
