/*
 * Sends the parts of an upload, several at a time, because one connection and one core's MD5 are
 * slower than a recorder. Any thread may call.
 */
#ifndef RCAP_FLEET_S3_PARTS_H
#define RCAP_FLEET_S3_PARTS_H

#include "fleet/s3/body.h"

/* Gives the document that completes the upload, which the caller frees either way. */
int s3_parts_put(const struct s3_name *name, const char *upload_id, const struct s3_body *whole,
		 uint64_t part_bytes, char **document, struct error *err);

#endif
