/* Reads the flags of the commands that capture into plain data. For the main thread. */
#ifndef RCAP_CLI_ARGS_OPTIONS_H
#define RCAP_CLI_ARGS_OPTIONS_H

#include "cli/args/flags.h"
#include "cli/args/words.h"
#include "cli/term/printer.h"
#include "engine/daemon.h"
#include "engine/flows/totals.h"

/* If several are asked for, the first in this list after ACTION_CAPTURE is done. */
enum action {
	ACTION_CAPTURE,
	ACTION_HELP,
	ACTION_VERSION,
	ACTION_LIST_INTERFACES,
	ACTION_LIST_LINK_TYPES,
	ACTION_LIST_CLOCKS,
	ACTION_DUMP_FILTER,
};

struct options {
	/* What the engine needs. The main loop adds the sources, from the two lists. */
	struct daemon_config capture;
	struct string_list interfaces, files;
	struct string_list
		namespaces; /* of --netns: none, one for all interfaces, or one for each */

	/* The rest concerns only the command. */
	enum action action;
	int argc;
	char **argv;
	struct listing_options listing;
	struct string_list texts;				 /* the files that -V and -F name */
	const char *link_type, *clock, *from, *to, *filter_path; /* as typed, or NULL */
	const char *clickhouse, *store; /* for rcap fleet: as typed, or NULL */
	char *filter;		  /* owns the text of capture.filter; NULL if none was given */
	char dissection_flag[32]; /* --print, or else the first flag that is left to tcpdump */
	unsigned dump_level;
	enum flow_grouping by;
	uint64_t top;		  /* 0 for all */
	uint64_t link_bits_per_s; /* 0 if not known */
	bool verbose, line_buffered, count_only, fail_on_loss, announce, json, csv, watch;
	bool is_quiet, until_input_ends; /* see capture_quietly() */
	bool gave_snaplen, gave_format, ignored_filter;
};

/*
 * Parses the flags, reads the files that -V and -F name, and returns the exit status of run(). It
 * answers --help and --version itself, and reports a bad flag itself.
 */
int options_run(enum flag_set command, int argc, char **argv, const char *help,
		int (*run)(struct options *options));

/* The --netns that goes with this -i, or NULL. */
const char *options_netns(const struct options *options, unsigned interface);

#endif
