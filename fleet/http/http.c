#include "fleet/http/http.h"

#include <curl/curl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/array.h"
#include "base/clock.h"

enum { CONNECT_S = 10, STALL_S = 30, IDLE_HANDLES_MAX = 64, HEADERS_MAX = 256 << 10 };

#define TRUST_REMEDY "for a private CA, set SSL_CERT_FILE to the file of its certificate"

/* Each handle keeps its connections, and serves one thread at a time. */
static struct {
	pthread_mutex_t lock;
	CURL *idle[IDLE_HANDLES_MAX];
	unsigned count;
} handles = { .lock = PTHREAD_MUTEX_INITIALIZER };

struct http_transfer {
	const struct http_request *request;
	struct http_response *response;
	struct error *err;
	CURL *curl;
	struct curl_slist *headers;
	uint64_t active_ns; /* when a byte last moved, or a callback returned */
	curl_off_t moved_bytes;
	bool has_failed; /* and err says why */
	bool has_ended;	 /* early, because no more is wanted */
	bool has_stalled, has_all_headers;
	char cause[CURL_ERROR_SIZE];
};

int http_start(struct error *err)
{
	CURLcode code = curl_global_init(CURL_GLOBAL_DEFAULT);

	return code ? fail(err, 0, NULL, "cannot start libcurl: %s", curl_easy_strerror(code)) : 0;
}

void http_stop(void)
{
	while (handles.count)
		curl_easy_cleanup(handles.idle[--handles.count]);
	curl_global_cleanup();
}

static CURL *handle_take(void)
{
	CURL *curl;

	pthread_mutex_lock(&handles.lock);
	curl = handles.count ? handles.idle[--handles.count] : NULL;
	pthread_mutex_unlock(&handles.lock);
	return curl ?: curl_easy_init();
}

static void handle_return(CURL *curl)
{
	bool has_room;

	curl_easy_reset(curl);
	pthread_mutex_lock(&handles.lock);
	if ((has_room = handles.count < IDLE_HANDLES_MAX))
		handles.idle[handles.count++] = curl;
	pthread_mutex_unlock(&handles.lock);
	if (!has_room)
		curl_easy_cleanup(curl);
}

/* For "%.*s": the scheme, host and port. */
#define SERVER_OF(transfer) origin_bytes((transfer)->request->url), (transfer)->request->url

static int origin_bytes(const char *url)
{
	const char *host = strstr(url, "://");

	host = host ? host + strlen("://") : url;
	return (int)(host + strcspn(host, "/?") - url);
}

static bool append(char **text, size_t *bytes, size_t *capacity, const char *more,
		   size_t more_bytes)
{
	if (!ARRAY_RESERVE(*text, *capacity, *bytes + more_bytes + 1))
		return false;
	memcpy(*text + *bytes, more, more_bytes);
	*bytes += more_bytes;
	(*text)[*bytes] = '\0';
	return true;
}

/* These two return what makes libcurl stop. */
static size_t stop_for_memory(struct http_transfer *transfer)
{
	transfer->has_failed = fail(transfer->err, ENOMEM, NULL, "cannot keep the answer of %.*s",
				    SERVER_OF(transfer));
	return 0;
}

static size_t stop_for_length(struct http_transfer *transfer, size_t most_bytes)
{
	transfer->has_failed = fail(transfer->err, 0, NULL, "%.*s answered with over %zu bytes",
				    SERVER_OF(transfer), most_bytes);
	return 0;
}

/* Headers are kept as "name:value", each with a NUL after it. */
static size_t take_header(char *line, size_t size, size_t count, void *context)
{
	struct http_transfer *transfer = context;
	struct http_response *response = transfer->response;
	size_t bytes = strnlen(line, size * count);
	long status = 0;

	curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &status);
	if (status != response->status)
		response->header_bytes = 0; /* those were of an interim answer */
	response->status = (int)status;
	while (bytes && strchr(" \t\r\n", line[bytes - 1]))
		bytes--;
	transfer->has_all_headers |= !bytes && status >= 200;
	if (response->header_bytes + bytes > HEADERS_MAX)
		return stop_for_length(transfer, HEADERS_MAX);
	if (!append(&response->headers, &response->header_bytes, &response->header_capacity, line,
		    bytes))
		return stop_for_memory(transfer);
	response->header_bytes++;
	transfer->active_ns = clock_steady_ns();
	return size * count;
}

static size_t take_body(char *data, size_t size, size_t count, void *context)
{
	struct http_transfer *transfer = context;
	const struct http_request *request = transfer->request;
	struct http_response *response = transfer->response;
	size_t bytes = size * count;
	int result;

	if (response->status / 100 != 2) {
		transfer->has_ended = response->body_bytes + bytes > HTTP_ERROR_BODY_MAX;
		bytes = MIN(bytes, HTTP_ERROR_BODY_MAX - response->body_bytes);
	} else if (request->write_body) {
		result =
			request->write_body(request->context, response, data, bytes, transfer->err);
		transfer->active_ns = clock_steady_ns();
		transfer->has_failed = result < 0;
		transfer->has_ended = result > 0;
		return result ? 0 : bytes;
	} else if (response->body_bytes + bytes > HTTP_BODY_MAX) {
		return stop_for_length(transfer, HTTP_BODY_MAX);
	}
	if (!append(&response->body, &response->body_bytes, &response->body_capacity, data, bytes))
		return stop_for_memory(transfer);
	return transfer->has_ended ? 0 : bytes;
}

static size_t give_body(char *to, size_t size, size_t count, void *context)
{
	struct http_transfer *transfer = context;
	const struct http_request *request = transfer->request;
	uint64_t sent_bytes = transfer->response->sent_bytes;
	ssize_t bytes = (ssize_t)MIN(size * count, request->body_bytes - sent_bytes);

	if (!bytes)
		return 0;
	if (request->body)
		memcpy(to, (const char *)request->body + sent_bytes, (size_t)bytes);
	else
		bytes = request->read_body(request->context, to, (size_t)bytes, transfer->err);
	if (!bytes)
		bytes = fail(transfer->err, 0, NULL, "what was being sent to %.*s ended early",
			     SERVER_OF(transfer));
	if ((transfer->has_failed = bytes < 0))
		return CURL_READFUNC_ABORT;
	transfer->response->sent_bytes += (uint64_t)bytes;
	transfer->active_ns = clock_steady_ns();
	return (size_t)bytes;
}

/*
 * libcurl sends a request again if a kept connection ends with no answer. The server may have acted
 * on the first, so the caller must decide: the same rows twice would count twice.
 */
static int refuse_rewind(void *context, curl_off_t offset, int origin)
{
	const struct http_transfer *transfer = context;

	(void)offset;
	(void)origin;
	return transfer->response->sent_bytes ? CURL_SEEKFUNC_FAIL : CURL_SEEKFUNC_OK;
}

static unsigned stall_limit_s(const struct http_transfer *transfer)
{
	return transfer->request->stall_s ?: STALL_S;
}

/* Called at least once a second. libcurl's own limit would count the time in our callbacks. */
static int watch(void *context, curl_off_t to_receive, curl_off_t received, curl_off_t to_send,
		 curl_off_t sent)
{
	struct http_transfer *transfer = context;
	uint64_t now_ns = clock_steady_ns();

	(void)to_receive;
	(void)to_send;
	if (received + sent != transfer->moved_bytes)
		transfer->active_ns = now_ns;
	transfer->moved_bytes = received + sent;
	transfer->has_stalled = now_ns - transfer->active_ns > stall_limit_s(transfer) * NS_PER_S;
	return transfer->has_stalled || http_is_cancelled();
}

static bool add_header(struct http_transfer *transfer, const char *header)
{
	struct curl_slist *longer = curl_slist_append(transfer->headers, header);

	transfer->headers = longer ?: transfer->headers;
	return longer;
}

static const char *variable(const char *name)
{
	const char *value = getenv(name);

	return value && *value ? value : NULL;
}

/* The curl command reads these variables. The library does not. */
static CURLcode set_trust(CURL *curl, const char *ca_file)
{
	const char *usual_file = variable("CURL_CA_BUNDLE") ?: variable("SSL_CERT_FILE");
	const char *file = ca_file && *ca_file ? ca_file : usual_file;
	const char *directory = variable("SSL_CERT_DIR");
	CURLcode code = curl_easy_setopt(curl, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);

	if (!code && file)
		code = curl_easy_setopt(curl, CURLOPT_CAINFO, file);
	if (!code && directory)
		code = curl_easy_setopt(curl, CURLOPT_CAPATH, directory);
	return code;
}

static void set_method(struct http_transfer *transfer)
{
	const struct http_request *request = transfer->request;
	const char *method = request->method ?: "GET";
	CURL *curl = transfer->curl;

	curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, method);
	curl_easy_setopt(curl, CURLOPT_NOBODY, (long)!strcmp(method, "HEAD"));
	if (strcmp(method, "PUT") != 0 && strcmp(method, "POST") != 0)
		return;
	curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
	curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE, (curl_off_t)request->body_bytes);
	curl_easy_setopt(curl, CURLOPT_READFUNCTION, give_body);
	curl_easy_setopt(curl, CURLOPT_READDATA, transfer);
	curl_easy_setopt(curl, CURLOPT_SEEKFUNCTION, refuse_rewind);
	curl_easy_setopt(curl, CURLOPT_SEEKDATA, transfer);
}

static CURLcode prepare(struct http_transfer *transfer)
{
	const struct http_request *request = transfer->request;
	CURL *curl = transfer->curl;

	if (strncmp(request->url, "http://", 7) != 0 && strncmp(request->url, "https://", 8) != 0)
		return CURLE_UNSUPPORTED_PROTOCOL;
	for (const char *const *header = request->headers; header && *header; header++) {
		if (strpbrk(*header, "\r\n"))
			return CURLE_BAD_FUNCTION_ARGUMENT;
		if (!add_header(transfer, *header))
			return CURLE_OUT_OF_MEMORY;
	}
	/* Asking leave to send a body costs a round trip, or a second if the server ignores it. */
	if (!add_header(transfer, "Expect:"))
		return CURLE_OUT_OF_MEMORY;
	set_method(transfer);
	curl_easy_setopt(curl, CURLOPT_HTTPHEADER, transfer->headers);
	curl_easy_setopt(curl, CURLOPT_USERAGENT, "rcap/" RCAP_VERSION);
	curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
	curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L);
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
	curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_S);
	curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)(256 * KIB));
	curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer->cause);
	curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, take_header);
	curl_easy_setopt(curl, CURLOPT_HEADERDATA, transfer);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
	curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, watch);
	curl_easy_setopt(curl, CURLOPT_XFERINFODATA, transfer);
	curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
	return set_trust(curl, request->ca_file)
		       ?: curl_easy_setopt(curl, CURLOPT_URL, request->url);
}

/* TLS writes to the socket without MSG_NOSIGNAL, while a closed pipe should still end a command. */
static CURLcode perform_without_sigpipe(CURL *curl)
{
	sigset_t pipe_only, before;
	CURLcode code;

	sigemptyset(&pipe_only);
	sigaddset(&pipe_only, SIGPIPE);
	pthread_sigmask(SIG_BLOCK, &pipe_only, &before);
	code = curl_easy_perform(curl);
	sigtimedwait(&pipe_only, NULL, &(struct timespec){ 0 });
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return code;
}

static bool code_is_transient(CURLcode code)
{
	return code == CURLE_COULDNT_RESOLVE_HOST || code == CURLE_COULDNT_RESOLVE_PROXY ||
	       code == CURLE_COULDNT_CONNECT || code == CURLE_SSL_CONNECT_ERROR ||
	       code == CURLE_OPERATION_TIMEDOUT || code == CURLE_SEND_ERROR ||
	       code == CURLE_SEND_FAIL_REWIND || code == CURLE_RECV_ERROR ||
	       code == CURLE_GOT_NOTHING || code == CURLE_PARTIAL_FILE;
}

static int explain(struct http_transfer *transfer, CURLcode code)
{
	const char *cause = *transfer->cause ? transfer->cause : curl_easy_strerror(code);
	struct error *err = transfer->err;

	if (transfer->has_failed)
		return -1;
	if (http_is_cancelled())
		return fail(err, ECANCELED, NULL, "no answer from %.*s", SERVER_OF(transfer));
	/* libcurl would quote the proxy's URL, password and all. */
	if (strstr(cause, "Unsupported proxy"))
		return fail(err, 0, "check https_proxy, http_proxy and all_proxy",
			    "cannot reach %.*s: the proxy's URL is invalid", SERVER_OF(transfer));
	if (code == CURLE_SEND_FAIL_REWIND)
		cause = "the connection ended with no answer";
	transfer->response->is_transient = transfer->has_stalled || code_is_transient(code);
	if (transfer->has_stalled)
		return fail(err, 0, NULL, "%.*s was silent for %u s", SERVER_OF(transfer),
			    stall_limit_s(transfer));
	/* Before libcurl 7.62, an unknown CA has a code of its own. */
	if (code == CURLE_PEER_FAILED_VERIFICATION || (int)code == (int)CURLE_SSL_CACERT ||
	    code == CURLE_SSL_CACERT_BADFILE)
		return fail(err, 0, TRUST_REMEDY, "cannot trust %.*s: %s", SERVER_OF(transfer),
			    cause);
	return fail(err, 0, NULL, "%s %.*s: %s",
		    transfer->response->status ? "the answer broke off from" : "cannot reach",
		    SERVER_OF(transfer), cause);
}

static bool status_is_transient(int status)
{
	return status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504);
}

static struct http_peer peer_of(CURL *curl)
{
	struct http_peer peer = { 0 };
	const char *address = NULL;
	long port = 0;

	curl_easy_getinfo(curl, CURLINFO_PRIMARY_IP, &address);
	curl_easy_getinfo(curl, CURLINFO_PRIMARY_PORT, &port);
	snprintf(peer.address, sizeof(peer.address), "%s", address ?: "");
	peer.port = (unsigned)port;
	return peer;
}

int http_perform(const struct http_request *request, struct http_response *response,
		 struct error *err)
{
	struct http_transfer transfer = { .request = request,
					  .response = response,
					  .err = err,
					  .curl = handle_take(),
					  .active_ns = clock_steady_ns() };
	CURLcode code = CURLE_OUT_OF_MEMORY;

	http_response_free(response);
	if (transfer.curl && !http_is_cancelled() &&
	    append(&response->body, &response->body_bytes, &response->body_capacity, "", 0))
		code = prepare(&transfer) ?: perform_without_sigpipe(transfer.curl);
	if (response->status)
		response->peer = peer_of(transfer.curl);
	if (transfer.curl)
		handle_return(transfer.curl);
	curl_slist_free_all(transfer.headers);
	/* libcurl takes a connection that ends among the headers for an empty answer. */
	if (!code && !transfer.has_all_headers)
		code = CURLE_PARTIAL_FILE;
	if (code && !transfer.has_ended)
		return explain(&transfer, code);
	response->is_transient = status_is_transient(response->status);
	return 0;
}

const char *http_response_header(const struct http_response *response, const char *name)
{
	size_t bytes = strlen(name);

	for (size_t at = 0; at < response->header_bytes; at += strlen(response->headers + at) + 1) {
		const char *line = response->headers + at;

		if (!strncasecmp(line, name, bytes) && line[bytes] == ':')
			return line + bytes + 1 + strspn(line + bytes + 1, " \t");
	}
	return NULL;
}

void http_response_free(struct http_response *response)
{
	free(response->body);
	free(response->headers);
	*response = (struct http_response){ 0 };
}
