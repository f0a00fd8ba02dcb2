#include "fleet/http/credentials.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "fleet/http/aws_file.h"

/* Where a setting goes. It stays as it is once it has a value, so the first source wins. */
struct setting_slot {
	char *value;
	size_t bytes;
	bool keeps_blanks;
};

#define SLOT(array) ((struct setting_slot){ .value = (array), .bytes = sizeof(array) })

struct aws_profile {
	char name[CREDENTIAL_MAX];
	struct aws_file files[2]; /* credentials, then config */
};

/* A line end comes along with a value from `echo`, or from a file that Windows saved. */
static int slot_fill(struct setting_slot slot, const char *text, const char *source,
		     struct error *err)
{
	const char *ignored = slot.keeps_blanks ? "\r\n" : " \t\r\n";
	size_t bytes = strlen(text += strspn(text, ignored));

	while (bytes && strchr(ignored, text[bytes - 1]))
		bytes--;
	if (bytes >= slot.bytes)
		return fail(err, 0, NULL, "%s is longer than %zu bytes", source, slot.bytes - 1);
	snprintf(slot.value, slot.bytes, "%.*s", (int)bytes, text);
	for (const char *next = slot.value; *next;)
		if (!text_is_printable(text_next(&next)))
			return fail(err, 0, "give it as one line of UTF-8",
				    "%s holds a control character or an invalid byte", source);
	return 0;
}

static int fill_from_systemd(struct setting_slot slot, const char *name, struct error *err)
{
	const char *directory = getenv("CREDENTIALS_DIRECTORY");
	struct text_file file;
	struct error cause;
	char path[PATH_MAX];
	int result;

	if (!directory || !*directory)
		return 0;
	snprintf(path, sizeof(path), "%s/%s", directory, name);
	if (access(path, F_OK) && errno == ENOENT)
		return 0;
	if (text_file_read(&file, path, 1, &cause))
		return fail(err, cause.code, cause.remedy, "%s: %s", path, cause.what);
	for (size_t i = 0; i < file.bytes; i++)
		file.lines[i] = (char)(file.lines[i] ?: '\n');
	result = slot_fill(slot, file.lines, path, err);
	free(file.lines);
	return result;
}

static int fill_from_variable(struct setting_slot slot, const char *name, struct error *err)
{
	if (!*slot.value && slot_fill(slot, getenv(name) ?: "", name, err))
		return -1;
	return *slot.value ? 0 : fill_from_systemd(slot, name, err);
}

static int fill_from_file(struct setting_slot slot, const struct aws_file *file,
			  struct aws_entry wanted, struct error *err)
{
	const struct aws_entry *entry;
	char source[PATH_MAX + 64];

	if (*slot.value)
		return 0;
	if (aws_file_find(file, wanted, &entry, err))
		return -1;
	if (!entry)
		return 0;
	snprintf(source, sizeof(source), "%s:%u: %s", file->path, entry->line, wanted.key);
	return slot_fill(slot, entry->value, source, err);
}

static struct aws_entry in_profile(const struct aws_profile *profile, const char *parent,
				   const char *key)
{
	return (struct aws_entry){
		.kind = "profile", .section = profile->name, .parent = parent, .key = key
	};
}

static int fill_from_profile(struct setting_slot slot, const struct aws_profile *profile,
			     const char *parent, const char *key, struct error *err)
{
	struct aws_entry wanted = in_profile(profile, parent, key);

	return fill_from_file(slot, &profile->files[0], wanted, err)
		       ?: fill_from_file(slot, &profile->files[1], wanted, err);
}

/* With the key "", whether the profile is there at all. */
static bool profile_has(const struct aws_profile *profile, const char *key)
{
	const struct aws_entry *entry = NULL;
	struct error twice;

	for (size_t i = 0; !entry && i < ARRAY_SIZE(profile->files); i++)
		aws_file_find(&profile->files[i], in_profile(profile, "", key), &entry, &twice);
	return entry;
}

static int read_shared_file(struct aws_file *file, const char *variable, const char *usual_path,
			    struct error *err)
{
	char typed[PATH_MAX / 2] = "";
	const char *path, *home = getenv("HOME");

	if (fill_from_variable(SLOT(typed), variable, err))
		return -1;
	path = *typed ? typed : usual_path;
	if (home && !strncmp(path, "~/", 2))
		snprintf(file->path, sizeof(file->path), "%s%s", home, path + 1);
	else
		snprintf(file->path, sizeof(file->path), "%s", path);
	return aws_file_read(file, err);
}

/* Going on without a profile that was asked for could send captures to another endpoint. */
static int profile_open(struct aws_profile *profile, struct error *err)
{
	if (fill_from_variable(SLOT(profile->name), "AWS_PROFILE", err) ||
	    fill_from_variable(SLOT(profile->name), "AWS_DEFAULT_PROFILE", err) ||
	    read_shared_file(&profile->files[0], "AWS_SHARED_CREDENTIALS_FILE",
			     "~/.aws/credentials", err) ||
	    read_shared_file(&profile->files[1], "AWS_CONFIG_FILE", "~/.aws/config", err))
		return -1;
	if (!*profile->name)
		snprintf(profile->name, sizeof(profile->name), "default");
	if (strcmp(profile->name, "default") != 0 && !profile_has(profile, ""))
		return fail(err, 0, "check AWS_PROFILE", "there is no profile '%s' in %s or %s",
			    profile->name, profile->files[0].path, profile->files[1].path);
	return 0;
}

/* The parts of a key belong together, so all come from one file. */
static int load_profile_key(struct aws_settings *settings, const struct aws_profile *profile,
			    struct error *err)
{
	static const char *const indirect[] = { "role_arn", "credential_process", "sso_session",
						"sso_start_url" };

	for (size_t i = 0; !*settings->key_id && i < ARRAY_SIZE(profile->files); i++) {
		const struct aws_file *file = &profile->files[i];

		*settings->token = '\0';
		if (fill_from_file(SLOT(settings->key_id), file,
				   in_profile(profile, "", "aws_access_key_id"), err) ||
		    fill_from_file(SLOT(settings->secret), file,
				   in_profile(profile, "", "aws_secret_access_key"), err) ||
		    fill_from_file(SLOT(settings->token), file,
				   in_profile(profile, "", "aws_session_token"), err))
			return -1;
		if (!*settings->key_id != !*settings->secret)
			return fail(err, 0, NULL, "%s: the profile '%s' lacks %s", file->path,
				    profile->name,
				    *settings->key_id ? "aws_secret_access_key"
						      : "aws_access_key_id");
	}
	/* A role replaces the profile's own key. The others give way to it. */
	for (size_t i = 0; i < (*settings->key_id ? 1 : ARRAY_SIZE(indirect)); i++)
		if (profile_has(profile, indirect[i]))
			return fail(
				err, 0,
				"set the variables that aws configure export-credentials prints",
				"the profile '%s' gets its key by %s, which rcap does not do",
				profile->name, indirect[i]);
	if (!*settings->key_id)
		return fail(err, profile->files[0].absence,
			    "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
			    "there is no key for the store in the environment, or under [%s] in %s",
			    profile->name, profile->files[0].path);
	return 0;
}

static int load_key(struct aws_settings *settings, const struct aws_profile *profile,
		    struct error *err)
{
	if (fill_from_variable(SLOT(settings->key_id), "AWS_ACCESS_KEY_ID", err) ||
	    fill_from_variable(SLOT(settings->secret), "AWS_SECRET_ACCESS_KEY", err))
		return -1;
	if (!*settings->key_id && !*settings->secret)
		return load_profile_key(settings, profile, err);
	if (!*settings->key_id || !*settings->secret)
		return fail(err, 0, "set both, or neither", "%s",
			    *settings->key_id
				    ? "AWS_ACCESS_KEY_ID is set without AWS_SECRET_ACCESS_KEY"
				    : "AWS_SECRET_ACCESS_KEY is set without AWS_ACCESS_KEY_ID");
	return fill_from_variable(SLOT(settings->token), "AWS_SESSION_TOKEN", err);
}

static int load_region(struct aws_settings *settings, const struct aws_profile *profile,
		       struct error *err)
{
	const char *region = settings->region;

	if (fill_from_variable(SLOT(settings->region), "AWS_REGION", err) ||
	    fill_from_variable(SLOT(settings->region), "AWS_DEFAULT_REGION", err) ||
	    fill_from_profile(SLOT(settings->region), profile, "", "region", err))
		return -1;
	if (!*region)
		snprintf(settings->region, sizeof(settings->region), "us-east-1");
	/* It becomes part of a host name. */
	if (region[strspn(region, URL_ALPHANUMERIC "-_")])
		return fail(err, 0, "a region looks like eu-west-1", "'%s' is no region", region);
	return 0;
}

/* AWS's partitions, by how the names of their regions begin. */
static const char *domain_of(const char *region)
{
	static const struct {
		const char *start, *domain;
	} partitions[] = {
		{ "cn-", "amazonaws.com.cn" },	  { "eusc-", "amazonaws.eu" },
		{ "eu-isoe-", "cloud.adc-e.uk" }, { "us-iso-", "c2s.ic.gov" },
		{ "us-isob-", "sc2s.sgov.gov" },  { "us-isof-", "csp.hci.ic.gov" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(partitions); i++)
		if (!strncmp(region, partitions[i].start, strlen(partitions[i].start)))
			return partitions[i].domain;
	return "amazonaws.com";
}

static int load_endpoint(struct aws_settings *settings, const struct aws_profile *profile,
			 struct error *err)
{
	char text[URL_HOST_MAX + URL_PATH_MAX] = "", services[CREDENTIAL_MAX] = "";
	const struct aws_entry in_services = {
		.kind = "services", .section = services, .parent = "s3", .key = "endpoint_url"
	};
	const char *source = "AWS_ENDPOINT_URL_S3";

	if (fill_from_variable(SLOT(text), source, err) ||
	    (!*text && fill_from_variable(SLOT(text), source = "AWS_ENDPOINT_URL", err)))
		return -1;
	if (!*text) {
		source = "the profile's endpoint_url";
		if (fill_from_profile(SLOT(services), profile, "", "services", err) ||
		    fill_from_file(SLOT(text), &profile->files[1], in_services, err) ||
		    fill_from_profile(SLOT(text), profile, "s3", "endpoint_url", err) ||
		    fill_from_profile(SLOT(text), profile, "", "endpoint_url", err))
			return -1;
	}
	/* The endpoint may be in that file, and then AWS's is the wrong one. */
	if (!*text && profile->files[1].absence && *(getenv("AWS_CONFIG_FILE") ?: ""))
		return fail(err, profile->files[1].absence, "check AWS_CONFIG_FILE",
			    "cannot open %s", profile->files[1].path);
	if (!(settings->has_endpoint = *text))
		snprintf(text, sizeof(text), "https://s3.%s.%s", settings->region,
			 domain_of(settings->region));
	return url_parse(&settings->endpoint, text, source, err);
}

static int load_addressing(struct aws_settings *settings, const struct aws_profile *profile,
			   struct error *err)
{
	char style[CREDENTIAL_MAX] = "";

	if (fill_from_variable(SLOT(style), "AWS_S3_ADDRESSING_STYLE", err) ||
	    fill_from_profile(SLOT(style), profile, "s3", "addressing_style", err))
		return -1;
	if (!strcasecmp(style, "path"))
		settings->addressing = ADDRESSING_PATH;
	else if (!strcasecmp(style, "virtual"))
		settings->addressing = ADDRESSING_VIRTUAL;
	else if (*style && strcasecmp(style, "auto") != 0)
		return fail(err, 0, "use auto, path or virtual", "unknown addressing style '%s'",
			    style);
	return 0;
}

int aws_settings_load(struct aws_settings *settings, struct error *err)
{
	struct aws_profile profile = { 0 };
	bool failed;

	*settings = (struct aws_settings){ 0 };
	failed = profile_open(&profile, err) || load_key(settings, &profile, err) ||
		 load_region(settings, &profile, err) || load_endpoint(settings, &profile, err) ||
		 load_addressing(settings, &profile, err) ||
		 fill_from_variable(SLOT(settings->ca_file), "AWS_CA_BUNDLE", err) ||
		 fill_from_profile(SLOT(settings->ca_file), &profile, "", "ca_bundle", err);
	aws_file_free(&profile.files[0]);
	aws_file_free(&profile.files[1]);
	return failed ? -1 : 0;
}

int clickhouse_login_load(struct clickhouse_login *login, struct error *err)
{
	struct setting_slot password = SLOT(login->password);

	*login = (struct clickhouse_login){ 0 };
	password.keeps_blanks = true;
	return fill_from_variable(SLOT(login->user), "CLICKHOUSE_USER", err)
		       ?: fill_from_variable(password, "CLICKHOUSE_PASSWORD", err);
}
