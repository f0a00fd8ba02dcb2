#include "fleet/s3/refusal.h"

#include <errno.h>
#include <string.h>

#include "base/escape.h"

#define CHECK_KEY "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the profile"
#define CHECK_REGION "set AWS_REGION to the bucket's region"

static const struct refusal_kind {
	const char *name;
	int code;
	bool is_transient;
	const char *remedy;
} kinds[] = {
	{ "NoSuchBucket", EIO, false, "make the bucket, or check its name and AWS_ENDPOINT_URL" },
	{ "NoSuchUpload", EIO, false, NULL },
	{ "InvalidAccessKeyId", EACCES, false, CHECK_KEY },
	{ "SignatureDoesNotMatch", EACCES, false, CHECK_KEY },
	{ "ExpiredToken", EACCES, false, "renew the credentials" },
	{ "InvalidToken", EACCES, false, "check AWS_SESSION_TOKEN" },
	{ "RequestTimeTooSkewed", EACCES, false, "set this host's clock, or the store's" },
	{ "AuthorizationHeaderMalformed", EIO, false, CHECK_REGION },
	{ "IllegalLocationConstraintException", EIO, false, CHECK_REGION },
	{ "PermanentRedirect", EIO, false, CHECK_REGION },
	{ "InvalidObjectState", EIO, false, "restore the object from its archive storage class" },
	{ "RequestTimeout", EIO, true, NULL },
	{ "IncompleteBody", EIO, true, NULL },
	{ "OperationAborted", EIO, true, NULL },
	/* The body was damaged on its way. */
	{ "BadDigest", EIO, true, NULL },
	{ "XAmzContentSHA256Mismatch", EIO, true, NULL },
};

static struct refusal_kind kind_of(int status, const char *name)
{
	for (size_t i = 0; name && i < ARRAY_SIZE(kinds); i++)
		if (!strcmp(name, kinds[i].name))
			return kinds[i];
	switch (status) {
	case 301:
	case 307:
		return (struct refusal_kind){ .code = EIO, .remedy = CHECK_REGION };
	case 401:
	case 403:
		return (struct refusal_kind){ .code = EACCES,
					      .remedy =
						      "check the key, and what its policy allows" };
	case 404:
		return (struct refusal_kind){ .code = ENOENT };
	case 412:
		return (struct refusal_kind){ .code = ESTALE };
	default:
		return (struct refusal_kind){ .code = EIO, .is_transient = status / 100 == 2 };
	}
}

bool s3_refusal_is_transient(const struct http_response *response, const struct s3_answer *answer)
{
	return kind_of(response->status, answer->code).is_transient;
}

/* Some stores repeat the header that they object to. */
static bool may_be_shown(const char *text, const struct aws_settings *settings)
{
	return text && *text && !strstr(text, settings->key_id) &&
	       !strstr(text, settings->secret) &&
	       !(*settings->token && strstr(text, settings->token));
}

int s3_refusal_explain(const struct http_response *response, const struct s3_answer *answer,
		       const struct aws_settings *settings, struct error *err)
{
	struct refusal_kind kind = kind_of(response->status, answer->code);
	const char *region = http_response_header(response, "x-amz-bucket-region");
	char name[64] = "", message[256] = "", shown_region[64];
	size_t length;

	if (kind.code == ESTALE)
		return fail(err, ESTALE, NULL, "it was replaced while it was being read");
	if (response->status / 100 != 5 && region && strcmp(region, settings->region) != 0 &&
	    kind.code == EIO && may_be_shown(region, settings))
		return fail(err, EIO, CHECK_REGION, "its bucket is in the region %s",
			    escape_text(region, shown_region, sizeof(shown_region)));
	/* The answer to HEAD has no body, so this is all that Amazon says of an expired token. */
	if (response->status == 400 && !answer->code && *settings->token)
		kind.remedy = "the session token may have expired: renew the credentials";
	if (may_be_shown(answer->code, settings))
		escape_text(answer->code, name, sizeof(name));
	if (may_be_shown(answer->message, settings))
		escape_text(answer->message, message, sizeof(message));
	length = strlen(message);
	if (length && message[length - 1] == '.')
		message[length - 1] = '\0';
	return fail(err, kind.code, kind.remedy, "%s answered %d%s%s%s%s%s",
		    settings->endpoint.host, response->status, *name ? " " : "", name,
		    *message ? " (" : "", message, *message ? ")" : "");
}
