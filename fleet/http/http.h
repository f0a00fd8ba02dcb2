/*
 * The HTTP client, on libcurl. It speaks only HTTP and HTTPS, verifies TLS, follows no redirect,
 * and gives up on a server that stalls. Connections are kept for reuse. After http_start(), any
 * thread may call. Messages name the server and never a header, so credentials may go in headers.
 */
#ifndef RCAP_FLEET_HTTP_HTTP_H
#define RCAP_FLEET_HTTP_HTTP_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

enum { HTTP_BODY_MAX = 16 << 20, HTTP_ERROR_BODY_MAX = 64 << 10 };

/* The server, or the proxy before it. */
struct http_peer {
	char address[INET6_ADDRSTRLEN]; /* "" if there was no connection */
	unsigned port;
};

struct http_response {
	struct http_peer peer;
	int status; /* 0 if none came */
	/* The body, with a NUL after it, unless write_body() took it. Never NULL after success. */
	char *body;
	size_t body_bytes;
	/* Worth another try: a broken or stalled connection, or 408, 429, 500, 502, 503 or 504. */
	bool is_transient;
	uint64_t sent_bytes; /* of the body, also after a failure */

	/* The module's own. */
	char *headers;
	size_t header_bytes, header_capacity, body_capacity;
};

struct http_request {
	const char *method;	    /* NULL for GET */
	const char *url;	    /* already encoded. It is sent as it is, "/../" included */
	const char *const *headers; /* each "Name: value", then NULL; or NULL */

	/* What to send: `body`, or else what read_body() gives, or else nothing. */
	const void *body;
	uint64_t body_bytes;
	/* Returns how many bytes it gave, or -1. With none, the request is cut short. */
	ssize_t (*read_body)(void *context, void *to, size_t bytes, struct error *err);
	/*
	 * If set, it gets the body of a 2xx answer piece by piece, once the status and the headers
	 * are known. Returns 0, -1, or 1 to end the transfer early and successfully.
	 */
	int (*write_body)(void *context, const struct http_response *response, const void *data,
			  size_t bytes, struct error *err);
	void *context;

	const char *ca_file; /* NULL or "" for SSL_CERT_FILE, or else the system's */
	unsigned stall_s;    /* how long the server may be silent; 0 for the default of 30 */
};

/* Once, before any other thread starts; and once after they have ended. */
int http_start(struct error *err);
void http_stop(void);

/*
 * Makes one attempt, and never sends a body twice. Returns 0 if a whole answer came, whatever its
 * status; the body of one that is not 2xx is kept, up to HTTP_ERROR_BODY_MAX. Otherwise -1, with
 * the callback's own error if one failed, or with ECANCELED after http_cancel(). A 2xx body that is
 * kept fails past HTTP_BODY_MAX. `response` starts zeroed, may be used again, and needs
 * http_response_free() either way. A body with neither a length nor chunks ends with the
 * connection, and only its content can show that it is whole.
 */
int http_perform(const struct http_request *request, struct http_response *response,
		 struct error *err);
/* The value without the blanks around it, or NULL. The case of the name does not matter. */
const char *http_response_header(const struct http_response *response, const char *name);
void http_response_free(struct http_response *response);

/*
 * Waits that double, with jitter. The caller makes each attempt, since it must sign again, rewind
 * its body and judge the answer:
 *
 *	struct http_retry retry = { 0 };
 *
 *	while (attempt(&response, err) && response.is_transient && http_retry_wait(&retry))
 *		;
 */
struct http_retry {
	unsigned attempts;
	uint64_t since_ns;
};

/* False, at once, after 7 attempts (and 3 s of waits at most) or 30 s, or if cancelled. */
bool http_retry_wait(struct http_retry *retry);

/* Ends every request and wait, now and from now on. A signal handler may call it. */
void http_cancel(void);
bool http_is_cancelled(void);
/* Returns false, early, if cancelled. */
bool http_sleep(uint64_t ns);

#endif
