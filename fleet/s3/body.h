/*
 * Sends part of a file, or bytes in memory, as the body of a call. It is read twice, first for its
 * checksum, so that it never has to be held whole. For one thread at a time.
 */
#ifndef RCAP_FLEET_S3_BODY_H
#define RCAP_FLEET_S3_BODY_H

#include <sys/stat.h>

#include "fleet/s3/call.h"

struct s3_body {
	const char *data; /* or NULL for the file */
	int fd;
	struct stat status; /* the file must stay as this has it */
	uint64_t start, end;
	struct s3_upload_options options;
};

/* As s3_call_make(). It sets the call's body, its last header and its callbacks. Fails with ESTALE
 * if the file's size or time changes. */
int s3_body_send(const struct s3_body *body, struct s3_call *call, struct error *err);

#endif
