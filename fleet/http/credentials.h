/*
 * Where the object store is, and who we are to it and to ClickHouse. A setting comes from its
 * environment variable, or else from the systemd credential of the same name, or else, for the
 * store, from AWS's shared files. No server is ever asked. For one thread at a time.
 */
#ifndef RCAP_FLEET_HTTP_CREDENTIALS_H
#define RCAP_FLEET_HTTP_CREDENTIALS_H

#include <limits.h>

#include "fleet/http/url.h"

enum { CREDENTIAL_MAX = 256, SESSION_TOKEN_MAX = 8192 };

enum aws_addressing { ADDRESSING_AUTO, ADDRESSING_PATH, ADDRESSING_VIRTUAL };

/* No value holds a control character, so each may go in a header. */
struct aws_settings {
	struct http_url endpoint; /* AWS's own for the region, unless has_endpoint */
	bool has_endpoint;
	enum aws_addressing addressing; /* AWS_S3_ADDRESSING_STYLE, or the profile's */
	char region[64];		/* us-east-1 unless set */
	char ca_file[PATH_MAX];		/* AWS_CA_BUNDLE, for http_request.ca_file; or "" */
	char key_id[CREDENTIAL_MAX], secret[CREDENTIAL_MAX];
	char token[SESSION_TOKEN_MAX]; /* "" if there is none */
};

/* Both are "" unless set. */
struct clickhouse_login {
	char user[CREDENTIAL_MAX], password[CREDENTIAL_MAX];
};

/* Fails if it finds no key. Each call reads the files again, and so sees a key that was renewed. */
int aws_settings_load(struct aws_settings *settings, struct error *err);
int clickhouse_login_load(struct clickhouse_login *login, struct error *err);

#endif
