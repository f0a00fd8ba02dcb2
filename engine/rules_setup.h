/*
 * Turns the statements of a rules file, and the flags that override them, into the configurations
 * of a session and of its outputs. It keeps no state. For the control thread.
 */
#ifndef RCAP_ENGINE_RULES_SETUP_H
#define RCAP_ENGINE_RULES_SETUP_H

#include "base/flow/ids.h"
#include "engine/file_check.h"
#include "engine/session.h"
#include "steer/rules/rules.h"

/* What the command line says. Everything it points to must outlive the daemon. */
struct daemon_config {
	/* `rcap run`. With no rules file, the next group of fields is used. */
	const char *rules_path;
	const char *directory;	       /* or NULL */
	const char *default_directory; /* if the rules name none; or NULL */

	/* A command line is one rule and one output. */
	const char *filter;
	struct output_config output; /* the session completes its format */
	bool pcapng;

	struct command_files files;
	bool literal_vlan, literal_fragments; /* as in struct filter_options */
	struct tunnel_set decap; /* unless it is empty, it replaces that of every interface */
	uint64_t dedup_ns;	 /* unless it is 0, it replaces that of the rules */
	struct flow_ids flows;	 /* if there are any, a replay has only their packets */
	struct mirror_gaps *mirror_gaps; /* to fill in, or NULL */
	/* Its interfaces, if any, replace the file's; its team, if requested, replaces theirs. */
	struct session_config session;
	/* What is not the default here replaces the file's setting, for the file's interfaces. */
	struct interface_config interface;
};

/* The part of the rules that a reload cannot change. It borrows nothing from them. */
struct rules_setup {
	struct interface_config interfaces[SOURCES_MAX];
	char names[SOURCES_MAX][LINK_NAME_MAX];
	char namespaces[SOURCES_MAX][PATH_MAX];
	struct team_request groups[RULE_GROUPS_MAX];
	unsigned interface_count, group_count;
};

int rules_setup_read(struct rules_setup *setup, const struct rules *rules,
		     const struct daemon_config *config, struct error *err);
bool rules_setup_equal(const struct rules_setup *a, const struct rules_setup *b);

/* A reload may change it. A replay strips what any of the rules' interfaces does. */
struct stage_config rules_stage_config(const struct rules *rules,
				       const struct daemon_config *config);

/* Fails if an output needs a directory and there is none. */
int rules_check_directory(const struct rules *rules, const struct daemon_config *config,
			  struct error *err);
/* Fails if the outputs, with their stripes and this many workers, need too many writers. */
int rules_check_writers(const struct rules *rules, unsigned workers, struct error *err);
/* Fails if the trigger outputs ask for more memory than this host has in all. */
int rules_check_memory(const struct rules *rules, struct error *err);
/* The fewest workers that the rules can have, on any machine. */
unsigned rules_least_workers(const struct rules *rules);

/* `destination` is room for the path that the needs point to. */
int rules_session_needs(struct session_needs *needs, char destination[PATH_MAX],
			const struct rules *rules, const struct daemon_config *config,
			struct error *err);

/* It borrows the strings of the rules and of the configuration. */
struct output_config rules_output_config(const struct rules *rules, size_t output,
					 const struct daemon_config *config,
					 const struct session *session);

#endif
