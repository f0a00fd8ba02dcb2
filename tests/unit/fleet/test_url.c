/* The URLs that users give, and percent-encoding. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fleet/http/url.h"

#include <cmocka.h>

static void test_urls_are_put_in_one_form(void **state)
{
	static const char *const rows[][2] = {
		{ "http://db:8123", "http db:8123 " },
		{ "HTTPS://DB.Example.NET:443/Rcap//", "https db.example.net /Rcap" },
		{ "http://db:443/", "http db:443 " },
		{ "https://db:080/a/b%20c", "https db:80 /a/b%20c" },
		{ "http://[2001:DB8::1]:80/x", "http [2001:db8::1] /x" },
		{ "http://[::1]:9000", "http [::1]:9000 " },
	};
	struct http_url url;
	struct error err;
	char got[1024];

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		if (url_parse(&url, rows[i][0], "--flag", &err))
			fail_msg("%s: %s", rows[i][0], err.what);
		snprintf(got, sizeof(got), "%s %s %s", url.scheme, url.host, url.path);
		assert_string_equal(got, rows[i][1]);
	}
}

static void test_bad_urls_are_refused_and_not_repeated(void **state)
{
	static const char *const rows[][2] = {
		{ "http://me:hunter2@db/", "a user or a password" },
		{ "http://me:hunter2/x@db/", "a user or a password" },
		{ "me:hunter2@db", "a user or a password" },
		{ "http://db/?password=hunter2", "nothing after" },
		{ "http://db/#hunter2", "nothing after" },
		{ "http://me:hunter2", "no valid port" },
		{ "file:///hunter2", "must begin with" },
		{ "db:8123", "must begin with" },
		{ "", "must begin with" },
		{ "http://", "no valid host" },
		{ "http:///rcap", "no valid host" },
		{ "http://d b", "no valid host" },
		{ "http://db\\other", "no valid host" },
		{ "http://2001:db8::1", "no valid port" },
		{ "http://[::1", "no valid host" },
		{ "http://[db]", "no valid host" },
		{ "http://[::1/]", "no valid host" },
		{ "http://db:", "no valid port" },
		{ "http://db:0", "no valid port" },
		{ "http://db:65536", "no valid port" },
		{ "http://db:000008123", "no valid port" },
		{ "http://db/a b", "no URL may hold" },
		{ "http://db/a\r\nX: y", "no URL may hold" },
	};
	struct http_url url;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		struct error err = { 0 };

		if (!url_parse(&url, rows[i][0], "--flag", &err) || !strstr(err.what, rows[i][1]) ||
		    !strstr(err.what, "--flag") || strstr(err.what, "hunter2"))
			fail_msg("%s: %s", rows[i][0], err.what);
	}
}

static void test_long_hosts_and_paths_are_refused_not_cut(void **state)
{
	struct http_url url;
	struct error err;
	char text[1024];

	(void)state;
	snprintf(text, sizeof(text), "http://%0*d:65535", URL_HOST_MAX - 7, 0);
	assert_int_equal(url_parse(&url, text, "--flag", &err), 0);
	assert_string_equal(url.host, text + strlen("http://"));
	snprintf(text, sizeof(text), "http://%0*d:65535", URL_HOST_MAX - 6, 0);
	assert_int_equal(url_parse(&url, text, "--flag", &err), -1);
	snprintf(text, sizeof(text), "http://db/%0*d", URL_PATH_MAX - 2, 0);
	assert_int_equal(url_parse(&url, text, "--flag", &err), 0);
	assert_int_equal(strlen(url.path), URL_PATH_MAX - 1);
	snprintf(text, sizeof(text), "http://db/%0*d", URL_PATH_MAX - 1, 0);
	assert_int_equal(url_parse(&url, text, "--flag", &err), -1);
}

static void test_encoding_keeps_every_byte(void **state)
{
	char all[256] = "", *encoded = url_encode("a/b c+%~\xc3\xa9", true);

	(void)state;
	assert_string_equal(encoded, "a/b%20c%2B%25~%C3%A9");
	free(encoded);
	for (int i = 1; i < 256; i++)
		all[i - 1] = (char)i;
	encoded = url_encode(all, false);
	assert_int_equal(strspn(encoded, URL_ALPHANUMERIC "-._~%"), strlen(encoded));
	assert_true(url_decode(encoded));
	assert_string_equal(encoded, all);
	free(encoded);
	assert_false(url_decode((char[]){ "a%" }));
	assert_false(url_decode((char[]){ "a%4" }));
	assert_false(url_decode((char[]){ "a%zz" }));
	assert_false(url_decode((char[]){ "a%00" }));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_urls_are_put_in_one_form),
		cmocka_unit_test(test_bad_urls_are_refused_and_not_repeated),
		cmocka_unit_test(test_long_hosts_and_paths_are_refused_not_cut),
		cmocka_unit_test(test_encoding_keeps_every_byte),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
