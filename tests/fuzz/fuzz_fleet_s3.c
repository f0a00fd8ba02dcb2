/* Whatever a store answers, the parts that are used are there, and none can forge a line. */
#include <stdlib.h>
#include <string.h>

#include "fleet/s3/name.h"
#include "fleet/s3/refusal.h"
#include "fleet/ship/layout.h"
#include "tests/fuzz/support/fuzz.h"

static void check_document(const char *text)
{
	static const struct aws_settings settings = { .key_id = "key-id", .secret = "secret" };
	struct http_response response = { .status = 400 };
	struct s3_answer answer = { 0 };
	struct error err;

	if (!s3_answer_parse(&answer, text, strlen(text))) {
		require(!answer.root && !answer.count);
		return;
	}
	require(answer.root);
	for (size_t i = 0; i < answer.count; i++)
		require(answer.entries[i].key && answer.entries[i].object.size_bytes <= INT64_MAX);
	s3_refusal_explain(&response, &answer, &settings, &err);
	require(!strpbrk(err.what, "\r\n\033") && !strstr(err.what, settings.secret));
	s3_answer_free(&answer);
}

void fuzz_one(struct bytes input)
{
	char *text = take_text(&input), etag[S3_ETAG_MAX];
	struct content_range range;
	struct object_key key;
	struct s3_name name;
	struct error err;

	check_document(text);
	require(!content_range_parse(text, &range) ||
		(range.start < range.end && range.end <= range.size_bytes));
	require(!s3_etag_copy(etag, text) || !strpbrk(etag, "\r\n<&"));
	require(s3_time_parse(text) % 1000000000 == 0);
	require(s3_name_of_object(&name, text, &err) ||
		(*name.bucket && *name.key && !strstr(text, "/../") && !strchr(text, '\n')));
	require(!layout_parse(text, "s3://bucket", &key) ||
		(*key.recorder && *key.name && key.first_ns <= key.last_ns &&
		 strlen(text) < LAYOUT_URL_MAX && !strpbrk(text, "\r\n\033")));
	free(text);
}
