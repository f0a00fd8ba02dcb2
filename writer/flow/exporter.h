/*
 * Sends IPFIX messages to one collector over UDP, and keeps it supplied with templates. Nothing
 * that the network or the collector does is fatal. For one thread, which it may block.
 */
#ifndef RCAP_WRITER_FLOW_EXPORTER_H
#define RCAP_WRITER_FLOW_EXPORTER_H

#include "base/flow/collector.h"
#include "format/flow/ipfix.h"

/* The fields are the module's. */
struct exporter {
	const char *collector;
	const struct notifier *notifier;
	struct addrinfo *addresses, *address; /* all of the collector's, and the one in use */
	int fd;				      /* -1 until it is needed, and after a failure */
	uint32_t domain, sequence;
	unsigned since_templates; /* messages */
	uint64_t templates_ns, resolved_ns;
	uint64_t failed_ns; /* 0 unless the user was last told of a failure */
};

/* Borrows the pointers. Fails if the name is unknown, and then needs no destroying. */
int exporter_init(struct exporter *exporter, const char *collector, uint32_t domain,
		  const struct notifier *notifier, struct error *err);
void exporter_destroy(struct exporter *exporter);

/* False if the message is known not to have arrived. */
bool exporter_send(struct exporter *exporter, struct ipfix_message *message);

#endif
