#include "tests/nicsim/control.h"

#include <err.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "tests/nicsim/host/view.h"
#include "tests/nicsim/state.h"

enum { LINE_BYTES = 4096, NUMBERS_MAX = 2, PATIENCE_S = 10, BURST_FRAMES_MAX = 1 << 22 };

struct request {
	int fd;
	int given_fd; /* or -1 */
	FILE *reply;
	const char *word;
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
	listener = intercept_install();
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

static const char *do_set(struct control *control, struct request *request)
{
	struct nic *nic = control->nic;
	const char *error = switches_set(nic->switches, request->word,
					 nic->device.has_rdma ? STAGE_RUNNING : STAGE_UNPLUGGED);

	nic_tune_clock(nic);
	return error;
}

static const char *do_fail(struct control *control, struct request *request)
{
	return faults_order_failure(&control->nic->faults, request->word);
}

static const char *do_error_cqe(struct control *control, struct request *request)
{
	if (!request->numbers[0] || request->numbers[0] > UINT8_MAX)
		return "a syndrome is from 1 to 255";
	control->nic->faults.syndrome = request->numbers[0];
	return NULL;
}

static const char *do_bad_cqe(struct control *control, struct request *request)
{
	return faults_order_nonsense(&control->nic->faults, request->word) ? NULL : "no such kind";
}

static const char *do_lose(struct control *control, struct request *request)
{
	struct faults *faults = &control->nic->faults;

	if (!strcmp(request->word, "crc"))
		faults->crc = request->numbers[0];
	else if (!strcmp(request->word, "discards"))
		faults->discards = request->numbers[0];
	else if (!strcmp(request->word, "host-full"))
		faults->host_full = request->numbers[0];
	else
		return "the causes are crc, discards and host-full";
	return NULL;
}

/* The working queue with the request's number, or else the first. */
static struct rq *queue_find(const struct control *control, const struct request *request)
{
	struct rq *rq;

	TAILQ_FOREACH(rq, &control->nic->rqs, link)
		if (rq_is_working(rq) && (!request->count || rq->number == request->numbers[0]))
			break;
	return rq;
}

static const char *do_cq_error(struct control *control, struct request *request)
{
	struct rq *rq = queue_find(control, request);

	if (!rq)
		return "no such working queue";
	cq_fail(rq->cq);
	return NULL;
}

static const char *do_wq_fatal(struct control *control, struct request *request)
{
	struct rq *rq = queue_find(control, request);

	if (!rq || !rq->cookie)
		return "no such working WQ";
	rq_fail(rq);
	return NULL;
}

static const char *do_link(struct control *control, struct request *request)
{
	device_set_link(control->nic, request->numbers[0]);
	return NULL;
}

static const char *do_device(struct control *control, struct request *request)
{
	static const struct {
		const char *name;
		void (*take)(struct nic *nic);
	} steps[] = {
		{ "fail", device_fail_firmware },
		{ "unplug-rdma", device_unplug_rdma },
		{ "unplug", device_unplug },
		{ "plug", device_plug },
	};

	for (size_t i = 0; i < COUNT_OF(steps); i++) {
		if (!strcmp(request->word, steps[i].name)) {
			steps[i].take(control->nic);
			return NULL;
		}
	}
	return "the steps are fail, unplug-rdma, unplug and plug";
}

static const char *do_bond(struct control *control, struct request *request)
{
	(void)control;
	return sysfs_show_as_bond(request->word) ? NULL : "no such interface with members";
}

static const char *do_transmit(struct control *control, struct request *request)
{
	const char *hex = request->word;
	size_t digits = strspn(hex, "0123456789abcdef");
	uint8_t *frame;

	if (hex[digits] || digits % 2 || digits / 2 < ETH_HLEN)
		return "give a whole frame in lower-case hexadecimal";
	control->nic->port.roce_sent++;
	frame = frames_add(&control->nic->from_host, digits / 2);
	for (; *hex; hex += 2)
		*frame++ = strtoul((char[]){ hex[0], hex[1], 0 }, NULL, 16);
	return NULL;
}

static const struct command {
	const char *name;
	bool takes_word;
	unsigned numbers_min, numbers_max;
	const char *(*run)(struct control *control, struct request *request);
} commands[] = {
	{ "state", false, 0, 0, do_state },
	{ "commands", false, 0, 0, do_commands },
	{ "hold", false, 0, 0, do_hold },
	{ "release", false, 0, 1, do_release },
	{ "lossless", false, 1, 1, do_lossless },
	{ "out-of-buffer", false, 1, 1, do_out_of_buffer },
	{ "settle", false, 0, 0, do_settle },
	{ "fast-forward", false, 2, 2, do_fast_forward },
	{ "join", false, 0, 0, do_join },
	{ "set", true, 0, 0, do_set },
	{ "fail", true, 0, 0, do_fail },
	{ "error-cqe", false, 1, 1, do_error_cqe },
	{ "bad-cqe", true, 0, 0, do_bad_cqe },
	{ "lose", true, 1, 1, do_lose },
	{ "cq-error", false, 0, 1, do_cq_error },
	{ "wq-fatal", false, 0, 1, do_wq_fatal },
	{ "link", false, 1, 1, do_link },
	{ "device", true, 0, 0, do_device },
	{ "bond", true, 0, 0, do_bond },
	{ "transmit", true, 0, 0, do_transmit },
};

static const char *line_run(struct control *control, struct request *request, char *line)
{
	char *rest;
	const char *name = strtok_r(line, " \r\n", &rest), *word;
	const struct command *command = NULL;

	for (size_t i = 0; name && i < COUNT_OF(commands); i++)
		if (!strcmp(name, commands[i].name))
			command = &commands[i];
	if (!command)
		return "no such command";
	if (command->takes_word)
		request->word = strtok_r(NULL, " \r\n", &rest);
	while ((word = strtok_r(NULL, " \r\n", &rest)))
		if (request->count == NUMBERS_MAX ||
		    !number_parse(word, &request->numbers[request->count++]))
			return "arguments are at most two whole numbers";
	if (request->count < command->numbers_min || request->count > command->numbers_max ||
	    (command->takes_word && !request->word))
		return "wrong number of arguments";
	return command->run(control, request);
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
	device_refresh(control->nic);
	request.reply = open_memstream(&text, &bytes);
	if (!request.reply)
		err(EXIT_OWN_FAILURE, "cannot start a reply");
	error = strlen(line) == LINE_BYTES - 1 ? "the line is too long"
					       : line_run(control, &request, line);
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
