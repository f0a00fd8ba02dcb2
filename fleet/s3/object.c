/* The calls of s3.h that describe, read and delete one object. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/units.h"
#include "fleet/s3/call.h"

/* Where ranges are ignored, each read moves all that lies before it. That is borne this far. */
#define SKIPPED_BYTES_MAX (64 * MIB)

struct object_read {
	struct s3_call call;
	const struct s3_object *expected; /* or NULL */
	uint8_t *to;
	uint64_t start, end;
	unsigned whole_answers; /* how often the range has been ignored */

	/* Of the present attempt. */
	bool has_begun;
	struct s3_object found;
	struct content_range coming;
	uint64_t at;
};

/* All but the size. */
static int describe(struct s3_call *call, struct s3_object *object, struct error *err)
{
	const struct http_response *response = &call->response;

	*object = (struct s3_object){ 0 };
	if (!s3_etag_copy(object->etag, http_response_header(response, "ETag") ?: ""))
		return s3_call_garbled(call, err, "has no ETag");
	if (!parse_count(http_response_header(response, S3_MODIFIED_HEADER) ?: "", 0, UINT64_MAX,
			 &object->modified_ns))
		object->modified_ns =
			s3_time_parse(http_response_header(response, "Last-Modified") ?: "");
	return 0;
}

static bool take_length(const struct s3_call *call, uint64_t *bytes)
{
	return parse_count(http_response_header(&call->response, "Content-Length") ?: "", 0,
			   INT64_MAX, bytes);
}

static int judge_head(void *context, struct error *err)
{
	struct object_read *read = context;

	if (describe(&read->call, &read->found, err))
		return -1;
	if (!take_length(&read->call, &read->found.size_bytes))
		return s3_call_garbled(&read->call, err, "gives no size");
	return 0;
}

int s3_head(const char *url, struct s3_object *object, struct error *err)
{
	struct s3_name name;
	struct object_read read = { .call = { .action = "find",
					      .name = &name,
					      .http = { .method = "HEAD", .context = &read },
					      .judge = judge_head } };
	int result = s3_name_of_object(&name, url, err) ?: s3_call_make(&read.call, err);

	if (!result)
		*object = read.found;
	s3_call_free(&read.call);
	return result;
}

int s3_delete(const char *url, struct error *err)
{
	struct s3_name name;
	struct s3_call call = { .action = "delete", .name = &name, .http.method = "DELETE" };
	int result = s3_name_of_object(&name, url, err) ?: s3_call_make(&call, err);

	if (s3_call_met(&call, "NoSuchKey")) /* a bare 404 may be a load balancer's */
		result = 0;
	s3_call_free(&call);
	return result;
}

/* The whole object is coming. Unless that is about what was asked for, it is asked for again. */
static int accept_whole(struct object_read *read, struct error *err)
{
	uint64_t size_bytes = read->expected ? read->expected->size_bytes : 0;

	if (read->call.response.status != 200 ||
	    (!take_length(&read->call, &size_bytes) && !read->expected))
		return s3_call_garbled(&read->call, err, "does not say which bytes it holds");
	if (size_bytes > read->end && (!read->whole_answers++ || read->start > SKIPPED_BYTES_MAX))
		return s3_call_garbled(&read->call, err, "is the whole object, not the range");
	read->coming = (struct content_range){ 0, size_bytes, size_bytes };
	return 0;
}

static int begin_body(struct object_read *read, struct error *err)
{
	const char *range = http_response_header(&read->call.response, "Content-Range");
	const struct s3_object *expected = read->expected;
	const struct content_range *coming = &read->coming;

	read->has_begun = true;
	if (describe(&read->call, &read->found, err))
		return -1;
	if (expected && strcmp(expected->etag, read->found.etag) != 0)
		return fail(err, ESTALE, NULL, "it was replaced while it was being read");
	if (!range && accept_whole(read, err))
		return -1;
	if ((range && !content_range_parse(range, &read->coming)) || coming->start > read->start ||
	    coming->end < MIN(read->end, coming->size_bytes) ||
	    (expected && coming->size_bytes != expected->size_bytes))
		return s3_call_garbled(&read->call, err, "holds other bytes than were asked for");
	read->found.size_bytes = coming->size_bytes;
	read->at = coming->start;
	return 0;
}

static int take_body(void *context, const struct http_response *response, const void *data,
		     size_t bytes, struct error *err)
{
	struct object_read *read = context;
	uint64_t from, to;

	(void)response;
	if (!read->has_begun && begin_body(read, err))
		return -1;
	if (bytes > read->coming.end - read->at)
		return s3_call_garbled(&read->call, err, "is longer than it says");
	from = MAX(read->at, read->start);
	to = MIN(read->at + bytes, read->end);
	if (from < to)
		memcpy(read->to + (from - read->start), (const uint8_t *)data + (from - read->at),
		       to - from);
	read->at += bytes;
	return read->at >= read->end && read->at < read->coming.end;
}

/* Nothing is kept of an attempt that failed: its last bytes may have been an error message. */
static int prepare_read(void *context, struct error *err)
{
	struct object_read *read = context;

	(void)err;
	read->has_begun = false;
	return 0;
}

static int judge_read(void *context, struct error *err)
{
	struct object_read *read = context;

	if (!read->has_begun && begin_body(read, err))
		return -1;
	if (read->at < MIN(read->end, read->found.size_bytes))
		return s3_call_garbled(&read->call, err, "is cut short");
	return 0;
}

ssize_t s3_get(const char *url, struct s3_object *object, void *to, size_t bytes, uint64_t offset,
	       struct error *err)
{
	char range[64], match[sizeof("if-match: ") + S3_ETAG_MAX];
	bool is_known = *object->etag, is_past_end;
	struct s3_name name;
	struct object_read read = {
		.call = { .action = "read",
			  .name = &name,
			  .headers = { range, is_known ? match : NULL },
			  .http = { .write_body = take_body, .context = &read },
			  .prepare = prepare_read,
			  .judge = judge_read },
		.expected = is_known ? object : NULL,
		.to = to,
		.start = offset,
		.end = MIN(offset + bytes, is_known ? object->size_bytes : UINT64_MAX),
	};
	int result;

	if (read.start >= read.end)
		return is_known ? 0 : s3_head(url, object, err);
	snprintf(range, sizeof(range), "range: bytes=%" PRIu64 "-%" PRIu64, offset, read.end - 1);
	snprintf(match, sizeof(match), "if-match: %s", object->etag);
	result = s3_name_of_object(&name, url, err) ?: s3_call_make(&read.call, err);
	is_past_end = result && !is_known && read.call.response.status == 416;
	s3_call_free(&read.call);
	if (is_past_end && !s3_head(url, object, err))
		return object->size_bytes <= offset
			       ? 0
			       : fail(err, ESTALE, NULL, "%s was replaced while it was being read",
				      url);
	if (result)
		return -1;
	*object = read.found;
	return (ssize_t)(MAX(MIN(read.end, object->size_bytes), offset) - offset);
}
