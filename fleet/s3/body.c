/*
 * The checksum is MD5, in a signed Content-MD5, because SeaweedFS does not check a body against its
 * SHA-256. Only in FIPS mode, which has no MD5, is it SHA-256. A file gets no second hash, which
 * would more than double the cost of shipping it.
 */
#include "fleet/s3/body.h"

#include <errno.h>
#include <gcrypt.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/flow/base64.h"
#include "base/hex.h"
#include "fleet/s3/sign.h"

#define MD5_HEADER "content-md5: "

enum { MD5_BYTES = 16, HASHED_AT_ONCE_BYTES = 64 << 10 };

struct body_sender {
	const struct s3_body *body;
	struct s3_call *call;
	uint64_t at;
	bool is_hashed;
	char md5[sizeof(MD5_HEADER) + BASE64_LENGTH(MD5_BYTES)];
	char sha256[SHA256_TEXT_MAX];
};

static int fail_as_changed(struct error *err)
{
	return fail(err, ESTALE, NULL, "its file changed while it was being sent");
}

static int check_unchanged(const struct s3_body *body, struct error *err)
{
	struct stat now;

	if (!body->data && (fstat(body->fd, &now) || now.st_size != body->status.st_size ||
			    timespec_to_ns(now.st_mtim) != timespec_to_ns(body->status.st_mtim)))
		return fail_as_changed(err);
	return 0;
}

/* The last bytes are held back if the file has changed, so that the store keeps none of it. */
static ssize_t read_on(void *context, void *to, size_t bytes, struct error *err)
{
	struct body_sender *sender = context;
	const struct s3_body *body = sender->body;
	ssize_t got = (ssize_t)MIN(bytes, body->end - sender->at);

	if (!got)
		return 0;
	if (body->data)
		memcpy(to, body->data + sender->at, (size_t)got);
	else
		got = pread(body->fd, to, (size_t)got, (off_t)sender->at);
	if (got < 0)
		return fail(err, errno, NULL, "its file cannot be read");
	if (!got)
		return fail_as_changed(err);
	sender->at += (uint64_t)got;
	if (body->options.progress)
		body->options.progress(body->options.context);
	return sender->at == body->end && check_unchanged(body, err) ? -1 : got;
}

static int hash_body(struct body_sender *sender, struct error *err)
{
	unsigned char buffer[HASHED_AT_ONCE_BYTES];
	bool has_md5;
	gcry_md_hd_t hash;
	ssize_t got;

	sign_start();
	has_md5 = !gcry_fips_mode_active();
	if (gcry_md_open(&hash, has_md5 ? GCRY_MD_MD5 : GCRY_MD_SHA256, 0))
		return fail(err, 0, NULL, "libgcrypt cannot make its checksum");
	sender->at = sender->body->start;
	while ((got = read_on(sender, buffer, sizeof(buffer), err)) > 0)
		gcry_md_write(hash, buffer, (size_t)got);
	if (has_md5) {
		base64_format(stpcpy(sender->md5, MD5_HEADER), gcry_md_read(hash, 0), MD5_BYTES);
		sender->call->headers[CALL_HEADERS_MAX - 1] = sender->md5;
		sender->call->payload_sha256 = "UNSIGNED-PAYLOAD";
	} else {
		hex_format(sender->sha256, gcry_md_read(hash, 0), SHA256_BYTES);
		sender->call->payload_sha256 = sender->sha256;
	}
	gcry_md_close(hash);
	sender->is_hashed = true;
	return (int)got;
}

static int prepare_body(void *context, struct error *err)
{
	struct body_sender *sender = context;

	if (check_unchanged(sender->body, err) || (!sender->is_hashed && hash_body(sender, err)))
		return -1;
	sender->at = sender->body->start;
	return 0;
}

/* Any web server can answer 200. */
static int judge_stored(void *context, struct error *err)
{
	struct s3_call *call = ((struct body_sender *)context)->call;
	char etag[S3_ETAG_MAX];

	if (!call->root && !s3_etag_copy(etag, http_response_header(&call->response, "ETag") ?: ""))
		return s3_call_garbled(call, err, "has no ETag");
	return 0;
}

int s3_body_send(const struct s3_body *body, struct s3_call *call, struct error *err)
{
	struct body_sender sender = { .body = body, .call = call };
	int result;

	call->http.body_bytes = body->end - body->start;
	call->http.read_body = read_on;
	call->http.context = &sender;
	call->prepare = prepare_body;
	call->judge = judge_stored;
	result = s3_call_make(call, err);
	call->http.context = NULL;
	call->payload_sha256 = call->headers[CALL_HEADERS_MAX - 1] = NULL;
	return result;
}
