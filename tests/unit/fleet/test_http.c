/* The HTTP client, against a scripted server on loopback. tests/system/fleet has those with TLS. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "fleet/http/http.h"

#include <cmocka.h>

#define OK_WITH(length) "HTTP/1.1 200 OK\r\nContent-Length: " #length "\r\n\r\n"
#define CHUNKED "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"

enum { STEPS_MAX = 4, REQUEST_MAX = 1024 };

struct step {
	const char *until; /* how the request ends */
	const char *answer;
	size_t filler_bytes; /* sent after the answer */
	enum { THEN_GO_ON, THEN_CLOSE, THEN_WAIT, THEN_CANCEL } then;
};

static struct {
	int listener;
	char url[64];
	pthread_t thread;
	struct step steps[STEPS_MAX];
	char requests[STEPS_MAX][REQUEST_MAX];
	unsigned connections;
} server;

static struct http_response response;
static struct error err;

static void *serve(void *unused)
{
	int fd = -1;

	for (size_t i = 0; i < STEPS_MAX && server.steps[i].answer; i++) {
		const struct step *step = &server.steps[i];
		char *request = server.requests[i], byte;

		if (fd < 0 && ++server.connections)
			fd = accept(server.listener, NULL, NULL);
		for (size_t got = 0; got < REQUEST_MAX - 1 &&
				     !strstr(request, step->until ?: "\r\n\r\n") &&
				     read(fd, request + got, 1) == 1;)
			got++;
		send(fd, step->answer, strlen(step->answer), MSG_NOSIGNAL);
		for (size_t sent = 0; sent < step->filler_bytes; sent += KIB)
			send(fd, (char[KIB]){ 0 }, KIB, MSG_NOSIGNAL);
		if (step->then == THEN_CANCEL)
			http_cancel();
		while (step->then >= THEN_WAIT && read(fd, &byte, 1) > 0)
			;
		if (step->then != THEN_GO_ON && !close(fd))
			fd = -1;
	}
	if (fd >= 0)
		close(fd);
	return unused;
}

static void start(const struct step steps[STEPS_MAX])
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };

	memset(&server, 0, sizeof(server));
	memcpy(server.steps, steps, sizeof(server.steps));
	server.listener = socket(AF_INET, SOCK_STREAM, 0);
	assert_false(bind(server.listener, &address, sizeof(address)) ||
		     listen(server.listener, 4) ||
		     getsockname(server.listener, &address, &(socklen_t){ sizeof(address) }));
	snprintf(server.url, sizeof(server.url), "http://127.0.0.1:%u/a/../b?token=hunter2",
		 ntohs(address.sin_port));
	assert_int_equal(pthread_create(&server.thread, NULL, serve, NULL), 0);
}

#define START(...) start((const struct step[STEPS_MAX]){ __VA_ARGS__ })
#define PERFORM(...) \
	http_perform(&(struct http_request){ .url = server.url, __VA_ARGS__ }, &response, &err)

static void finish(void)
{
	pthread_join(server.thread, NULL);
	close(server.listener);
}

static void assert_has(const char *text, const char *part)
{
	if (!strstr(text, part))
		fail_msg("'%s' is not in '%s'", part, text);
}

static void assert_failed(int result, const char *why, bool is_transient)
{
	assert_int_equal(result, -1);
	assert_has(err.what, why);
	assert_null(strstr(err.what, "hunter2"));
	assert_int_equal(response.is_transient, is_transient);
}

static void test_one_connection_serves_each_method(void **state)
{
	(void)state;
	START({ .answer = "HTTP/1.1 100 Continue\r\nETag: early\r\n\r\n"
			  "HTTP/1.1 206 Partial\r\nETag-Old: no\r\netag: \t\"x\" \r\n"
			  "Content-Length: 5\r\n\r\nhello" },
	      { .answer = OK_WITH(0), .until = "sent" }, { .answer = OK_WITH(900) },
	      { .answer = "HTTP/1.1 503 Slow\r\nContent-Length: 4\r\n\r\nbusy" });
	assert_int_equal(PERFORM(.headers = (const char *[]){ "Range: bytes=0-4", NULL }), 0);
	assert_int_equal(response.status, 206);
	assert_string_equal(response.body, "hello");
	assert_string_equal(http_response_header(&response, "ETag"), "\"x\"");
	assert_int_equal(PERFORM(.method = "PUT", .body = "sent and not", .body_bytes = 4), 0);
	assert_null(http_response_header(&response, "ETag"));
	assert_string_equal(response.body, "");
	assert_int_equal(response.sent_bytes, 4);
	assert_int_equal(PERFORM(.method = "HEAD"), 0);
	assert_false(response.is_transient);
	assert_int_equal(PERFORM(.method = "POST"), 0);
	assert_true(response.is_transient);
	finish();
	assert_int_equal(server.connections, 1);
	assert_has(server.requests[0], "GET /a/../b?token=hunter2 HTTP/1.1\r\n");
	assert_has(server.requests[0], "\r\nRange: bytes=0-4\r\n");
	assert_has(server.requests[1], "\r\nContent-Length: 4\r\n");
	assert_null(strstr(server.requests[1], "Expect"));
	assert_has(server.requests[3], "\r\nContent-Length: 0\r\n");
}

static void test_a_body_is_not_sent_again_behind_the_callers_back(void **state)
{
	char again[REQUEST_MAX] = "";
	int fd;

	(void)state;
	START({ .answer = OK_WITH(0) }, { .until = "sent", .answer = "", .then = THEN_CLOSE });
	assert_int_equal(PERFORM(), 0);
	assert_failed(PERFORM(.method = "POST", .body = "sent", .body_bytes = 4), "no answer",
		      true);
	/* libcurl may have connected again before it gave up. */
	fcntl(server.listener, F_SETFL, O_NONBLOCK);
	if ((fd = accept(server.listener, NULL, NULL)) >= 0) {
		assert_true(recv(fd, again, sizeof(again) - 1, MSG_WAITALL) >= 0);
		close(fd);
	}
	assert_null(strstr(again, "sent"));
	finish();
}

static int refuse(struct error *error, const char *why)
{
	error_set(error, 0, NULL, "%s", why);
	return -1;
}

/* Gives a byte of the text at a time, and fails at a '!'. */
static ssize_t give(void *context, void *to, size_t bytes, struct error *error)
{
	const char **text = context;

	(void)bytes;
	if (**text == '!')
		return refuse(error, "the disk is gone");
	*(char *)to = **text;
	return **text ? ++*text, 1 : 0;
}

static void test_a_streamed_body_ends_only_if_it_is_whole(void **state)
{
	const struct step cut = { .until = "never", .answer = "", .then = THEN_CLOSE };
	const char *text = "ab";

	(void)state;
	START({ .until = "\r\n\r\nab", .answer = OK_WITH(0), .then = THEN_CLOSE });
	assert_int_equal(
		PERFORM(.method = "POST", .read_body = give, .context = &text, .body_bytes = 2), 0);
	finish();
	assert_has(server.requests[0], "\r\n\r\nab");
	START(cut, cut);
	text = "a!";
	assert_failed(
		PERFORM(.method = "POST", .read_body = give, .context = &text, .body_bytes = 2),
		"the disk is gone", false);
	text = "a";
	assert_failed(
		PERFORM(.method = "PUT", .read_body = give, .context = &text, .body_bytes = 2),
		"ended early", false);
	finish();
}

static int take(void *context, const struct http_response *head, const void *data, size_t bytes,
		struct error *error)
{
	assert_int_equal(head->status, 200);
	assert_true(data && bytes);
	return *(int *)context < 0 ? refuse(error, "the disk is full") : *(int *)context;
}

static void test_a_receiver_may_end_the_answer_and_gets_no_error_page(void **state)
{
	const struct step endless = { .answer = OK_WITH(99) "some", .then = THEN_WAIT };

	(void)state;
	START({ .answer = OK_WITH(16778240), .filler_bytes = HTTP_BODY_MAX + KIB },
	      { .answer = "HTTP/1.1 404 No\r\nContent-Length: 2\r\n\r\nno" }, endless, endless);
	assert_int_equal(PERFORM(.write_body = take, .context = &(int){ 0 }), 0);
	assert_int_equal(response.body_bytes, 0);
	assert_int_equal(PERFORM(.write_body = take, .context = &(int){ -1 }), 0);
	assert_string_equal(response.body, "no");
	assert_int_equal(PERFORM(.write_body = take, .context = &(int){ 1 }), 0);
	assert_failed(PERFORM(.write_body = take, .context = &(int){ -1 }), "is full", false);
	finish();
}

static void test_answers_that_break_off_may_be_tried_again(void **state)
{
	static const char *const answers[] = { "", OK_WITH(9) "half", CHUNKED "4\r\nhalf\r\n",
					       "HTTP/1.1 200 OK\r\nContent-Len",
					       "HTTP/1.1 200 OK\r\n" };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(answers); i++) {
		START({ .answer = answers[i], .then = THEN_CLOSE });
		assert_failed(PERFORM(), "http://127.0.0.1:", true);
		finish();
	}
}

static void test_a_silent_server_is_given_up(void **state)
{
	(void)state;
	START({ .answer = OK_WITH(9) "half", .then = THEN_WAIT });
	assert_failed(PERFORM(.stall_s = 1), "was silent for 1 s", true);
	finish();
}

static void test_what_is_kept_is_bounded(void **state)
{
	(void)state;
	START({ .answer = OK_WITH(16777216), .filler_bytes = HTTP_BODY_MAX },
	      { .answer = OK_WITH(16777217) "x", .filler_bytes = HTTP_BODY_MAX, .then = THEN_WAIT },
	      { .answer = "HTTP/1.1 502 Bad\r\n\r\n", .filler_bytes = MIB, .then = THEN_WAIT });
	assert_int_equal(PERFORM(), 0);
	assert_failed(PERFORM(), "over 16777216 bytes", false);
	assert_int_equal(PERFORM(), 0);
	assert_int_equal(response.body_bytes, HTTP_ERROR_BODY_MAX);
	assert_true(response.is_transient);
	finish();
}

static void test_only_plain_requests_are_made(void **state)
{
	(void)state;
	START({ .answer = "HTTP/1.1 307 Go\r\nLocation: /other\r\nContent-Length: 0\r\n\r\n" });
	assert_failed(PERFORM(.headers = (const char *[]){ "Key: hunter2\r\nOther: x", NULL }),
		      "cannot reach", false);
	assert_int_equal(PERFORM(), 0);
	assert_int_equal(response.status, 307);
	finish();
	snprintf(server.url, sizeof(server.url), "file:///dev/null");
	assert_failed(PERFORM(), "Unsupported protocol", false);
}

static void test_waits_double_and_end(void **state)
{
	struct http_retry retry = { 0 };
	uint64_t since_ns = clock_steady_ns();

	(void)state;
	for (unsigned i = 0; i < 3; i++)
		assert_true(http_retry_wait(&retry));
	assert_true(clock_steady_ns() - since_ns >= (24 + 48 + 96) * NS_PER_MS);
	retry.attempts = 6;
	assert_false(http_retry_wait(&retry));
	retry = (struct http_retry){ .attempts = 1, .since_ns = since_ns - 30 * NS_PER_S };
	assert_false(http_retry_wait(&retry));
}

static void *sleep_for_ever(void *ended_early)
{
	*(bool *)ended_early = !http_sleep(3600 * NS_PER_S);
	return NULL;
}

/* The last test, since there is no way back. */
static void test_cancelling_ends_requests_and_waits(void **state)
{
	bool ended_early = false;
	pthread_t sleeper;

	(void)state;
	assert_int_equal(pthread_create(&sleeper, NULL, sleep_for_ever, &ended_early), 0);
	START({ .answer = OK_WITH(9), .then = THEN_CANCEL });
	assert_failed(PERFORM(.stall_s = 3600), "no answer", false);
	assert_int_equal(err.code, ECANCELED);
	finish();
	pthread_join(sleeper, NULL);
	assert_true(ended_early);
	assert_false(http_retry_wait(&(struct http_retry){ 0 }));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_one_connection_serves_each_method),
		cmocka_unit_test(test_a_body_is_not_sent_again_behind_the_callers_back),
		cmocka_unit_test(test_a_streamed_body_ends_only_if_it_is_whole),
		cmocka_unit_test(test_a_receiver_may_end_the_answer_and_gets_no_error_page),
		cmocka_unit_test(test_answers_that_break_off_may_be_tried_again),
		cmocka_unit_test(test_a_silent_server_is_given_up),
		cmocka_unit_test(test_what_is_kept_is_bounded),
		cmocka_unit_test(test_only_plain_requests_are_made),
		cmocka_unit_test(test_waits_double_and_end),
		cmocka_unit_test(test_cancelling_ends_requests_and_waits),
	};
	int failed;

	setenv("no_proxy", "*", 1);
	if (http_start(&err))
		return 1;
	failed = cmocka_run_group_tests(tests, NULL, NULL);
	http_response_free(&response);
	http_stop();
	return failed;
}
