/* Which source gives each setting, and the shared files as people save them. Nothing is sent. */
#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fleet/http/credentials.h"

#include <cmocka.h>

#define KEY "aws_access_key_id = id\naws_secret_access_key = hunter2\n"
#define PAIR "AWS_ACCESS_KEY_ID=env AWS_SECRET_ACCESS_KEY=hunter2 "
#define AT_AWS " us-east-1 https://s3.us-east-1.amazonaws.com 0"
#define PLAIN "id hunter2 " AT_AWS

struct row {
	const char *why, *variables, *credentials, *config;
	/* Key, secret, token, region, endpoint and addressing; or a part of the error. */
	const char *expected;
};

static char home[] = "/tmp/rcap-test-XXXXXX";

static void write_bytes(const char *path, const char *text, size_t bytes)
{
	FILE *file = fopen(path, "w");

	assert_non_null(file);
	fwrite(text, 1, bytes, file);
	fclose(file);
}

static void write_file(const char *path, const char *text)
{
	unlink(path);
	if (text)
		write_bytes(path, text, strlen(text));
}

static void set_variables(const char *variables)
{
	char copy[512], *rest = copy, *word;

	/* The rest stays, since cmocka has variables of its own. */
	for (char **entry = environ; *entry;) {
		snprintf(copy, sizeof(copy), "%.*s", (int)strcspn(*entry, "="), *entry);
		if (strstr(copy, "AWS_") || strstr(copy, "CLICKHOUSE_") ||
		    strstr(copy, "CREDENTIALS_"))
			unsetenv(copy);
		else
			entry++;
	}
	setenv("HOME", ".", 1);
	snprintf(copy, sizeof(copy), "%s", variables);
	while ((word = strsep(&rest, " ")) && *word) {
		const char *name = strsep(&word, "=");

		setenv(name, word, 1);
	}
}

static void expect(const char *why, const char *expected)
{
	static char got[2 * SESSION_TOKEN_MAX];
	struct aws_settings settings;
	struct error err;

	if (aws_settings_load(&settings, &err)) {
		if (!strstr(err.what, expected) || strstr(err.what, "hunter2"))
			fail_msg("%s: %s", why, err.what);
		return;
	}
	snprintf(got, sizeof(got), "%s %s %s %s %s://%s%s %d", settings.key_id, settings.secret,
		 settings.token, settings.region, settings.endpoint.scheme, settings.endpoint.host,
		 settings.endpoint.path, settings.addressing);
	if (strcmp(got, expected) != 0)
		fail_msg("%s: %s", why, got);
}

static void check(const struct row *rows, size_t count)
{
	for (const struct row *row = rows; row < rows + count; row++) {
		set_variables(row->variables);
		write_file(".aws/credentials", row->credentials);
		write_file(".aws/config", row->config);
		expect(row->why, row->expected);
	}
}

static void test_sources_in_order(void **state)
{
	static const struct row rows[] = {
		{ "variables alone", PAIR "AWS_SESSION_TOKEN=t", NULL, NULL,
		  "env hunter2 t" AT_AWS },
		{ "a file's token is not for another key", PAIR,
		  "[default]\n" KEY "aws_session_token=t", NULL, "env hunter2 " AT_AWS },
		{ "nor is a variable's", "AWS_SESSION_TOKEN=t", "[default]\n" KEY, NULL, PLAIN },
		{ "empty variables are unset",
		  "AWS_ACCESS_KEY_ID= AWS_PROFILE= AWS_REGION=", "[default]\n" KEY, NULL, PLAIN },
		{ "a Windows line end", "AWS_ACCESS_KEY_ID=id\r AWS_SECRET_ACCESS_KEY=hunter2\r\n",
		  NULL, NULL, PLAIN },
		{ "a key in the config file", "", NULL, "[default]\n" KEY, PLAIN },
		{ "a profile", "AWS_PROFILE=lab", "[default]\naws_access_key_id=no\n[lab]\n" KEY,
		  "[default]\nregion=no\n[profile lab]\nregion=cn-north-1\n[profile "
		  "Lab]\nregion=no",
		  "id hunter2  cn-north-1 https://s3.cn-north-1.amazonaws.com.cn 0" },
		{ "the European Sovereign Cloud", PAIR "AWS_REGION=eusc-de-east-1", NULL, NULL,
		  "env hunter2  eusc-de-east-1 https://s3.eusc-de-east-1.amazonaws.eu 0" },
		{ "an isolated region", PAIR "AWS_REGION=us-isob-east-1", NULL, NULL,
		  "env hunter2  us-isob-east-1 https://s3.us-isob-east-1.sc2s.sgov.gov 0" },
		{ "GovCloud has the usual domain", PAIR "AWS_REGION=us-gov-west-1", NULL, NULL,
		  "env hunter2  us-gov-west-1 https://s3.us-gov-west-1.amazonaws.com 0" },
		{ "variables before the profile",
		  PAIR "AWS_REGION=a AWS_DEFAULT_REGION=b AWS_ENDPOINT_URL=http://b "
		       "AWS_ENDPOINT_URL_S3=http://a:9000/ AWS_S3_ADDRESSING_STYLE=path",
		  NULL,
		  "[default]\nregion=c\nendpoint_url=http://c\ns3=\n addressing_style=virtual",
		  "env hunter2  a http://a:9000 1" },
		{ "the endpoint of S3 among the services", PAIR, NULL,
		  "[default]\nservices = own\nendpoint_url = http://c\n[services own]\nec2 =\n"
		  "  endpoint_url = http://b\ns3 =\n  endpoint_url = http://a\n",
		  "env hunter2  us-east-1 http://a 0" },
		{ "nested settings end with the indent", PAIR, NULL,
		  "[default]\ns3 =\n\taddressing_style = virtual\n\tregion = "
		  "no\nendpoint_url=http://a",
		  "env hunter2  us-east-1 http://a 2" },
		{ "other paths",
		  "AWS_SHARED_CREDENTIALS_FILE=~/.aws/config AWS_CONFIG_FILE=/dev/null", "not read",
		  "[default]\n" KEY, PLAIN },
	};

	(void)state;
	check(rows, ARRAY_SIZE(rows));
}

static void test_files_as_people_save_them(void **state)
{
	static const char *const texts[] = {
		"\xef\xbb\xbf[default]\r\naws_access_key_id=id\r\naws_secret_access_key=hunter2",
		"[default]\raws_access_key_id=id\raws_secret_access_key=hunter2\r",
		"# mine\n\n [ default ] ; yes\n\tAWS_ACCESS_KEY_ID\t=\tid  \n"
		"      Aws_Secret_Access_Key: hunter2 # rotate\n",
		"[profile default]\naws_access_key_id = \"id\"\naws_secret_access_key = 'hunter2' "
		"#",
		"[default]\naws_access_key_id\xc2\xa0=\xc2\xa0id\xe2\x80\x8b\n" KEY
		"[other]\n[default]\n" KEY,
		"[default]\n  aws_session_token =\n  aws_access_key_id = id\n"
		"  aws_secret_access_key = hunter2\n",
		"# caf\xe9\n[default]\n" KEY,
	};
	const char *plain = "[default]\r\n" KEY;
	char utf16[256] = "\xff\xfe";

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		check(&(struct row){ texts[i], "", texts[i], NULL, PLAIN }, 1);
	for (size_t i = 0; plain[i]; i++)
		utf16[2 + 2 * i] = plain[i];
	write_bytes(".aws/credentials", utf16, 2 + 2 * strlen(plain));
	expect("as PowerShell saves it", PLAIN);
	write_file(".aws/credentials",
		   "[default]\naws_access_key_id=id\naws_secret_access_key=#a;b=\"c#");
	expect("a secret may hold anything", "id #a;b=\"c# " AT_AWS);
}

static void test_faults_are_named_without_the_secret(void **state)
{
	static const struct row rows[] = {
		{ "nothing", "", NULL, NULL, "no key for the store" },
		{ "half a pair", "AWS_SECRET_ACCESS_KEY=hunter2", "[default]\n" KEY, NULL,
		  "without AWS_ACCESS_KEY_ID" },
		{ "half in each file", "", "[default]\naws_access_key_id=id", "[default]\n" KEY,
		  "credentials: the profile 'default' lacks aws_secret_access_key" },
		{ "no such profile", PAIR "AWS_PROFILE=lab", "[default]\n" KEY, NULL,
		  "no profile 'lab'" },
		{ "no such file", PAIR "AWS_CONFIG_FILE=gone", NULL, NULL, "cannot open gone" },
		{ "no section", "", KEY, NULL, "credentials:1: this setting is in no profile" },
		{ "a wrapped line", "", "[default]\naws_secret_access_key =\nhunter2\n", NULL,
		  "credentials:3: cannot understand" },
		{ "an open bracket", "", "[default\n" KEY, NULL,
		  "credentials:1: cannot understand" },
		{ "two secrets", "", "[default]\n" KEY "aws_secret_access_key=b", NULL,
		  "credentials:4: aws_secret_access_key has another value on line 3" },
		{ "Latin-1", "",
		  "[default]\naws_access_key_id=id\naws_secret_access_key=hunter2\xe9", NULL,
		  "credentials:3: aws_secret_access_key holds" },
		{ "a second header", PAIR "AWS_SESSION_TOKEN=hunter2\nX:y", NULL, NULL,
		  "AWS_SESSION_TOKEN holds a control character" },
		{ "a role", "", "[default]\n" KEY, "[default]\nrole_arn=x", "by role_arn" },
		{ "a program", "", NULL, "[default]\ncredential_process=x",
		  "by credential_process" },
		{ "a region that is a host", PAIR "AWS_REGION=x.example/", NULL, NULL,
		  "is no region" },
		{ "a password in the endpoint", PAIR "AWS_ENDPOINT_URL=http://a:hunter2@b", NULL,
		  NULL, "AWS_ENDPOINT_URL holds a user or a password" },
		{ "a style", PAIR "AWS_S3_ADDRESSING_STYLE=host", NULL, NULL,
		  "unknown addressing" },
	};
	char secret[CREDENTIAL_MAX + 1];

	(void)state;
	check(rows, ARRAY_SIZE(rows));
	snprintf(secret, sizeof(secret), "%0*d", CREDENTIAL_MAX, 0);
	setenv("AWS_SECRET_ACCESS_KEY", secret, 1);
	expect("a long secret", "AWS_SECRET_ACCESS_KEY is longer than 255 bytes");
}

static void test_systemd_credentials(void **state)
{
	struct clickhouse_login login;
	struct error err;

	(void)state;
	write_file("AWS_SECRET_ACCESS_KEY", "hunter2\n");
	write_file("CLICKHOUSE_USER", "file");
	write_file("CLICKHOUSE_PASSWORD", "\xef\xbb\xbf two words \r\n");
	check(&(struct row){ "beside a variable",
			     "CREDENTIALS_DIRECTORY=. AWS_ACCESS_KEY_ID=id CLICKHOUSE_USER=me",
			     NULL, NULL, PLAIN },
	      1);
	assert_int_equal(clickhouse_login_load(&login, &err), 0);
	assert_string_equal(login.user, "me");
	assert_string_equal(login.password, " two words ");
	write_file("CLICKHOUSE_PASSWORD", "two\nlines\n");
	assert_int_equal(clickhouse_login_load(&login, &err), -1);
	assert_non_null(strstr(err.what, "./CLICKHOUSE_PASSWORD holds a control character"));
	set_variables("");
	assert_int_equal(clickhouse_login_load(&login, &err), 0);
	assert_false(*login.user || *login.password);
}

static int enter_home(void **state)
{
	(void)state;
	return !mkdtemp(home) || chdir(home) || mkdir(".aws", 0700);
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status;
	(void)type;
	(void)walk;
	return remove(path);
}

static int remove_home(void **state)
{
	(void)state;
	return nftw(home, remove_one, 4, FTW_DEPTH | FTW_PHYS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_sources_in_order),
		cmocka_unit_test(test_files_as_people_save_them),
		cmocka_unit_test(test_faults_are_named_without_the_secret),
		cmocka_unit_test(test_systemd_credentials),
	};

	return cmocka_run_group_tests(tests, enter_home, remove_home);
}
