#include "writer/flow/exporter.h"

#include <errno.h>
#include <unistd.h>

/* A collector that has restarted drops all data until it has the templates, and tells nobody. */
#define TEMPLATES_PERIOD_NS NS_PER_S
enum { TEMPLATES_PERIOD_MESSAGES = 64 };

#define RESOLVE_PERIOD_NS (60 * NS_PER_S)
/* A distant host refuses only a few datagrams a second, so the others prove nothing. */
#define RESUMED_AFTER_NS (60 * NS_PER_S)

int exporter_init(struct exporter *exporter, const char *collector, uint32_t domain,
		  const struct notifier *notifier, struct error *err)
{
	*exporter = (struct exporter){ .collector = collector,
				       .notifier = notifier,
				       .fd = -1,
				       .domain = domain,
				       .resolved_ns = clock_steady_ns() };
	exporter->address = exporter->addresses = collector_resolve(collector, err);
	return exporter->addresses ? 0 : -1;
}

static void disconnect(struct exporter *exporter)
{
	if (exporter->fd >= 0)
		close(exporter->fd);
	exporter->fd = -1;
}

void exporter_destroy(struct exporter *exporter)
{
	disconnect(exporter);
	freeaddrinfo(exporter->addresses);
}

/* These return 0 or an errno value. */

static int connect_socket(struct exporter *exporter)
{
	static const struct timeval patience = { .tv_sec = 1 };
	const struct addrinfo *address = exporter->address;
	int code;

	exporter->fd = socket(address->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (exporter->fd >= 0 &&
	    !setsockopt(exporter->fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) &&
	    !connect(exporter->fd, address->ai_addr, address->ai_addrlen))
		return 0;
	code = errno;
	disconnect(exporter);
	return code;
}

/* A refusal from this host has come by the time send() returns. Others show at a later message. */
static int transmit(struct exporter *exporter, struct ipfix_message *message)
{
	int code = 0;

	ipfix_seal(message, exporter->domain, exporter->sequence, clock_utc_ns());
	while (send(exporter->fd, message->data, message->bytes, 0) < 0)
		if (errno != EINTR)
			return errno;
	getsockopt(exporter->fd, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){ sizeof(code) });
	return code;
}

static int send_with_templates(struct exporter *exporter, struct ipfix_message *message,
			       uint64_t now_ns)
{
	int code = exporter->fd < 0 ? connect_socket(exporter) : 0;

	if (!code && (now_ns - exporter->templates_ns >= TEMPLATES_PERIOD_NS ||
		      ++exporter->since_templates == TEMPLATES_PERIOD_MESSAGES)) {
		struct ipfix_message templates = { 0 };

		ipfix_add_templates(&templates);
		code = transmit(exporter, &templates);
		exporter->templates_ns = now_ns;
		exporter->since_templates = 0;
	}
	return code ?: transmit(exporter, message);
}

/* The collector may listen at another of its addresses, or may have moved. */
static void choose_next_address(struct exporter *exporter, uint64_t now_ns)
{
	struct addrinfo *fresh;
	struct error ignored;

	exporter->templates_ns = now_ns - TEMPLATES_PERIOD_NS;
	if (now_ns - exporter->resolved_ns >= RESOLVE_PERIOD_NS) {
		exporter->resolved_ns = now_ns;
		if ((fresh = collector_resolve(exporter->collector, &ignored))) {
			exporter_destroy(exporter);
			exporter->address = exporter->addresses = fresh;
			return;
		}
	}
	if (exporter->addresses->ai_next)
		disconnect(exporter);
	exporter->address = exporter->address->ai_next ?: exporter->addresses;
}

static void report(struct exporter *exporter, int code, uint64_t now_ns)
{
	if (code && !exporter->failed_ns)
		notify(exporter->notifier,
		       "cannot send flow records to %s: %s; their packets are counted as lost",
		       exporter->collector, strerror(code));
	if (code) {
		exporter->failed_ns = now_ns;
	} else if (exporter->failed_ns && now_ns - exporter->failed_ns > RESUMED_AFTER_NS) {
		notify(exporter->notifier, "%s takes flow records again", exporter->collector);
		exporter->failed_ns = 0;
	}
}

bool exporter_send(struct exporter *exporter, struct ipfix_message *message)
{
	uint64_t now_ns = clock_steady_ns();
	unsigned tries = 0;
	int code = 0;

	for (const struct addrinfo *at = exporter->addresses; at; at = at->ai_next)
		tries++;
	while (tries-- && (code = send_with_templates(exporter, message, now_ns)))
		choose_next_address(exporter, now_ns);
	exporter->sequence += message->records; /* so that the collector sees a loss too */
	report(exporter, code, now_ns);
	return !code;
}
