/*
 * Takes the place of the C library's resolver for libpcap, so that no fuzzed name leaves the
 * process, and a filter means the same on every machine.
 */
#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/ether.h>
#include <stdlib.h>
#include <string.h>

struct answer {
	struct addrinfo info;
	union {
		struct sockaddr_in ipv4;
		struct sockaddr_in6 ipv6;
	};
};

/* NULL unless the text is an address. */
static struct addrinfo *answer_new(const char *text, uint16_t port, struct addrinfo *next)
{
	struct answer *answer = calloc(1, sizeof(*answer));

	if (!answer)
		abort();
	if (inet_pton(AF_INET, text, &answer->ipv4.sin_addr) == 1) {
		answer->info.ai_family = AF_INET;
	} else if (inet_pton(AF_INET6, text, &answer->ipv6.sin6_addr) == 1) {
		answer->info.ai_family = AF_INET6;
	} else {
		free(answer);
		return NULL;
	}
	answer->ipv4.sin_family = answer->info.ai_family;
	answer->ipv4.sin_port = htons(port);
	answer->info.ai_addr = (struct sockaddr *)&answer->ipv4;
	answer->info.ai_addrlen = sizeof(answer->ipv6);
	answer->info.ai_next = next;
	return &answer->info;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved. */

int getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
		struct addrinfo **found)
{
	*found = NULL;
	if (host && !strcmp(host, "server"))
		*found = answer_new("192.0.2.1", 0, answer_new("2001:db8::1", 0, NULL));
	else if (host)
		*found = answer_new(host, 0, NULL);
	else if (!strcmp(service, "domain"))
		*found = answer_new("127.0.0.1", 53, NULL);
	else if (!strcmp(service, "ssh") && hints->ai_socktype == SOCK_STREAM)
		*found = answer_new("127.0.0.1", 22, NULL);
	return *found ? 0 : EAI_NONAME;
}

void freeaddrinfo(struct addrinfo *info)
{
	for (struct addrinfo *next; info; info = next) {
		next = info->ai_next;
		free(info);
	}
}

struct hostent *gethostbyname(const char *name)
{
	(void)name;
	return NULL;
}

int getnetbyname_r(const char *name, struct netent *entry, char *buffer, size_t bytes,
		   struct netent **found, int *reason)
{
	(void)name, (void)entry, (void)buffer, (void)bytes;
	*found = NULL;
	*reason = HOST_NOT_FOUND;
	return 0;
}

int getprotobyname_r(const char *name, struct protoent *entry, char *buffer, size_t bytes,
		     struct protoent **found)
{
	(void)buffer, (void)bytes;
	entry->p_proto = !strcmp(name, "tcp")	? IPPROTO_TCP
			 : !strcmp(name, "udp") ? IPPROTO_UDP
						: 0;
	*found = entry->p_proto ? entry : NULL;
	return 0;
}

int ether_hostton(const char *name, struct ether_addr *address)
{
	(void)name, (void)address;
	return -1;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
