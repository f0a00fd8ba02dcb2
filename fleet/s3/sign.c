#include "fleet/s3/sign.h"

#include <errno.h>
#include <gcrypt.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/hex.h"

#define ALGORITHM "AWS4-HMAC-SHA256"

enum { DAY_LENGTH = 8, NAMES_MAX = 256, SCOPE_MAX = 128 };

static void start_gcrypt(void)
{
	gcry_check_version(NULL);
}

void sign_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, start_gcrypt);
}

static int name_length(const char *header)
{
	return (int)strcspn(header, ":");
}

static int compare_names(const void *left, const void *right)
{
	const char *a = *(const char *const *)left, *b = *(const char *const *)right;

	return memcmp(a, b, (size_t)MIN(name_length(a), name_length(b)))
		       ?: COMPARE(name_length(a), name_length(b));
}

/* Gives the hash of the canonical request, and the names of the headers in it. */
static bool hash_request(const struct sign_request *request, char hash[SHA256_TEXT_MAX],
			 char names[NAMES_MAX])
{
	const char *sorted[SIGNED_HEADERS_MAX];
	unsigned char digest[SHA256_BYTES];
	size_t count = 0, bytes;
	char *text;
	FILE *out = open_memstream(&text, &bytes);

	if (!out)
		return false;
	for (; count < SIGNED_HEADERS_MAX && request->headers[count]; count++)
		sorted[count] = request->headers[count];
	qsort(sorted, count, sizeof(*sorted), compare_names);
	fprintf(out, "%s\n%s\n%s\n", request->method, request->path, request->query);
	*names = '\0';
	for (size_t i = 0; i < count; i++) {
		int length = name_length(sorted[i]);
		size_t used = strlen(names);

		fprintf(out, "%.*s:%s\n", length, sorted[i], sorted[i] + length + strlen(": "));
		snprintf(names + used, NAMES_MAX - used, "%s%.*s", i ? ";" : "", length, sorted[i]);
	}
	fprintf(out, "\n%s\n%s", names, request->payload_sha256);
	if (fclose(out) || !text)
		return false;
	gcry_md_hash_buffer(GCRY_MD_SHA256, digest, text, bytes);
	hex_format(hash, digest, SHA256_BYTES);
	free(text);
	return true;
}

/* The result may replace the key. */
static bool hmac(const void *key, size_t key_bytes, const char *text, size_t text_bytes,
		 unsigned char result[SHA256_BYTES])
{
	gcry_buffer_t parts[] = { { .data = (void *)key, .len = key_bytes },
				  { .data = (void *)text, .len = text_bytes } };

	return !gcry_md_hash_buffers(GCRY_MD_SHA256, GCRY_MD_FLAG_HMAC, result, parts, 2);
}

/* The key is derived from the secret through each part of the scope in turn. */
static bool sign_text(const struct aws_settings *settings, const char *time, const char *text,
		      char signature[SHA256_TEXT_MAX])
{
	const char *const steps[] = { settings->region, "s3", "aws4_request", text };
	char secret[sizeof("AWS4") + CREDENTIAL_MAX];
	int length = snprintf(secret, sizeof(secret), "AWS4%s", settings->secret);
	unsigned char key[SHA256_BYTES] = { 0 };
	bool done = hmac(secret, (size_t)length, time, DAY_LENGTH, key);

	explicit_bzero(secret, sizeof(secret));
	for (size_t i = 0; done && i < ARRAY_SIZE(steps); i++)
		done = hmac(key, sizeof(key), steps[i], strlen(steps[i]), key);
	hex_format(signature, key, SHA256_BYTES);
	return done;
}

char *sign_authorization(const struct sign_request *request, const struct aws_settings *settings)
{
	char hash[SHA256_TEXT_MAX], signature[SHA256_TEXT_MAX], names[NAMES_MAX];
	char scope[SCOPE_MAX], text[3 * SCOPE_MAX], *header;

	sign_start();
	if (!hash_request(request, hash, names))
		return NULL;
	snprintf(scope, sizeof(scope), "%.*s/%s/s3/aws4_request", DAY_LENGTH, request->time,
		 settings->region);
	snprintf(text, sizeof(text), ALGORITHM "\n%s\n%s\n%s", request->time, scope, hash);
	if (!sign_text(settings, request->time, text, signature)) {
		errno = EKEYREJECTED; /* FIPS mode refuses a short one */
		return NULL;
	}
	if (asprintf(&header,
		     "Authorization: " ALGORITHM " Credential=%s/%s,SignedHeaders=%s,Signature=%s",
		     settings->key_id, scope, names, signature) < 0)
		return NULL;
	return header;
}
