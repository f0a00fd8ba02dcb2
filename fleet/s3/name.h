/* Splits the URL of an object, or of a prefix, into its bucket and key. Any thread may call. */
#ifndef RCAP_FLEET_S3_NAME_H
#define RCAP_FLEET_S3_NAME_H

#include "fleet/s3/s3.h"

enum { S3_BUCKET_MAX = 255 };

struct s3_name {
	const char *url, *key; /* borrowed */
	char bucket[S3_BUCKET_MAX + 1];
};

int s3_name_of_object(struct s3_name *name, const char *url, struct error *err);
/* The key may be empty, or end in '/'. */
int s3_name_of_prefix(struct s3_name *name, const char *url, struct error *err);

#endif
