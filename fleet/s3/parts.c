#include "fleet/s3/parts.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum { PARTS_AT_ONCE = 4 };

struct upload_parts {
	const struct s3_name *name;
	const char *upload_id;
	const struct s3_body *whole;
	uint64_t part_bytes;
	size_t count;
	char (*etags)[S3_ETAG_MAX];
	pthread_t caller;
	atomic_size_t next;
	atomic_bool has_failed;
	struct error *err; /* for the thread that fails first */
};

static int put_part(struct upload_parts *parts, size_t place, struct error *err)
{
	char number[24];
	struct s3_body body = *parts->whole;
	struct s3_call call = { .action = "upload",
				.name = parts->name,
				.query = { { "partNumber", number },
					   { "uploadId", parts->upload_id } },
				.http.method = "PUT" };
	int result;

	snprintf(number, sizeof(number), "%zu", place + 1);
	body.start = place * parts->part_bytes;
	body.end = MIN(body.start + parts->part_bytes, body.end);
	if (!pthread_equal(pthread_self(), parts->caller))
		body.options.progress = NULL;
	result = s3_body_send(&body, &call, err);
	if (!result)
		s3_etag_copy(parts->etags[place], http_response_header(&call.response, "ETag"));
	s3_call_free(&call);
	return result;
}

static void *put_remaining(void *context)
{
	struct upload_parts *parts = context;
	struct error err;

	for (size_t place; !parts->has_failed && (place = parts->next++) < parts->count;)
		if (put_part(parts, place, &err) && !atomic_exchange(&parts->has_failed, true))
			*parts->err = err;
	return NULL;
}

static bool write_document(const struct upload_parts *parts, char **document)
{
	size_t bytes;
	FILE *out = open_memstream(document, &bytes);

	if (!out)
		return false;
	fputs("<CompleteMultipartUpload>", out);
	for (size_t i = 0; i < parts->count; i++)
		fprintf(out, "<Part><PartNumber>%zu</PartNumber><ETag>%s</ETag></Part>", i + 1,
			parts->etags[i]);
	fputs("</CompleteMultipartUpload>", out);
	return !fclose(out) && *document;
}

int s3_parts_put(const struct s3_name *name, const char *upload_id, const struct s3_body *whole,
		 uint64_t part_bytes, char **document, struct error *err)
{
	struct upload_parts parts = { .name = name,
				      .upload_id = upload_id,
				      .whole = whole,
				      .part_bytes = part_bytes,
				      .count = ROUND_UP(whole->end, part_bytes) / part_bytes,
				      .caller = pthread_self(),
				      .err = err };
	pthread_t others[PARTS_AT_ONCE - 1];
	size_t started = 0;

	parts.etags = calloc(parts.count, sizeof(*parts.etags));
	if (!parts.etags)
		return fail(err, ENOMEM, NULL, "cannot upload %s", name->url);
	while (started < MIN(ARRAY_SIZE(others), parts.count - 1) &&
	       !pthread_create(&others[started], NULL, put_remaining, &parts))
		started++;
	put_remaining(&parts);
	while (started)
		pthread_join(others[--started], NULL);
	if (!parts.has_failed && !write_document(&parts, document))
		parts.has_failed = fail(err, ENOMEM, NULL, "cannot upload %s", name->url);
	free(parts.etags);
	return parts.has_failed ? -1 : 0;
}
