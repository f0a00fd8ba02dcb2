/*
 * Parses what a store answers: its XML documents, and the headers that describe an object. Nothing
 * in them is trusted. Any thread may call.
 */
#ifndef RCAP_FLEET_S3_ANSWER_H
#define RCAP_FLEET_S3_ANSWER_H

#include "fleet/s3/s3.h"

/* An object, a folder or an unfinished upload. */
struct s3_entry {
	char *key; /* decoded, and never NULL */
	char *upload_id;
	bool is_folder;
	struct s3_object object;
};

/* One struct serves every kind of document. What a document lacks is NULL. */
struct s3_answer {
	char *root; /* the name of the outermost element */
	char *code, *message;
	char *upload_id;
	bool is_truncated;
	char *next_token, *next_key, *next_upload_id; /* where the next page begins */
	struct s3_entry *entries;
	size_t count, capacity;
};

/* `answer` starts zeroed. Returns false, and leaves it zeroed, unless the document is whole. */
bool s3_answer_parse(struct s3_answer *answer, const char *text, size_t bytes);
/* Leaves it zeroed. */
void s3_answer_free(struct s3_answer *answer);

struct content_range {
	uint64_t start, end; /* the end is not included */
	uint64_t size_bytes;
};

/* "bytes 0-99/1000" */
bool content_range_parse(const char *text, struct content_range *range);
/* "Fri, 02 Jan 2026 03:04:05 GMT", as in a header. Otherwise 0. */
uint64_t s3_time_parse(const char *text);
/* False if it is empty or too long, or could not go back in a header. */
bool s3_etag_copy(char etag[S3_ETAG_MAX], const char *text);

#endif
