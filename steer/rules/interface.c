/* The `interface` and `join` statements. */
#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "steer/rules/parser.h"

enum {
	QUEUES,
	CPUS,
	BACKEND,
	TAP,
	PROMISCUOUS,
	BUFFER,
	RELAXED_ORDERING,
	END_PADDING,
	CQE_COMPRESSION,
	CLOCK,
	DECAP,
	NETNS,
	INTERFACE_OPTIONS
};
static const char *const interface_options[] = { "queues",
						 "cpus",
						 "backend",
						 "tap",
						 "promiscuous",
						 "buffer",
						 "relaxed-ordering",
						 "end-padding",
						 "cqe-compression",
						 "clock",
						 "decap",
						 "netns",
						 NULL };

enum { FROM, ON, JOIN_OPTIONS };
static const char *const join_options[] = { "from", "on", NULL };

static const char *read_setting(struct parser *parser, const struct word *keyword,
				const char *const *choices)
{
	int choice = read_choice(parser, keyword, choices);

	return choice < 0 ? NULL : choices[choice];
}

/* The keyword alone means on. */
static bool read_switch(struct parser *parser, const struct word *keyword, bool *on)
{
	static const char *const states[] = { "on", "off", "yes", "no", "true", "false", NULL };
	int choice = 0;

	if (value_follows(parser, interface_options))
		choice = read_choice(parser, keyword, states);
	*on = choice % 2 == 0; /* the states alternate */
	return choice >= 0;
}

/* Commas or spaces part the kinds. */
static bool read_decap(struct parser *parser, const struct word *keyword, struct tunnel_set *set)
{
	do {
		struct error err;
		struct word word;
		const char *kind;

		if (!read_word(parser, &statement_syntax, keyword, "a kind of tunnel", &word) ||
		    !(kind = parser_copy(parser, &word)))
			return false;
		if (tunnel_set_parse(set, kind, &err))
			return parse_error(parser, &word.location, err.remedy, "%s", err.what);
	} while (value_follows(parser, interface_options));
	return true;
}

/* Only a word with a slash is a path. */
static bool read_netns(struct parser *parser, const struct word *keyword, const char **netns)
{
	struct location location;

	if (!(*netns = read_path(parser, keyword, &location)))
		return false;
	if (**netns != '/' && strchr(*netns, '/'))
		return parse_error(parser, &location, "start it with /",
				   "the path of a namespace must be absolute");
	return true;
}

static bool read_interface_option(struct parser *parser, int option, const struct word *keyword,
				  struct interface_statement *interface)
{
	static const char *const backends[] = { "auto", "mlx5", "kernel", NULL };
	static const char *const taps[] = { "mirror", "sniff", "take", NULL };
	static const char *const clocks[] = { "host", "adapter", "adapter_unsynced", NULL };

	switch (option) {
	case BACKEND:
		return (interface->backend = read_setting(parser, keyword, backends));
	case TAP:
		return (interface->tap = read_setting(parser, keyword, taps));
	case CLOCK:
		return (interface->clock = read_setting(parser, keyword, clocks));
	case PROMISCUOUS:
		return read_switch(parser, keyword, &interface->promiscuous);
	case RELAXED_ORDERING:
		return read_switch(parser, keyword, &interface->relaxed_ordering);
	case END_PADDING:
		return read_switch(parser, keyword, &interface->end_padding);
	case CQE_COMPRESSION:
		return read_switch(parser, keyword, &interface->cqe_compression);
	case DECAP:
		return read_decap(parser, keyword, &interface->decap);
	case NETNS:
		return read_netns(parser, keyword, &interface->netns);
	case BUFFER:
		return read_size(parser, keyword, &interface->buffer_bytes);
	default:
		return read_workers(parser, &statement_syntax, keyword, &interface->workers);
	}
}

static bool check_interface_is_new(struct parser *parser, const struct interface_statement *added)
{
	const struct interface_statement *others = parser->interfaces.items;

	for (size_t i = 0; i < parser->interfaces.count; i++) {
		if (strcmp(others[i].netns ?: "", added->netns ?: "") != 0)
			continue;
		if (!strcmp(others[i].name, added->name))
			return parse_error(parser, &added->location,
					   "put all its options on one line",
					   "interface '%s' is already named on line %u",
					   added->name, others[i].location.line);
		if (!strcmp(others[i].name, "any") || !strcmp(added->name, "any"))
			return parse_error(parser, &added->location, "keep one of the two lines",
					   "with '%s' on line %u, packets would be captured twice",
					   others[i].name, others[i].location.line);
	}
	return true;
}

static void check_options_suit_backend(struct parser *parser,
				       const struct interface_statement *interface,
				       const struct word *seen)
{
	if (interface->clock && !strcmp(interface->clock, "host") &&
	    (interface->tap || (interface->backend && !strcmp(interface->backend, "mlx5"))))
		parse_error(parser, &seen[CLOCK].location,
			    "remove 'clock', or use 'backend kernel' with no tap",
			    "the mlx5 back end stamps packets in the adapter");
	if (!interface->backend || strcmp(interface->backend, "kernel") != 0)
		return;
	if (interface->tap)
		parse_error(parser, &seen[TAP].location, "remove 'tap', or use 'backend mlx5'",
			    "'tap' does not apply to the kernel back end");
	if (interface->cqe_compression)
		parse_error(parser, &seen[CQE_COMPRESSION].location,
			    "remove 'cqe-compression', or use 'backend mlx5'",
			    "'cqe-compression' does not apply to the kernel back end");
}

void parse_interface(struct parser *parser, const struct word *keyword)
{
	struct interface_statement interface = {
		.location = scanner_peek(&parser->scanner, &statement_syntax).location,
		.promiscuous = true,
		.relaxed_ordering = true,
		.end_padding = true,
	};
	struct word seen[INTERFACE_OPTIONS] = { 0 };
	int option;

	interface.name = read_interface_name(parser, keyword);
	while ((option = read_option(parser, interface_options, ~0U, seen)) >= 0)
		if (!read_interface_option(parser, option, &seen[option], &interface))
			skip_to_option(parser, interface_options);
	check_options_suit_backend(parser, &interface, seen);
	if (interface.name && check_interface_is_new(parser, &interface) &&
	    parser_has_room(parser, &interface.location, parser->interfaces.count,
			    RULES_INTERFACES_MAX, "interfaces"))
		parser_append(parser, &parser->interfaces, &interface, sizeof(interface));
}

/* Returns the family, or 0. */
static int read_address(struct parser *parser, const struct word *keyword, bool multicast,
			uint8_t address[16])
{
	struct word word;
	char text[96];
	int family;

	if (!read_word(parser, &statement_syntax, keyword, "an address", &word))
		return 0;
	snprintf(text, sizeof(text), "%.*s", WORD_SHOWN(&word));
	family = strchr(text, ':') ? AF_INET6 : AF_INET;
	if (inet_pton(family, text, address) != 1)
		return parse_error(parser, &word.location,
				   "give one address, with no prefix length or port",
				   "'%s' is not an IP address", text);
	if (multicast == (family == AF_INET ? address[0] >> 4 == 0xe : address[0] == 0xff))
		return family;
	if (multicast)
		return parse_error(parser, &word.location, "groups are in 224.0.0.0/4 and ff00::/8",
				   "'%s' is not a multicast group", text);
	return parse_error(parser, &word.location, "give the address of the sender",
			   "a source cannot be the multicast group '%s'", text);
}

static bool read_source(struct parser *parser, const struct word *keyword,
			struct join_statement *join)
{
	int family = read_address(parser, keyword, false, join->source);

	join->has_source = true;
	if (family && join->family && family != join->family)
		return parse_error(parser, &keyword->location, NULL,
				   "the group and its source must both be IPv4, or both IPv6");
	return family;
}

/* The kernel lets a socket hear a group from every source or from listed ones, but not both. */
static bool check_join_is_new(struct parser *parser, const struct join_statement *added)
{
	const struct join_statement *other = parser->joins.items;

	for (size_t i = 0; i < parser->joins.count; i++, other++) {
		if (memcmp(other->group, added->group, sizeof(added->group)) ||
		    (other->interface && added->interface &&
		     strcmp(other->interface, added->interface)) ||
		    (other->has_source && added->has_source &&
		     memcmp(other->source, added->source, sizeof(added->source))))
			continue;
		return parse_error(parser, &added->location, "keep one of the two lines",
				   "this group is already joined on line %u", other->location.line);
	}
	return true;
}

void parse_join(struct parser *parser, const struct word *keyword)
{
	struct join_statement join = { .location = keyword->location };
	unsigned errors = parser->diagnostics->errors;
	struct word seen[JOIN_OPTIONS] = { 0 };
	int option;

	join.family = read_address(parser, keyword, true, join.group);
	while ((option = read_option(parser, join_options, ~0U, seen)) >= 0)
		if (option == FROM ? !read_source(parser, &seen[FROM], &join)
				   : !(join.interface = read_interface_name(parser, &seen[ON])))
			skip_to_option(parser, join_options);
	if (join.interface && !strcmp(join.interface, "any"))
		join.interface = NULL;
	if (errors == parser->diagnostics->errors && check_join_is_new(parser, &join) &&
	    parser_has_room(parser, &join.location, parser->joins.count, RULES_JOINS_MAX, "joins"))
		parser_append(parser, &parser->joins, &join, sizeof(join));
}
