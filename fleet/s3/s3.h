/*
 * The client of an S3-compatible store. An object is named by "s3://BUCKET/KEY", with the key as it
 * is stored: this module does the percent-encoding. After http_start(), any thread may call.
 *
 * Each call retries what is worth retrying. A failure names the object and the cause, and its code
 * is ENOENT if there is no such object, EACCES if access is denied, ESTALE if the object or the
 * file has been replaced, ECANCELED after http_cancel(), EINVAL for a bad name, and otherwise EIO.
 */
#ifndef RCAP_FLEET_S3_S3_H
#define RCAP_FLEET_S3_S3_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"
#include "fleet/http/http.h"

#define S3_SCHEME "s3://"
enum { S3_KEY_MAX = 1024, S3_ETAG_MAX = 128 };

/* A list gives only the size. */
struct s3_object {
	uint64_t size_bytes;
	uint64_t modified_ns; /* of the file that was uploaded; if unknown, of the upload */
	char etag[S3_ETAG_MAX];
};

/* Finds the endpoint and the credentials, and sends nothing. Optional: it only fails earlier. */
int s3_start(struct error *err);

/*
 * Checks "s3://BUCKET" or "s3://BUCKET/PREFIX", which may end in '/'. A key is UTF-8 without
 * control characters or backslashes, and no part of it is empty, "." or "..", since stores disagree
 * on what those mean.
 */
int s3_url_check(const char *url, struct error *err);

/* Zeroed or NULL, it gives the defaults. */
struct s3_upload_options {
	uint64_t
		part_bytes; /* a larger file goes in parts; 16 MiB unless set, and 5 MiB at least */
	void (*progress)(void *context); /* called often, on the caller's thread, as bytes move */
	void *context;
};

/*
 * Uploads a regular file with its time of modification, which an index is sealed with. The object
 * appears whole or not at all, and replaces any other. Memory does not depend on the size. It also
 * aborts what earlier, interrupted uploads of this key left.
 */
int s3_put_file(const char *url, int fd, const struct s3_upload_options *options,
		struct error *err);
/*
 * Aborts the unfinished uploads whose URLs begin with `prefix`. MinIO lists them only for a whole
 * key, and removes the others by itself after a day.
 */
int s3_abort_uploads(const char *prefix, struct error *err);

/* A missing bucket also gives ENOENT here, since the answer to HEAD has no body to tell by. */
int s3_head(const char *url, struct s3_object *object, struct error *err);
/* Succeeds if there is no such object. */
int s3_delete(const char *url, struct error *err);

/*
 * As pread(): gives fewer bytes only at the object's end. If object->etag is set, only that version
 * is read. Otherwise `object` is filled in.
 */
ssize_t s3_get(const char *url, struct s3_object *object, void *to, size_t bytes, uint64_t offset,
	       struct error *err);

struct s3_listing {
	const char *prefix; /* "s3://BUCKET/", and the start of the keys */
	const char *after;  /* only URLs that sort after this one; or NULL */
	bool by_folder;	    /* keys with a further '/' come as one URL that ends there */
	/* `object` is NULL for a folder. Returns 0, -1, or 1 to stop early and successfully. */
	int (*visit)(void *context, const char *url, const struct s3_object *object,
		     struct error *err);
	void *context;
};

/* Holds one page of names at a time. visit() may call this module. */
int s3_list(const struct s3_listing *listing, struct error *err);

/* Where the last request went. */
struct http_peer s3_last_peer(void);

#endif
