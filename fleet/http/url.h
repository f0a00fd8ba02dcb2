/* The URLs of servers as users give them, and text inside URLs. Any thread may call. */
#ifndef RCAP_FLEET_HTTP_URL_H
#define RCAP_FLEET_HTTP_URL_H

#include <stdbool.h>

#include "base/error.h"

#define URL_ALPHANUMERIC "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
#define URL_CREDENTIALS_REMEDY \
	"credentials go in CLICKHOUSE_USER and CLICKHOUSE_PASSWORD, or the AWS_* variables"

enum { URL_HOST_MAX = 272, URL_PATH_MAX = 512 };

struct http_url {
	const char *scheme;	 /* "http" or "https" */
	char host[URL_HOST_MAX]; /* as in a Host header: lower case, with any port but the default
				  */
	char path[URL_PATH_MAX]; /* as typed, with no '/' at its end: "" or "/name" */
};

/*
 * `source` is the flag or variable that gave it. A user, a password, a query and a fragment are
 * refused, and the message never repeats them.
 */
int url_parse(struct http_url *url, const char *text, const char *source, struct error *err);

/*
 * Percent-encodes all but letters, digits and "-._~", and '/' if `keeps_slash`. The caller frees
 * the result, which is NULL if memory is short.
 */
char *url_encode(const char *text, bool keeps_slash);
/* In place. False if an escape is malformed or stands for NUL. */
bool url_decode(char *text);

#endif
