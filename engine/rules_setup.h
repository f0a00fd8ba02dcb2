/* Turns the statements of a rules file, and the flags that override them, into configurations. */
#ifndef RCAP_ENGINE_RULES_SETUP_H
#define RCAP_ENGINE_RULES_SETUP_H

#include "engine/session.h"
#include "steer/rules.h"

/* What the command line says. Everything it points to must outlive the appliance. */
struct appliance_config {
	const char *rules_path;
	const char *directory;	       /* or NULL */
	const char *default_directory; /* if the rules name none; or NULL */
	bool literal_vlan;
	/* Its interfaces, if any, replace the file's; its team, if requested, replaces theirs. */
	struct session_config session;
	/* What is not the default here replaces the file's setting, for the file's interfaces. */
	struct interface_config interface;
};

/* The part of the rules that a reload cannot change. It borrows nothing from them. */
struct rules_setup {
	struct interface_config interfaces[SOURCES_MAX];
	char names[SOURCES_MAX][LINK_NAME_MAX];
	struct team_request groups[RULE_GROUPS_MAX];
	unsigned interface_count, group_count;
};

int rules_setup_read(struct rules_setup *setup, const struct rules *rules,
		     const struct appliance_config *config, struct error *err);
bool rules_setup_equal(const struct rules_setup *a, const struct rules_setup *b);

/* NULL, with err set, if an output needs a directory and there is none; or else maybe "". */
const char *rules_directory(const struct rules *rules, const struct appliance_config *config,
			    struct error *err);

/* It borrows the strings of the rules. */
struct output_config rules_output_config(const struct rules *rules, size_t output,
					 const char *directory, const struct session *session);

/* Fails if the outputs, with their queues and stripes, need too many writers. */
int rules_check_writers(const struct rules *rules, const struct session *session,
			struct error *err);

#endif
