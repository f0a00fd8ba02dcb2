/* Interfaces as tcpdump's flags name and list them: -i, -D, -y, -L, -j and -J. */
#ifndef RCAP_CLI_ARGS_INTERFACES_H
#define RCAP_CLI_ARGS_INTERFACES_H

#include "cli/args/options.h"

/* Turns numbers into names, and picks the first interface if none was given. */
int interfaces_resolve(struct string_list *names, struct error *err);
/* The same, each in its network namespace. */
int interfaces_resolve_options(struct options *options, struct error *err);

/* Completes the configuration of a named interface from -y and -j. */
int interface_configure(struct interface_config *config, const struct options *options,
			struct error *err);

/* "EN10MB (Ethernet)". Returns text. */
enum { LINK_TYPE_TEXT_MAX = 128 };
const char *link_type_text(uint32_t linktype, char text[LINK_TYPE_TEXT_MAX]);
/* The link type that libpcap calls by this name, or -1. */
int link_type_by_name(const char *name, struct error *err);

/* These print to standard output. */
int list_interfaces(struct error *err);
int list_link_types(const char *name, struct error *err);
int list_clocks(const char *name, struct error *err);

#endif
