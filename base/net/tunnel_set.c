#include "base/net/tunnel_set.h"

#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SEPARATORS ", "
#define KINDS "the kinds are vxlan, geneve, gre, erspan, tzsp, ipip and all"

const struct tunnel_set tunnel_set_all = {
	.kinds = (1 << TUNNEL_KINDS) - 1,
	.port_count = 4,
	/* The usual ports come first, in the order of their kinds. */
	.ports = { { 4789, TUNNEL_VXLAN },
		   { 6081, TUNNEL_GENEVE },
		   { 37008, TUNNEL_TZSP },
		   { 8472, TUNNEL_VXLAN } },
};

static const char *tunnel_kind_name(enum tunnel_kind kind)
{
	static const char *const names[TUNNEL_KINDS] = {
		[TUNNEL_VXLAN] = "vxlan", [TUNNEL_GENEVE] = "geneve", [TUNNEL_TZSP] = "tzsp",
		[TUNNEL_GRE] = "gre",	  [TUNNEL_ERSPAN] = "erspan", [TUNNEL_IPIP] = "ipip",
	};

	return names[kind];
}

static bool is_word(const char *text, size_t length, const char *word)
{
	return strlen(word) == length && !strncasecmp(text, word, length);
}

static int add_port(struct tunnel_set *set, struct tunnel_port port, struct error *err)
{
	enum tunnel_kind taken = tunnel_set_kind_at(set, port.number);

	if (taken == port.kind)
		return 0;
	if (taken != TUNNEL_KINDS)
		return fail(err, 0, NULL, "port %u cannot be both %s and %s", port.number,
			    tunnel_kind_name(taken), tunnel_kind_name(port.kind));
	if (set->port_count == TUNNEL_PORTS_MAX)
		return fail(err, 0, NULL, "tunnels can have at most %d ports", TUNNEL_PORTS_MAX);
	set->ports[set->port_count++] = port;
	return 0;
}

/* Adds KIND or KIND:PORT. */
static int add_kind(struct tunnel_set *set, const char *item, int length, struct error *err)
{
	size_t name_length = strcspn(item, ":" SEPARATORS);
	const char *digits = item + name_length + 1;
	unsigned long port;
	uint16_t kind = 0;

	while (kind < TUNNEL_KINDS && !is_word(item, name_length, tunnel_kind_name(kind)))
		kind++;
	if (kind == TUNNEL_KINDS)
		return fail(err, 0, KINDS, "'%.*s' is not a kind of tunnel", length, item);
	set->kinds |= 1 << kind;
	if (item[name_length] != ':')
		return TUNNEL_UDP_KINDS >> kind & 1 ? add_port(set, tunnel_set_all.ports[kind], err)
						    : 0;
	if (!(TUNNEL_UDP_KINDS >> kind & 1))
		return fail(err, 0, "only vxlan, geneve and tzsp use UDP", "%s has no port",
			    tunnel_kind_name(kind));
	port = strtoul(digits, NULL, 10);
	if (digits + strspn(digits, "0123456789") != item + length || !port || port > UINT16_MAX)
		return fail(err, 0, NULL, "'%.*s' needs a port from 1 to 65535", length, item);
	return add_port(set, (struct tunnel_port){ (uint16_t)port, kind }, err);
}

int tunnel_set_parse(struct tunnel_set *set, const char *list, struct error *err)
{
	bool has_all = false;

	list += strspn(list, SEPARATORS);
	do {
		size_t length = strcspn(list, SEPARATORS);

		if (is_word(list, length, "all"))
			has_all = true;
		else if (add_kind(set, list, (int)length, err))
			return -1;
		list += length + strspn(list + length, SEPARATORS);
	} while (*list);
	if (!has_all)
		return 0;
	/* Last, so that "all,geneve:8472" can give a usual port to another kind. */
	set->kinds = tunnel_set_all.kinds;
	for (unsigned i = 0; i < tunnel_set_all.port_count; i++)
		if (tunnel_set_kind_at(set, tunnel_set_all.ports[i].number) == TUNNEL_KINDS &&
		    add_port(set, tunnel_set_all.ports[i], err))
			return -1;
	return 0;
}

const char *tunnel_set_text(const struct tunnel_set *set, char text[TUNNEL_SET_TEXT_MAX])
{
	char *end = text;

	for (const struct tunnel_port *port = set->ports; port < set->ports + set->port_count;
	     port++) {
		end += sprintf(end, "%s%s", end > text ? "," : "", tunnel_kind_name(port->kind));
		if (port->number != tunnel_set_all.ports[port->kind].number)
			end += sprintf(end, ":%u", port->number);
	}
	for (unsigned kind = 0; kind < TUNNEL_KINDS; kind++)
		if ((set->kinds & ~TUNNEL_UDP_KINDS) >> kind & 1)
			end += sprintf(end, "%s%s", end > text ? "," : "", tunnel_kind_name(kind));
	*end = '\0';
	return text;
}

void tunnel_set_merge(struct tunnel_set *set, const struct tunnel_set *more)
{
	struct error ignored;

	set->kinds |= more->kinds;
	for (unsigned i = 0; i < more->port_count; i++)
		add_port(set, more->ports[i], &ignored);
}

bool tunnel_set_uses_protocol(const struct tunnel_set *set, uint8_t protocol)
{
	if (protocol == IPPROTO_IPIP || protocol == IPPROTO_IPV6)
		return tunnel_set_has(set, TUNNEL_IPIP);
	if (protocol == IPPROTO_GRE)
		return set->kinds & TUNNEL_GRE_KINDS;
	return protocol == IPPROTO_UDP && set->port_count;
}
