#include "fleet/s3/call.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "fleet/s3/refusal.h"
#include "fleet/s3/s3.h"
#include "fleet/s3/sign.h"

/* A key that is renewed on disk is in use this much later. */
#define SETTINGS_LIFE_NS (10 * NS_PER_S)
#define OUTAGE_NS (5 * NS_PER_S)

static struct {
	pthread_mutex_t lock;
	struct aws_settings settings;
	uint64_t expires_ns; /* 0 until they have been loaded */
	uint64_t outage_ends_ns;
	struct error outage;
	struct http_peer peer;
} shared = { .lock = PTHREAD_MUTEX_INITIALIZER };

static _Atomic uint64_t answers;
static atomic_bool gives_up_early;

/* What one attempt sends, apart from its body. */
struct signed_request {
	char *path, *query, *url, *authorization;
	char host[sizeof("host: .") + S3_BUCKET_MAX + URL_HOST_MAX];
	char date[sizeof("x-amz-date: 20260102T030405Z")];
	char payload[sizeof("x-amz-content-sha256: ") + SHA256_TEXT_MAX];
	char token[sizeof("x-amz-security-token: ") + SESSION_TOKEN_MAX];
	const char *headers[SIGNED_HEADERS_MAX + 2];
};

static void note_peer(const struct http_response *response)
{
	pthread_mutex_lock(&shared.lock);
	shared.peer = response->peer;
	pthread_mutex_unlock(&shared.lock);
}

struct http_peer s3_last_peer(void)
{
	struct http_peer peer;

	pthread_mutex_lock(&shared.lock);
	peer = shared.peer;
	pthread_mutex_unlock(&shared.lock);
	return peer;
}

/* A file may be unreadable while it is being renewed, so the old settings outlive a failure. */
static int copy_settings(struct aws_settings *settings, struct error *err)
{
	uint64_t now_ns = clock_steady_ns();
	bool known;

	pthread_mutex_lock(&shared.lock);
	if (now_ns >= shared.expires_ns && !aws_settings_load(settings, err)) {
		shared.settings = *settings;
		shared.expires_ns = now_ns + SETTINGS_LIFE_NS;
	}
	*settings = shared.settings;
	known = shared.expires_ns;
	pthread_mutex_unlock(&shared.lock);
	return known ? 0 : -1;
}

int s3_start(struct error *err)
{
	struct aws_settings settings;

	return copy_settings(&settings, err);
}

/* A bucket with a dot in its name would not match AWS's wildcard certificate. */
static bool has_bucket_in_host(const struct aws_settings *settings, const char *bucket)
{
	if (settings->addressing != ADDRESSING_AUTO)
		return settings->addressing == ADDRESSING_VIRTUAL;
	return !settings->has_endpoint &&
	       !bucket[strspn(bucket, "abcdefghijklmnopqrstuvwxyz0123456789-")];
}

static char *encode_query(const struct s3_parameter *query)
{
	const char *separator = "";
	bool whole = true;
	size_t bytes;
	char *text;
	FILE *out = open_memstream(&text, &bytes);

	if (!out)
		return NULL;
	for (size_t i = 0; i < CALL_PARAMETERS_MAX; i++) {
		char *value;

		if (!query[i].value)
			continue;
		value = url_encode(query[i].value, false);
		whole &= value && fprintf(out, "%s%s=%s", separator, query[i].name, value) > 0;
		separator = "&";
		free(value);
	}
	if (!fclose(out) && whole)
		return text;
	free(text);
	return NULL;
}

static bool address(struct signed_request *request, const struct s3_call *call,
		    const struct aws_settings *settings)
{
	const struct http_url *endpoint = &settings->endpoint;
	const char *bucket = call->name->bucket;
	bool in_host = has_bucket_in_host(settings, bucket);
	char *key = url_encode(call->is_on_bucket ? "" : call->name->key, true);

	snprintf(request->host, sizeof(request->host), "host: %s%s%s", in_host ? bucket : "",
		 in_host ? "." : "", endpoint->host);
	if (!key || asprintf(&request->path, "%s/%s%s%s", endpoint->path, in_host ? "" : bucket,
			     in_host || !*key ? "" : "/", key) < 0)
		request->path = NULL;
	free(key);
	request->query = encode_query(call->query);
	if (!request->path || !request->query ||
	    asprintf(&request->url, "%s://%s%s%s%s", endpoint->scheme,
		     request->host + strlen("host: "), request->path, *request->query ? "?" : "",
		     request->query) < 0)
		request->url = NULL;
	return request->url;
}

static bool sign(struct signed_request *request, const struct s3_call *call,
		 const struct aws_settings *settings)
{
	struct sign_request signing = { .method = call->http.method ?: "GET",
					.path = request->path,
					.query = request->query,
					.headers = request->headers,
					.time = request->date + strlen("x-amz-date: "),
					.payload_sha256 =
						call->payload_sha256 ?: SHA256_OF_NOTHING };
	const char **header = request->headers;
	time_t now = time(NULL);
	struct tm utc;

	strftime(request->date, sizeof(request->date), "x-amz-date: %Y%m%dT%H%M%SZ",
		 gmtime_r(&now, &utc));
	snprintf(request->payload, sizeof(request->payload), "x-amz-content-sha256: %s",
		 signing.payload_sha256);
	snprintf(request->token, sizeof(request->token), "x-amz-security-token: %s",
		 settings->token);
	*header++ = request->host;
	*header++ = request->date;
	*header++ = request->payload;
	if (*settings->token)
		*header++ = request->token;
	for (size_t i = 0; i < CALL_HEADERS_MAX; i++)
		if (call->headers[i])
			*header++ = call->headers[i];
	request->authorization = sign_authorization(&signing, settings);
	*header = request->authorization;
	return request->authorization;
}

static int send_signed(struct s3_call *call, const struct aws_settings *settings, struct error *err)
{
	struct signed_request request = { 0 };
	struct http_request http = call->http;
	int result;

	if (address(&request, call, settings) && sign(&request, call, settings)) {
		http.ca_file = settings->ca_file;
		http.url = request.url;
		http.headers = request.headers;
		result = http_perform(&http, &call->response, err);
		note_peer(&call->response);
		answers += call->response.status != 0;
	} else {
		result = fail(err, errno, NULL, "the request cannot be signed");
	}
	free(request.path);
	free(request.query);
	free(request.url);
	free(request.authorization);
	return result;
}

int s3_call_garbled(struct s3_call *call, struct error *err, const char *cause)
{
	call->is_garbled = true;
	return fail(err, EIO, NULL, "the store's answer %s", cause);
}

/* A store may send a 200, and only then find that it has failed. */
static int judge(struct s3_call *call, const struct aws_settings *settings, struct error *err)
{
	struct http_response *response = &call->response;
	bool has_body = response->body_bytes > strspn(response->body, " \r\n");
	const char *root;

	if (has_body)
		s3_answer_parse(&call->answer, response->body, response->body_bytes);
	root = call->answer.root ?: "";
	if (response->status / 100 != 2 || !strcmp(root, "Error")) {
		response->is_transient |= s3_refusal_is_transient(response, &call->answer);
		return s3_refusal_explain(response, &call->answer, settings, err);
	}
	if (call->root ? strcmp(root, call->root) != 0 : has_body)
		return s3_call_garbled(call, err, "is cut short, or is not that of an S3 store");
	return call->judge ? call->judge(call->http.context, err) : 0;
}

static int attempt(struct s3_call *call, struct error *err)
{
	struct aws_settings settings;

	s3_call_free(call);
	if (copy_settings(&settings, err) ||
	    (call->prepare && call->prepare(call->http.context, err)) ||
	    send_signed(call, &settings, err))
		return -1;
	return judge(call, &settings, err);
}

/* Puts the object's name first, and keeps only the codes that s3.h promises. */
static int name_object(const struct s3_call *call, struct error *err)
{
	struct error cause = *err;
	char text[ERROR_TEXT_MAX];
	int code = http_is_cancelled() ? ECANCELED : cause.code;

	/* Without an answer, ENOENT and EACCES are about some file of our own. */
	if (code == ECANCELED || code == ESTALE ||
	    (call->response.status && (code == ENOENT || code == EACCES)))
		cause.code = 0;
	else
		code = EIO;
	if (cause.code == EIO)
		cause.code = 0;
	return fail(err, code, cause.remedy, "cannot %s %s: %s", call->action, call->name->url,
		    error_text(&cause, text));
}

static bool is_in_outage(struct error *err)
{
	bool is_out;

	pthread_mutex_lock(&shared.lock);
	if ((is_out = clock_steady_ns() < shared.outage_ends_ns))
		*err = shared.outage;
	pthread_mutex_unlock(&shared.lock);
	return is_out;
}

static void note_outage(const struct error *err)
{
	pthread_mutex_lock(&shared.lock);
	shared.outage = *err;
	shared.outage_ends_ns = clock_steady_ns() + OUTAGE_NS;
	pthread_mutex_unlock(&shared.lock);
}

int s3_call_make(struct s3_call *call, struct error *err)
{
	struct http_retry retry = { 0 };
	uint64_t answers_before = answers;

	while (!is_in_outage(err)) {
		if (!attempt(call, err))
			return 0;
		if (!call->response.is_transient && !call->is_garbled)
			break;
		if (http_retry_wait(&retry))
			continue;
		if (gives_up_early && answers == answers_before)
			note_outage(err);
		break;
	}
	return name_object(call, err);
}

void s3_call_free(struct s3_call *call)
{
	http_response_free(&call->response);
	s3_answer_free(&call->answer);
	call->is_garbled = false;
}

bool s3_call_met(const struct s3_call *call, const char *code)
{
	return call->answer.code && !strcmp(call->answer.code, code);
}

void s3_calls_give_up_early(void)
{
	gives_up_early = true;
}
