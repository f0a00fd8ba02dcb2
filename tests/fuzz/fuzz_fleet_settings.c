/* A server's URL, and then one of AWS's shared files. */
#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fleet/http/credentials.h"
#include "tests/fuzz/support/fuzz.h"

/* What is taken has nothing that would send a request elsewhere, and is in its one form. */
static void check_url(const char *text)
{
	char whole[sizeof("https://") + URL_HOST_MAX + URL_PATH_MAX];
	struct http_url url, again;
	struct error err = { 0 };

	if (url_parse(&url, text, "--flag", &err)) {
		require(is_explained(&err));
		return;
	}
	snprintf(whole, sizeof(whole), "%s://%s%s", url.scheme, url.host, url.path);
	require(!strpbrk(whole, "@?#\\ \t\r\n") && !strchr(url.host, '/'));
	require(!url_parse(&again, whole, "--flag", &err));
	require(!strcmp(url.host, again.host) && !strcmp(url.path, again.path));
}

static void check_encoding(const char *text)
{
	char *encoded = url_encode(text, false), *judged = curl_easy_escape(NULL, text, 0);

	require(!strcmp(encoded, judged));
	require(url_decode(encoded) && !strcmp(encoded, text));
	curl_free(judged);
	free(encoded);
}

static void check_file(struct bytes contents)
{
	struct aws_settings settings;
	struct error err = { 0 };
	char path[PATH_MAX];

	scratch_write(scratch_path(path, "config"), contents);
	setenv("AWS_CONFIG_FILE", path, 1);
	setenv("AWS_SHARED_CREDENTIALS_FILE", "/dev/null", 1);
	if (aws_settings_load(&settings, &err)) {
		require(is_explained(&err));
		return;
	}
	require(*settings.key_id && *settings.secret && *settings.endpoint.host);
	require(!strpbrk(settings.key_id, "\r\n") && !strpbrk(settings.token, "\r\n"));
}

void fuzz_one(struct bytes input)
{
	char *text = take_text(&input);

	check_url(text);
	check_encoding(text);
	url_decode(text);
	free(text);
	check_file(input);
}
