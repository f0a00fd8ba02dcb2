#include "base/flow/collector.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXAMPLES "write it as 192.0.2.9:4739, [2001:db8::9]:4739 or siem.example.com:4739"

/* Returns the port, or NULL. */
static const char *split(const char *text, char host[NI_MAXHOST], struct error *err)
{
	bool has_brackets = *text == '[';
	const char *start = text + has_brackets;
	size_t length = strcspn(start, has_brackets ? "]" : ":");
	const char *port = start + length + (has_brackets && start[length]);

	if (!length || length >= NI_MAXHOST || *port++ != ':' || !*port ||
	    port[strspn(port, "0123456789")]) {
		fail(err, 0, EXAMPLES, "'%s' is not HOST:PORT", text);
		return NULL;
	}
	if (strtoul(port, NULL, 10) - 1 >= UINT16_MAX) {
		fail(err, 0, "IPFIX usually goes to 4739", "a port is from 1 to 65535, not %s",
		     port);
		return NULL;
	}
	snprintf(host, NI_MAXHOST, "%.*s", (int)length, start);
	return port;
}

int collector_check(const char *text, struct error *err)
{
	char host[NI_MAXHOST];

	return split(text, host, err) ? 0 : -1;
}

struct addrinfo *collector_resolve(const char *text, struct error *err)
{
	struct addrinfo hints = { .ai_socktype = SOCK_DGRAM }, *addresses;
	char host[NI_MAXHOST];
	const char *port = split(text, host, err);
	int result;

	if (!port)
		return NULL;
	if (!(result = getaddrinfo(host, port, &hints, &addresses)))
		return addresses;
	fail(err, 0, "check the name, or give an address", "cannot find the collector %s: %s", host,
	     gai_strerror(result));
	return NULL;
}
