/*
 * One call to the store: it is addressed, signed, sent, judged, and tried again while that may
 * help. The caller owns the struct. Any thread may call.
 */
#ifndef RCAP_FLEET_S3_CALL_H
#define RCAP_FLEET_S3_CALL_H

#include "fleet/http/http.h"
#include "fleet/s3/answer.h"
#include "fleet/s3/name.h"

/* Where an object keeps its file's time of modification. */
#define S3_MODIFIED_HEADER "x-amz-meta-rcap-modified-ns"

enum { CALL_HEADERS_MAX = 3, CALL_PARAMETERS_MAX = 6 };

struct s3_parameter {
	const char *name, *value; /* not encoded. With a NULL value it is left out */
};

struct s3_call {
	const char *action; /* as in "cannot ACTION URL" */
	const struct s3_name *name;
	bool is_on_bucket;				/* the key is not part of the path */
	struct s3_parameter query[CALL_PARAMETERS_MAX]; /* sorted by name */
	const char *headers[CALL_HEADERS_MAX];		/* "name: value" in lower case, or NULL */
	const char *payload_sha256;			/* NULL if there is no body */
	struct http_request http;			/* all but its URL and headers */
	const char *root; /* the document that success brings, or NULL for none */

	/*
	 * Both are optional, and get http.context. The first comes before each attempt, and the
	 * second after a 2xx.
	 */
	int (*prepare)(void *context, struct error *err);
	int (*judge)(void *context, struct error *err);

	/* Of the last attempt. */
	struct http_response response;
	struct s3_answer answer;
	bool is_garbled;
};

/* Needs s3_call_free() either way. */
int s3_call_make(struct s3_call *call, struct error *err);
void s3_call_free(struct s3_call *call);

/* For callbacks: fails because the answer makes no sense, which is worth another try. */
int s3_call_garbled(struct s3_call *call, struct error *err, const char *cause);
/* Whether the store answered with this code, such as "NoSuchUpload". */
bool s3_call_met(const struct s3_call *call, const char *code);

/*
 * From now on, once a call has used up its attempts while the store answered nobody, other calls
 * fail at once for a few seconds. A search would otherwise wait that long for each of its files.
 */
void s3_calls_give_up_early(void);

#endif
