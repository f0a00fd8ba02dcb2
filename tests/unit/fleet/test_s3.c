/* Signatures against AWS's own examples, names, and what is made of a store's answers. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/flow/base64.h"
#include "fleet/s3/name.h"
#include "fleet/s3/refusal.h"
#include "fleet/s3/sign.h"

#include <cmocka.h>

#define HOST "host: examplebucket.s3.amazonaws.com"
#define DATE "x-amz-date: 20130524T000000Z"
#define EMPTY "x-amz-content-sha256: " SHA256_OF_NOTHING
#define WELCOME "44ce7dd67c959e0d3524ffac1771dfbba87d2b6b4b4e99e42034a8b803f8b072"

/* The key of the examples in the S3 API reference, which opens nothing. */
static const struct aws_settings example = { .endpoint.host = "store",
					     .region = "us-east-1",
					     .key_id = "AKIAIOSFODNN7EXAMPLE",
					     .secret = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY" };

static void test_signatures_are_those_that_aws_publishes(void **state)
{
	static const struct {
		const char *method, *path, *query, *payload, *headers[6], *ending;
	} cases[] = {
		{ "GET",
		  "/test.txt",
		  "",
		  SHA256_OF_NOTHING,
		  { DATE, "range: bytes=0-9", EMPTY, HOST },
		  "host;range;x-amz-content-sha256;x-amz-date,Signature="
		  "f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41" },
		{ "PUT",
		  "/test%24file.text",
		  "",
		  WELCOME,
		  { HOST, "x-amz-storage-class: REDUCED_REDUNDANCY", DATE,
		    ("x-amz-content-sha256: " WELCOME), "date: Fri, 24 May 2013 00:00:00 GMT" },
		  "date;host;x-amz-content-sha256;x-amz-date;x-amz-storage-class,Signature="
		  "98ad721746da40c64f1a55b78f14c238d841ea1380cd77a1b5971af0ece108bd" },
		{ "GET",
		  "/",
		  "lifecycle=",
		  SHA256_OF_NOTHING,
		  { HOST, DATE, EMPTY },
		  "host;x-amz-content-sha256;x-amz-date,Signature="
		  "fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543" },
		{ "GET",
		  "/",
		  "max-keys=2&prefix=J",
		  SHA256_OF_NOTHING,
		  { HOST, DATE, EMPTY },
		  "host;x-amz-content-sha256;x-amz-date,Signature="
		  "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7" },
	};
	static const char start[] =
		"Authorization: AWS4-HMAC-SHA256 Credential=AKIAIOSFODNN7EXAMPLE"
		"/20130524/us-east-1/s3/aws4_request,SignedHeaders=";

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct sign_request request = { cases[i].method,    cases[i].path,
						cases[i].query,	    cases[i].headers,
						"20130524T000000Z", cases[i].payload };
		char *header = sign_authorization(&request, &example);

		assert_memory_equal(header, start, strlen(start));
		assert_string_equal(header + strlen(start), cases[i].ending);
		free(header);
	}
}

static void test_base64_is_that_of_rfc_4648(void **state)
{
	static const char *const texts[] = { "", "Zg==", "Zm8=", "Zm9v", "Zm9vYg==" };
	char text[BASE64_LENGTH(4) + 1];

	(void)state;
	for (size_t bytes = 0; bytes < ARRAY_SIZE(texts); bytes++) {
		base64_format(text, (const uint8_t *)"foob", bytes);
		assert_string_equal(text, texts[bytes]);
	}
}

static void test_names_that_stores_disagree_on_are_refused(void **state)
{
	static const char *const good[] = { "s3://b", "s3://b/", "s3://b.c/.../.x/",
					    "s3://b/é +%?#" };
	static const char *const bad[] = {
		"b/k",	       "s3://b/a\\b",	 "s3://",	   "s3:///k",	 "s3://../k",
		"s3://b//k",   "s3://b/k//",	 "s3://b/../k",	   "s3://b/k/.", "s3://b/a\nb",
		"s3://b/\xff", "s3://h:9000/b/", "s3://u:hidden@b"
	};
	char long_name[sizeof("s3://b/") + S3_KEY_MAX + 1] = "s3://b/";
	struct s3_name name;
	struct error err;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(good); i++)
		assert_int_equal(s3_url_check(good[i], &err), 0);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		assert_int_equal(s3_url_check(bad[i], &err), -1);
		assert_null(strstr(err.what, "hidden"));
	}
	assert_int_equal(s3_name_of_object(&name, "s3://b/k/", &err), -1);
	memset(long_name + strlen("s3://b/"), 'k', S3_KEY_MAX);
	assert_int_equal(s3_name_of_object(&name, long_name, &err), 0);
	long_name[strlen(long_name)] = 'k';
	assert_int_equal(s3_name_of_object(&name, long_name, &err), -1);
}

static bool parse(struct s3_answer *answer, const char *text)
{
	*answer = (struct s3_answer){ 0 };
	return s3_answer_parse(answer, text, strlen(text));
}

static void test_list_counts_only_when_whole(void **state)
{
	static const char page[] =
		"\n <?xml version='1.0'?><ListBucketResult><Prefix>a</Prefix><Contents>"
		"<Key>a+b%2B&amp;</Key><Owner><Key>no</Key></Owner><Size>5000000000</Size>"
		"<ETag>&quot;e-2&quot;</ETag><LastModified>2026-01-02T03:04:05.678Z</LastModified>"
		"</Contents><CommonPrefixes><Prefix>a%20c/</Prefix></CommonPrefixes>"
		"<IsTruncated>true</IsTruncated><NextContinuationToken>x+y</NextContinuationToken>"
		"<EncodingType>url</EncodingType></ListBucketResult>";
	struct s3_answer answer;

	(void)state;
	assert_true(parse(&answer, page) && answer.is_truncated && answer.count == 2);
	assert_string_equal(answer.next_token, "x+y");
	assert_string_equal(answer.entries[0].key, "a b+&");
	assert_int_equal(answer.entries[0].object.size_bytes, 5000000000);
	assert_true(!answer.entries[0].is_folder && answer.entries[1].is_folder);
	assert_string_equal(answer.entries[1].key, "a c/");
	s3_answer_free(&answer);
	for (size_t bytes = 0; bytes < strlen(page); bytes++)
		assert_false(s3_answer_parse(&answer, page, bytes));
	assert_false(parse(&answer, "<L><Contents><Size>1</Size></Contents></L>"));
	assert_false(parse(&answer, "<L><Contents><Key>k</Key></Contents></L>"));
	assert_false(parse(&answer, "<!DOCTYPE L [<!ENTITY a 'b'>]><L>&a;</L>"));
}

static void test_time_of_a_header(void **state)
{
	(void)state;
	assert_int_equal(s3_time_parse("Fri, 02 Jan 2026 03:04:05 GMT"), 1767323045 * NS_PER_S);
	assert_int_equal(s3_time_parse("yesterday"), 0);
}

static void test_content_range_must_make_sense(void **state)
{
	static const char *const bad[] = { "bytes 5-4/10", "bytes 0-10/10", "bytes */10",
					   "bytes 0-1/*",  "bytes 0-1",	    "bytes -1-1/10",
					   "0-1/10",	   "bytes 0-1/2x" };
	struct content_range range;

	(void)state;
	assert_true(content_range_parse("bytes 4294967296-4294967297/4294967298", &range));
	assert_true(range.start == 4294967296 && range.end == 4294967298 &&
		    range.size_bytes == range.end);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_false(content_range_parse(bad[i], &range));
}

static void test_refusal_shows_no_key_and_moves_no_cursor(void **state)
{
	static const struct {
		int status, code;
		char *name, *message, *what;
	} cases[] = {
		{ 404, ENOENT, "NoSuchKey", "Gone.", "store answered 404 NoSuchKey (Gone)" },
		{ 404, EIO, "NoSuchBucket", NULL, "store answered 404 NoSuchBucket" },
		{ 403, EACCES, "X", "who is AKIAIOSFODNN7EXAMPLE?", "store answered 403 X" },
		{ 400, EIO, "X", "\033[2J\n", "store answered 400 X (\\x1b[2J\\n)" },
		{ 502, EIO, NULL, NULL, "store answered 502" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct s3_answer answer = { .code = cases[i].name, .message = cases[i].message };
		struct http_response response = { .status = cases[i].status };
		struct error err;

		s3_refusal_explain(&response, &answer, &example, &err);
		assert_string_equal(err.what, cases[i].what);
		assert_int_equal(err.code, cases[i].code);
	}
}

static void test_amazons_400_gets_the_remedy_of_its_cause(void **state)
{
	static const struct {
		char *name;
		bool has_token;
		const char *remedy;
	} cases[] = {
		{ NULL, true, "renew" },
		{ NULL, false, NULL },
		{ "ExpiredToken", true, "renew" },
		{ "InvalidArgument", true, NULL },
		{ "IllegalLocationConstraintException", true, "AWS_REGION" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct s3_answer answer = { .code = cases[i].name };
		struct aws_settings settings = example;
		struct error err;

		*settings.token = cases[i].has_token ? '#' : '\0';
		s3_refusal_explain(&(struct http_response){ .status = 400 }, &answer, &settings,
				   &err);
		if (cases[i].remedy)
			assert_non_null(strstr(err.remedy ?: "", cases[i].remedy));
		else
			assert_null(err.remedy);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_signatures_are_those_that_aws_publishes),
		cmocka_unit_test(test_base64_is_that_of_rfc_4648),
		cmocka_unit_test(test_names_that_stores_disagree_on_are_refused),
		cmocka_unit_test(test_list_counts_only_when_whole),
		cmocka_unit_test(test_time_of_a_header),
		cmocka_unit_test(test_content_range_must_make_sense),
		cmocka_unit_test(test_refusal_shows_no_key_and_moves_no_cursor),
		cmocka_unit_test(test_amazons_400_gets_the_remedy_of_its_cause),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
