/* The calls of s3.h that store objects, in one request or in parts. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "fleet/s3/parts.h"

#define PART_BYTES (16 * MIB)
#define PART_BYTES_MIN (5 * MIB)
#define CONTENT_TYPE "content-type: application/octet-stream"

enum { PARTS_MAX = 10000 };
/* Some stores copy every part before they answer. */
enum { COMPLETION_STALL_S = 120 };

struct upload {
	struct s3_name name;
	struct s3_body body;
	char modified[sizeof(S3_MODIFIED_HEADER ": 18446744073709551615")]; /* the header */
	char *id; /* once it has been begun in parts */
};

static int put_whole(struct upload *upload, struct error *err)
{
	struct s3_call call = { .action = "upload",
				.name = &upload->name,
				.headers = { CONTENT_TYPE, upload->modified },
				.http.method = "PUT" };
	int result = s3_body_send(&upload->body, &call, err);

	s3_call_free(&call);
	return result;
}

static int abort_upload(const struct s3_name *name, const char *id, struct error *err)
{
	struct s3_call call = { .action = "abort an upload of",
				.name = name,
				.query = { { "uploadId", id } },
				.http.method = "DELETE" };
	int result = s3_call_make(&call, err) && !s3_call_met(&call, "NoSuchUpload") ? -1 : 0;

	s3_call_free(&call);
	return result;
}

/* With `spared`, which is the ID of an upload, only the others of the very same key. */
static int abort_page(const struct s3_name *prefix, const struct s3_answer *page,
		      const char *spared, struct error *err)
{
	for (size_t i = 0; i < page->count; i++) {
		const struct s3_entry *entry = &page->entries[i];
		struct s3_name name = *prefix;

		name.key = entry->key;
		if (!entry->upload_id || !*entry->upload_id ||
		    strncmp(name.key, prefix->key, strlen(prefix->key)) != 0 ||
		    (spared &&
		     (strcmp(name.key, prefix->key) != 0 || !strcmp(entry->upload_id, spared))))
			continue;
		if (abort_upload(&name, entry->upload_id, err))
			return -1;
	}
	return 0;
}

static bool leads_on(const struct s3_answer *page, const struct s3_answer *before)
{
	return page->is_truncated && page->next_upload_id &&
	       strcmp(page->next_upload_id, before->next_upload_id ?: "") != 0;
}

static int abort_uploads(const struct s3_name *prefix, const char *spared, struct error *err)
{
	struct s3_answer before = { 0 };
	bool goes_on;
	int result;

	do {
		struct s3_call call = { .action = "list the unfinished uploads of",
					.name = prefix,
					.is_on_bucket = true,
					.query = { { "key-marker", before.next_key },
						   { "prefix", prefix->key },
						   { "upload-id-marker", before.next_upload_id },
						   { "uploads", "" } },
					.root = "ListMultipartUploadsResult" };

		result = s3_call_make(&call, err) ?: abort_page(prefix, &call.answer, spared, err);
		goes_on = !result && leads_on(&call.answer, &before);
		s3_answer_free(&before);
		before = call.answer;
		call.answer = (struct s3_answer){ 0 };
		s3_call_free(&call);
	} while (goes_on);
	s3_answer_free(&before);
	return result;
}

int s3_abort_uploads(const char *prefix, struct error *err)
{
	struct s3_name name;

	return s3_name_of_prefix(&name, prefix, err) ?: abort_uploads(&name, NULL, err);
}

static int judge_beginning(void *context, struct error *err)
{
	struct s3_call *call = context;

	if (!call->answer.upload_id || !*call->answer.upload_id)
		return s3_call_garbled(call, err, "names no upload");
	return 0;
}

static int begin_parts(struct upload *upload, struct error *err)
{
	struct s3_call call = { .action = "upload",
				.name = &upload->name,
				.query = { { "uploads", "" } },
				.headers = { CONTENT_TYPE, upload->modified },
				.http = { .method = "POST", .body = "", .context = &call },
				.root = "InitiateMultipartUploadResult",
				.judge = judge_beginning };
	int result = s3_call_make(&call, err);

	if (!result) {
		upload->id = call.answer.upload_id;
		call.answer.upload_id = NULL;
	}
	s3_call_free(&call);
	return result;
}

static int complete(struct upload *upload, const char *document, struct error *err)
{
	struct s3_body body = { .data = document, .end = strlen(document) };
	struct s3_call call = { .action = "upload",
				.name = &upload->name,
				.query = { { "uploadId", upload->id } },
				.headers = { "content-type: application/xml" },
				.http = { .method = "POST", .stall_s = COMPLETION_STALL_S },
				.root = "CompleteMultipartUploadResult" };
	int result = s3_body_send(&body, &call, err);
	struct s3_object object;
	struct error ignored;

	/* An attempt whose answer was lost may have completed it, or another shipper may have. */
	if (result && s3_call_met(&call, "NoSuchUpload") &&
	    !s3_head(upload->name.url, &object, &ignored) &&
	    object.size_bytes == upload->body.end &&
	    object.modified_ns == timespec_to_ns(upload->body.status.st_mtim))
		result = 0;
	s3_call_free(&call);
	return result;
}

/*
 * Other uploads of the key are aborted just before this one is completed. Any sooner, two shippers
 * could keep aborting each other's; any later, a kill could leave them for ever. A key that may not
 * list or abort can still upload.
 */
static int put_in_parts(struct upload *upload, uint64_t part_bytes, struct error *err)
{
	char *document = NULL;
	struct error ignored;
	int result;

	if (begin_parts(upload, err))
		return -1;
	result = s3_parts_put(&upload->name, upload->id, &upload->body, part_bytes, &document, err);
	if (!result) {
		abort_uploads(&upload->name, upload->id, &ignored);
		result = complete(upload, document, err);
	}
	if (result)
		abort_upload(&upload->name, upload->id, &ignored);
	free(document);
	free(upload->id);
	return result;
}

int s3_put_file(const char *url, int fd, const struct s3_upload_options *options, struct error *err)
{
	struct upload upload = { .body.fd = fd };
	uint64_t part_bytes;

	if (s3_name_of_object(&upload.name, url, err))
		return -1;
	if (fstat(fd, &upload.body.status) || !S_ISREG(upload.body.status.st_mode))
		return fail(err, EINVAL, NULL, "cannot upload %s: its file is not a regular one",
			    url);
	if (options)
		upload.body.options = *options;
	upload.body.end = (uint64_t)upload.body.status.st_size;
	snprintf(upload.modified, sizeof(upload.modified), S3_MODIFIED_HEADER ": %" PRIu64,
		 timespec_to_ns(upload.body.status.st_mtim));
	part_bytes = MAX(upload.body.options.part_bytes ?: PART_BYTES, PART_BYTES_MIN);
	part_bytes = MAX(part_bytes, upload.body.end / PARTS_MAX + 1);
	return upload.body.end > part_bytes ? put_in_parts(&upload, part_bytes, err)
					    : put_whole(&upload, err);
}
