/*
 * However clients split, overrun or abandon their requests, each one that waits gets the whole
 * answer to its own first line, and no descriptor is left behind.
 *
 * The input is a list of steps: a deed, a client, and for a send a count and the bytes.
 */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "engine/process/control.h"
#include "tests/fuzz/support/fuzz.h"

/* The server's limits: past them it cuts a request, and evicts a client. */
enum { REQUEST_BYTES = 127, SERVED_MAX = 16 };
/* A long answer is more than a socket holds. */
enum { CLIENTS = 20, STEPS_MAX = 100, LONG_ANSWER_BYTES = 300000 };
enum deed { DEED_SEND, DEED_SERVE, DEED_RECEIVE, DEED_SHUT, DEED_CLOSE, DEEDS };

struct client {
	int fd;							 /* -1 unless connected */
	char sent[REQUEST_BYTES + 1], answer[2 * REQUEST_BYTES]; /* the start of each */
	size_t sent_bytes, answer_bytes;
	bool ended;
};

struct scene {
	struct control *control;
	struct sockaddr_un address;
	struct client clients[CLIENTS];
	unsigned connections;
};

/* Echoes the request. Its first letter may ask for a failure with no text, or a long answer. */
static struct reply answer(void *context, const char *request)
{
	size_t count = strlen(request), padded = *request == 'm' ? LONG_ANSWER_BYTES : count;
	char *text;

	(void)context;
	require(count <= REQUEST_BYTES && !strpbrk(request, "\r\n"));
	if (*request == '!')
		return (struct reply){ 0 };
	text = calloc(1, padded + 1);
	require(text);
	memset(stpcpy(text, request), ' ', padded - count);
	return (struct reply){ true, text };
}

static void client_connect(struct scene *scene, struct client *client)
{
	*client = (struct client){ .fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0) };
	require(client->fd >= 0);
	require(!connect(client->fd, (struct sockaddr *)&scene->address, sizeof(scene->address)));
	scene->connections++;
	control_service(scene->control, answer, NULL);
}

static void client_send(struct client *client, struct bytes bytes)
{
	ssize_t sent = send(client->fd, bytes.data, bytes.count, MSG_NOSIGNAL);
	size_t kept = MIN((size_t)MAX(sent, 0), REQUEST_BYTES - client->sent_bytes);

	memcpy(client->sent + client->sent_bytes, bytes.data, kept);
	client->sent_bytes += kept;
}

/* Returns whether anything came of it. */
static bool client_receive(struct client *client)
{
	static char buffer[LONG_ANSWER_BYTES];
	size_t kept = MIN(client->answer_bytes, sizeof(client->answer));
	ssize_t got = recv(client->fd, buffer, sizeof(buffer), 0);

	if (got < 0 && errno == EAGAIN)
		return false;
	client->ended = got <= 0;
	memcpy(client->answer + kept, buffer,
	       MIN((size_t)MAX(got, 0), sizeof(client->answer) - kept));
	client->answer_bytes += MAX(got, 0);
	return true;
}

static void take_step(struct scene *scene, struct bytes *input)
{
	enum deed deed = take_number(input, 1) % DEEDS;
	struct client *client = &TAKE_PICK(input, scene->clients);

	if (client->fd < 0)
		client_connect(scene, client);
	if (deed == DEED_SEND) {
		client_send(client, take_bytes(input, take_number(input, 1)));
	} else if (deed == DEED_SERVE) {
		control_service(scene->control, answer, NULL);
	} else if (deed == DEED_RECEIVE) {
		client_receive(client);
	} else if (deed == DEED_SHUT) {
		shutdown(client->fd, SHUT_WR);
	} else {
		close(client->fd);
		client->fd = -1;
	}
}

static bool server_has_work(const struct scene *scene)
{
	return poll(&(struct pollfd){ control_fd(scene->control), POLLIN, 0 }, 1, 0) == 1;
}

static void check_answer(const struct scene *scene, struct client *client)
{
	char *expected = NULL;
	struct reply reply;
	size_t bytes = 0;

	shutdown(client->fd, SHUT_WR);
	while (!client->ended) {
		if (client_receive(client))
			continue;
		require(server_has_work(scene));
		control_service(scene->control, answer, NULL);
	}
	if (client->sent_bytes) {
		client->sent[strcspn(client->sent, "\r\n")] = '\0';
		reply = answer(NULL, client->sent);
		bytes = asprintf(&expected, "%s\n%s", reply.ok ? "ok" : "error", reply.text ?: "");
		free(reply.text);
	}
	require(client->answer_bytes == bytes ||
		(client->answer_bytes < bytes && scene->connections > SERVED_MAX));
	require(!memcmp(client->answer, expected ?: "",
			MIN(client->answer_bytes, sizeof(client->answer))));
	free(expected);
	close(client->fd);
}

/* A leak among the first few would change this. */
static int sum_free_descriptors(void)
{
	int fds[8], sum = 0;

	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		sum += fds[i] = dup(STDERR_FILENO);
	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		close(fds[i]);
	return sum;
}

void fuzz_one(struct bytes input)
{
	struct scene scene = { .address.sun_family = AF_UNIX };
	int free_descriptors = sum_free_descriptors();
	char path[PATH_MAX];
	struct error err;

	scene.control = control_open(scratch_path(path, "control"), NULL, &err);
	require(scene.control);
	memcpy(scene.address.sun_path, path, strlen(path));
	for (unsigned i = 0; i < CLIENTS; i++)
		scene.clients[i].fd = -1;
	for (unsigned i = 0; i < STEPS_MAX && input.count; i++)
		take_step(&scene, &input);
	for (unsigned i = 0; i < CLIENTS; i++)
		if (scene.clients[i].fd >= 0)
			check_answer(&scene, &scene.clients[i]);
	/* One turn may still read from a client that has left, and the next must drop it. */
	control_service(scene.control, answer, NULL);
	control_service(scene.control, answer, NULL);
	require(!server_has_work(&scene));
	control_close(scene.control);
	require(sum_free_descriptors() == free_descriptors);
}
