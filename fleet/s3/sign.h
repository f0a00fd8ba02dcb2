/*
 * AWS Signature Version 4, which EL8's libcurl lacks. It reads no clock and no setting. Any thread
 * may call.
 */
#ifndef RCAP_FLEET_S3_SIGN_H
#define RCAP_FLEET_S3_SIGN_H

#include "fleet/http/credentials.h"

enum { SHA256_BYTES = 32, SHA256_TEXT_MAX = 2 * SHA256_BYTES + 1, SIGNED_HEADERS_MAX = 8 };

#define SHA256_OF_NOTHING "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

struct sign_request {
	const char *method;
	const char *path;  /* percent-encoded */
	const char *query; /* percent-encoded and sorted, with '=' after every name; or "" */
	/* Each "name: value" with the name in lower case, in any order, and then NULL. */
	const char *const *headers;
	const char *time;	    /* "20260102T030405Z" */
	const char *payload_sha256; /* in hex, or "UNSIGNED-PAYLOAD" */
};

/* Returns the whole Authorization header for the caller to free, or NULL with errno. */
char *sign_authorization(const struct sign_request *request, const struct aws_settings *settings);

/* Starts libgcrypt. It comes before any other use of it. */
void sign_start(void);

#endif
