#include "fleet/http/url.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/units.h"

#define UNRESERVED URL_ALPHANUMERIC "-._~"
#define URL_FORM "write it as https://HOST[:PORT][/PATH]"

/* The length of the host name or bracketed IPv6 address that the text begins with, or 0. */
static size_t host_bytes(const char *text)
{
	char address[INET6_ADDRSTRLEN];
	size_t bytes = strcspn(text, "]");

	if (*text != '[')
		return strspn(text, URL_ALPHANUMERIC "-._");
	if (!text[bytes] || bytes > sizeof(address))
		return 0;
	snprintf(address, sizeof(address), "%.*s", (int)bytes - 1, text + 1);
	return inet_pton(AF_INET6, address, &(struct in6_addr){ 0 }) == 1 ? bytes + 1 : 0;
}

static int parse_authority(struct http_url *url, const char *text, size_t bytes, const char *source,
			   struct error *err)
{
	size_t name_bytes = host_bytes(text), port_bytes = bytes - name_bytes;
	uint64_t usual_port = strcmp(url->scheme, "https") ? 80 : 443, port = usual_port;
	char digits[8];

	if (!name_bytes || name_bytes > URL_HOST_MAX - sizeof(":65535") ||
	    (port_bytes && text[name_bytes] != ':'))
		return fail(err, 0, URL_FORM ", with an IPv6 address in [brackets]",
			    "the URL of %s has no valid host name", source);
	if (port_bytes) {
		snprintf(digits, sizeof(digits), "%.*s", (int)port_bytes - 1,
			 text + name_bytes + 1);
		if (port_bytes > sizeof(digits) || !parse_count(digits, 1, UINT16_MAX, &port))
			return fail(err, 0, URL_FORM, "the URL of %s has no valid port", source);
	}
	for (size_t i = 0; i < name_bytes; i++)
		url->host[i] = (char)tolower(text[i]);
	if (port != usual_port)
		snprintf(url->host + name_bytes, URL_HOST_MAX - name_bytes, ":%hu", (uint16_t)port);
	return 0;
}

static int parse_path(struct http_url *url, const char *text, const char *source, struct error *err)
{
	size_t bytes = strlen(text);

	if (strspn(text, UNRESERVED "/%!$&'()*+,;=:") < bytes)
		return fail(err, 0, "percent-encode it: a space is %20",
			    "the URL of %s has a character that no URL may hold", source);
	while (bytes && text[bytes - 1] == '/')
		bytes--;
	if (bytes >= sizeof(url->path))
		return fail(err, 0, NULL, "the URL of %s has a path of over %d bytes", source,
			    URL_PATH_MAX - 1);
	memcpy(url->path, text, bytes);
	return 0;
}

int url_parse(struct http_url *url, const char *text, const char *source, struct error *err)
{
	size_t bytes;

	*url = (struct http_url){ .scheme = strncasecmp(text, "https://", 8) ? "http" : "https" };
	/* A password may hold a '/', so the '@' after it can be anywhere. */
	if (strchr(text, '@'))
		return fail(err, 0, URL_CREDENTIALS_REMEDY,
			    "the URL of %s holds a user or a password", source);
	if (strpbrk(text, "?#"))
		return fail(err, 0, URL_CREDENTIALS_REMEDY,
			    "the URL of %s may have nothing after a '?' or a '#'", source);
	if (strncasecmp(text, "http://", 7) != 0 && strncasecmp(text, "https://", 8) != 0)
		return fail(err, 0, URL_FORM, "the URL of %s must begin with http:// or https://",
			    source);
	text += strlen(url->scheme) + strlen("://");
	bytes = strcspn(text, "/");
	if (parse_authority(url, text, bytes, source, err))
		return -1;
	return parse_path(url, text + bytes, source, err);
}

char *url_encode(const char *text, bool keeps_slash)
{
	char *encoded = malloc(3 * strlen(text) + 1), *to = encoded;

	if (!encoded)
		return NULL;
	for (; *text; text++) {
		if (strchr(UNRESERVED, *text) || (keeps_slash && *text == '/'))
			*to++ = *text;
		else
			to += sprintf(to, "%%%02X", (unsigned char)*text);
	}
	*to = '\0';
	return encoded;
}

bool url_decode(char *text)
{
	char *to = text;

	for (; *text; text++, to++) {
		*to = *text;
		if (*text != '%')
			continue;
		if (!isxdigit((unsigned char)text[1]) || !isxdigit((unsigned char)text[2]))
			return false;
		if (!(*to = (char)strtoul((char[]){ text[1], text[2], '\0' }, NULL, 16)))
			return false;
		text += 2;
	}
	*to = '\0';
	return true;
}
