/*
 * The server runs on the control thread, so it must never block: every socket is non-blocking, and
 * a client's request and reply are kept until they are complete. Owners (root, and the user that
 * rcap runs as) and other members of the group have separate slots, and members get one answer per
 * turn, so that a flood of `rcap status` cannot hold up a reload.
 */
#include "engine/process/control.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/guard/guard.h"

/* Owners and members have CLIENTS_MAX slots each. */
enum { CLIENTS_MAX = 16, ACCEPTS_PER_TURN = 256, REQUEST_MAX = 128, ANSWER_TIMEOUT_S = 120 };

#define GROUP "rcap"
#define NO_GROUP ((gid_t)-1)
#define OWNERS_ONLY "only root and the user that rcap runs as may reload, rotate or trigger"

#define OK_LINE "ok\n"
#define ERROR_LINE "error\n"

struct client {
	int fd; /* -1 if the slot is free */
	uid_t uid;
	uint64_t arrival;
	char request[REQUEST_MAX];
	size_t request_bytes;
	char *reply;
	size_t reply_bytes, sent_bytes;
};

struct control {
	struct sockaddr_un address;
	int listener, epoll_fd;
	bool bound;
	uint64_t arrivals;
	unsigned next_member;
	struct client owners[CLIENTS_MAX], members[CLIENTS_MAX];
};

static void remove_socket(const char *path)
{
	guard_remove(path, (struct guard_cause){ FILE_SOCKET, "nobody listens on it", NULL }, NULL);
}

static int set_address(struct sockaddr_un *address, const char *path, struct error *err)
{
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	if (!*path || strlen(path) >= sizeof(address->sun_path))
		return fail(err, 0, "give --control a shorter path",
			    "the control socket's path '%s' must have 1 to %zu bytes", path,
			    sizeof(address->sun_path) - 1);
	memcpy(address->sun_path, path, strlen(path));
	return 0;
}

static int connect_to(const struct sockaddr_un *address)
{
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), code;
	struct timeval timeout = { .tv_sec = ANSWER_TIMEOUT_S };

	if (fd < 0)
		return -1;
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
	if (!connect(fd, (const struct sockaddr *)address, sizeof(*address)))
		return fd;
	code = errno;
	close(fd);
	errno = code;
	return -1;
}

/* A killed rcap leaves its socket behind. One that refuses connections has no listener. */
static void remove_if_stale(const struct sockaddr_un *address)
{
	struct stat status;
	int fd;

	if (lstat(address->sun_path, &status) || !S_ISSOCK(status.st_mode))
		return;
	fd = connect_to(address);
	if (fd >= 0)
		close(fd);
	else if (errno == ECONNREFUSED)
		remove_socket(address->sun_path);
}

/*
 * The group that may ask for statistics. Only root and the service open their socket to it: a
 * capture that an ordinary member runs stays private.
 */
static gid_t find_group(void)
{
	const struct group *group = getgrnam(GROUP);

	return group && (!geteuid() || getegid() == group->gr_gid) ? group->gr_gid : NO_GROUP;
}

/*
 * It works through a descriptor, since root may be in a directory where another user could swap the
 * name for a link. chown() is called only if it would change something, because the service's
 * sandbox forbids it. The owner changes last, since root in a container lacks CAP_FOWNER.
 */
static int set_rights(const char *path, mode_t mode, uid_t uid, gid_t gid)
{
	int fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC), result = -1, code;
	struct stat status;
	char name[32];

	if (fd < 0)
		return -1;
	snprintf(name, sizeof(name), "/proc/self/fd/%d", fd);
	errno = EEXIST;
	if (!fstat(fd, &status) && (status.st_mode & S_IFMT) == (mode & S_IFMT) &&
	    (gid == NO_GROUP || status.st_gid == gid || !chown(name, (uid_t)-1, gid)) &&
	    (status.st_mode == mode || !chmod(name, mode & ~(mode_t)S_IFMT)))
		result = status.st_uid == uid ? 0 : chown(name, uid, NO_GROUP);
	code = errno;
	close(fd);
	errno = code;
	return result;
}

static int bind_socket(struct control *control, const struct identity *owner)
{
	struct sockaddr_un parent = control->address;
	const char *path = control->address.sun_path, *directory = dirname(parent.sun_path);
	uid_t uid = owner ? owner->uid : geteuid();
	gid_t group = find_group();
	bool is_service = owner && owner->gid == group;

	/* The service's own user will want the directory for its next socket. */
	if (!mkdir(directory, 0755) &&
	    set_rights(directory, S_IFDIR | 0755, is_service ? uid : geteuid(),
		       is_service ? group : NO_GROUP))
		return -1;
	remove_if_stale(&control->address);
	/* Linux gives the file the socket's mode, so it is never open to others, even briefly. */
	if (fchmod(control->listener, 0600) ||
	    bind(control->listener, (struct sockaddr *)&control->address, sizeof(control->address)))
		return -1;
	control->bound = true;
	/* Root in a user namespace may be unable to give it to the group. */
	if ((group == NO_GROUP || set_rights(path, S_IFSOCK | 0660, uid, group)) &&
	    set_rights(path, S_IFSOCK | 0600, uid, NO_GROUP))
		return -1;
	return listen(control->listener, SOMAXCONN);
}

static int poll_for(const struct control *control, int operation, int fd, uint32_t events)
{
	return epoll_ctl(control->epoll_fd, operation, fd,
			 &(struct epoll_event){ .events = events });
}

struct control *control_open(const char *path, const struct identity *owner, struct error *err)
{
	struct control *control = calloc(1, sizeof(*control));

	if (!control) {
		fail(err, errno, NULL, "cannot make the control socket %s", path);
		return NULL;
	}
	for (unsigned i = 0; i < CLIENTS_MAX; i++)
		control->owners[i].fd = control->members[i].fd = -1;
	control->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	control->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (set_address(&control->address, path, err))
		goto undo;
	if (control->listener >= 0 && control->epoll_fd >= 0 && !bind_socket(control, owner) &&
	    !poll_for(control, EPOLL_CTL_ADD, control->listener, EPOLLIN))
		return control;
	fail(err, errno, "give --control another path", "cannot make the control socket %s", path);
undo:
	control_close(control);
	return NULL;
}

static void drop_client(struct client *client)
{
	if (client->fd >= 0)
		close(client->fd);
	free(client->reply);
	*client = (struct client){ .fd = -1 };
}

void control_close(struct control *control)
{
	if (!control)
		return;
	for (unsigned i = 0; i < CLIENTS_MAX; i++) {
		drop_client(&control->owners[i]);
		drop_client(&control->members[i]);
	}
	if (control->bound)
		remove_socket(control->address.sun_path);
	if (control->listener >= 0)
		close(control->listener);
	if (control->epoll_fd >= 0)
		close(control->epoll_fd);
	free(control);
}

int control_fd(const struct control *control)
{
	return control->epoll_fd;
}

static bool is_owner(uid_t uid)
{
	return !uid || uid == geteuid();
}

static bool is_allowed(const struct client *client)
{
	return is_owner(client->uid) || !strcmp(client->request, "status") ||
	       !strcmp(client->request, "metrics");
}

/* Returns a free slot. If there is none, the user with most clients loses their oldest. */
static struct client *make_room(struct client slots[CLIENTS_MAX])
{
	struct client *loser = slots;
	unsigned most = 0;

	for (struct client *client = slots; client < slots + CLIENTS_MAX; client++) {
		unsigned held = 0;

		if (client->fd < 0)
			return client;
		for (unsigned i = 0; i < CLIENTS_MAX; i++)
			held += slots[i].uid == client->uid;
		if (held > most || (held == most && client->arrival < loser->arrival)) {
			most = held;
			loser = client;
		}
	}
	drop_client(loser);
	return loser;
}

/* Accepts many at a time, up to the first owner, who might be queued behind a flood. */
static void admit_clients(struct control *control)
{
	for (unsigned i = 0; i < ACCEPTS_PER_TURN; i++) {
		int fd = accept4(control->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
		struct ucred peer;

		if (fd < 0)
			return;
		if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }) ||
		    poll_for(control, EPOLL_CTL_ADD, fd, EPOLLIN)) {
			close(fd);
			continue;
		}
		*make_room(is_owner(peer.uid) ? control->owners : control->members) =
			(struct client){ .fd = fd,
					 .uid = peer.uid,
					 .arrival = control->arrivals++ };
		if (is_owner(peer.uid))
			return;
	}
}

/* These two return false when the connection is to be closed. */

static bool send_reply(struct client *client)
{
	ssize_t sent = send(client->fd, client->reply + client->sent_bytes,
			    client->reply_bytes - client->sent_bytes, MSG_NOSIGNAL);

	if (sent < 0)
		return errno == EAGAIN;
	client->sent_bytes += (size_t)sent;
	return client->sent_bytes < client->reply_bytes;
}

static bool serve(struct control *control, struct client *client,
		  struct reply (*answer)(void *context, const char *request), void *context)
{
	size_t room = REQUEST_MAX - 1 - client->request_bytes;
	struct reply reply;
	ssize_t got;
	int bytes;

	if (client->reply)
		return send_reply(client);
	got = recv(client->fd, client->request + client->request_bytes, room, 0);
	if (got < 0 || (!got && !client->request_bytes))
		return got < 0 && errno == EAGAIN;
	client->request_bytes += (size_t)got;
	if (got && (size_t)got < room && !memchr(client->request, '\n', client->request_bytes))
		return true;
	client->request[strcspn(client->request, "\r\n")] = '\0';
	reply = is_allowed(client)
			? answer(context, client->request)
			: (struct reply){ false, strdup("rcap: use sudo: " OWNERS_ONLY "\n") };
	bytes = asprintf(&client->reply, "%s%s", reply.ok ? OK_LINE : ERROR_LINE,
			 reply.text ? reply.text : "");
	free(reply.text);
	if (bytes < 0) {
		client->reply = NULL;
		return false;
	}
	client->reply_bytes = (size_t)bytes;
	return !poll_for(control, EPOLL_CTL_MOD, client->fd, EPOLLOUT) && send_reply(client);
}

void control_service(struct control *control,
		     struct reply (*answer)(void *context, const char *request), void *context)
{
	admit_clients(control);
	for (struct client *client = control->owners; client < control->owners + CLIENTS_MAX;
	     client++)
		if (client->fd >= 0 && !serve(control, client, answer, context))
			drop_client(client);
	/* Members take turns, one answer at a time: the thread has other work. */
	for (unsigned i = 0; i < CLIENTS_MAX; i++) {
		struct client *client = &control->members[control->next_member++ % CLIENTS_MAX];
		bool had_reply = client->reply, goes_on, was_answered;

		if (client->fd < 0)
			continue;
		goes_on = serve(control, client, answer, context);
		was_answered = !had_reply && client->reply;
		if (!goes_on)
			drop_client(client);
		if (was_answered)
			break;
	}
}

static int read_reply(FILE *stream, struct reply *reply)
{
	char verdict[sizeof(ERROR_LINE)];
	size_t capacity = 0;

	errno = ECONNRESET;
	if (!fgets(verdict, sizeof(verdict), stream))
		return -1;
	reply->ok = !strcmp(verdict, OK_LINE);
	if (getdelim(&reply->text, &capacity, '\0', stream) >= 0)
		return 0;
	free(reply->text);
	reply->text = ferror(stream) ? NULL : strdup("");
	return reply->text ? 0 : -1;
}

int control_ask(const char *path, const char *request, struct reply *reply, struct error *err)
{
	struct sockaddr_un address;
	char line[REQUEST_MAX];
	int fd, result = 0;
	FILE *stream;

	*reply = (struct reply){ 0 };
	if (set_address(&address, path, err))
		return -1;
	if ((fd = connect_to(&address)) < 0)
		return fail(err, errno,
			    errno == EACCES
				    ? "use sudo, or join group " GROUP
				      " for rcap status; " OWNERS_ONLY
				    : "is `rcap run` running? --control names another socket",
			    "cannot connect to %s", path);
	snprintf(line, sizeof(line), "%s\n", request);
	stream = fdopen(fd, "r");
	if (!stream || send(fd, line, strlen(line), MSG_NOSIGNAL) < 0 || read_reply(stream, reply))
		result = fail(err, errno == EAGAIN ? ETIMEDOUT : errno, NULL, "no answer on %s",
			      path);
	if (stream)
		fclose(stream);
	else
		close(fd);
	return result;
}
