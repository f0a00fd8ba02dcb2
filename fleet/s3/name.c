#include "fleet/s3/name.h"

#include <errno.h>
#include <string.h>

#include "base/text_file.h"

#define BUCKET_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"
#define EXPECTED "write s3://BUCKET/PREFIX; the server's address goes in AWS_ENDPOINT_URL"

/* Completes "the key ...", or gives NULL. */
static const char *flaw_of(const char *key)
{
	if (strlen(key) > S3_KEY_MAX)
		return "is longer than 1,024 bytes";
	if (strchr(key, '\\'))
		return "has a backslash, which some stores turn into a slash";
	for (const char *at = key; *at;) {
		uint32_t code = text_next(&at);

		if (code < ' ' || code == 0x7f || code == TEXT_INVALID)
			return "has a control character, or bytes that are not UTF-8";
	}
	while (*key) {
		size_t length = strcspn(key, "/");

		if (length <= 2 && strspn(key, ".") == length)
			return "has a part that is empty, \".\" or \"..\"";
		key += length + (key[length] == '/');
	}
	return NULL;
}

/* Until the bucket is known to be one, the URL is not repeated: it could hold a password. */
int s3_name_of_prefix(struct s3_name *name, const char *url, struct error *err)
{
	const char *bucket, *flaw;
	size_t length;

	if (strncmp(url, S3_SCHEME, strlen(S3_SCHEME)) != 0)
		return fail(err, EINVAL, EXPECTED,
			    "the store's URL does not begin with " S3_SCHEME);
	bucket = url + strlen(S3_SCHEME);
	length = strspn(bucket, BUCKET_CHARACTERS);
	if (!length || length > S3_BUCKET_MAX || *bucket == '.' ||
	    (bucket[length] && bucket[length] != '/'))
		return fail(err, EINVAL, EXPECTED,
			    "the store's URL does not begin with the name of a bucket");
	*name = (struct s3_name){ .url = url, .key = bucket + length + (bucket[length] == '/') };
	memcpy(name->bucket, bucket, length);
	flaw = flaw_of(name->key);
	return flaw ? fail(err, EINVAL, NULL, "%.300s: the key %s", url, flaw) : 0;
}

int s3_name_of_object(struct s3_name *name, const char *url, struct error *err)
{
	if (s3_name_of_prefix(name, url, err))
		return -1;
	if (!*name->key || url[strlen(url) - 1] == '/')
		return fail(err, EINVAL, NULL, "%s names no object", url);
	return 0;
}

int s3_url_check(const char *url, struct error *err)
{
	struct s3_name name;

	return s3_name_of_prefix(&name, url, err);
}
