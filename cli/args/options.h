/* The flags of the commands that capture, as plain data. */
#ifndef RCAP_CLI_ARGS_OPTIONS_H
#define RCAP_CLI_ARGS_OPTIONS_H

#include "cli/args/words.h"
#include "cli/term/printer.h"
#include "engine/daemon.h"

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
	enum action action;
	int argc;
	char **argv;
	struct daemon_config capture; /* without its sources */
	struct listing_options listing;
	struct string_list interfaces, files;
	struct string_list texts;	   /* the files that -V and -F name */
	struct interface_config interface; /* for every interface, without the name */
	const char *link_type, *clock;	   /* as typed, or NULL */
	const char *from, *to;		   /* the same */
	const char *filter_path, *stats_path;
	const char *rules_path, *control_path; /* for `rcap run` */
	const char *html_path;		       /* for `rcap rdma`, like `json` */
	char *filter;
	char dissection_flag[32]; /* --print, or else the first flag that is left to tcpdump */
	unsigned dump_level;
	bool verbose, line_buffered, count_only, fail_on_loss, announce, json;
	bool gave_snaplen, gave_format, ignored_filter;
};

enum command { COMMAND_CAPTURE, COMMAND_RUN, COMMAND_RDMA };

/* Reads the files that -V and -F name. Free it even after a failure. */
int options_parse(struct options *options, enum command command, int argc, char **argv,
		  struct error *err);
void options_free(struct options *options);

/* daemon_prepare(), with its warnings and any failure printed. The options must outlive it. */
struct daemon *options_prepare(struct options *options);

#endif
