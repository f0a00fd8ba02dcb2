/* Where flow records are sent: HOST:PORT, or [ADDRESS]:PORT for IPv6. Any thread may call. */
#ifndef RCAP_BASE_FLOW_COLLECTOR_H
#define RCAP_BASE_FLOW_COLLECTOR_H

#include <netdb.h>

#include "base/error.h"

/* Checks the form alone, and asks no name server. */
int collector_check(const char *text, struct error *err);
/* Its UDP addresses, for freeaddrinfo(); or NULL. May block. */
struct addrinfo *collector_resolve(const char *text, struct error *err);

#endif
