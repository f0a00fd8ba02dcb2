/*
 * The kinds of output, and the table of those that a rules file can name.
 *
 * To add a kind, write a file in this folder that defines a `const struct output_kind`, and add its
 * name to OUTPUT_KINDS below. fifo.c is the smallest example, and interface.c has a sink of its
 * own (writer/sink.h). The rules parser, `rcap check`, reloads and the statistics then know it.
 * The statement's TARGET reaches the kind as output_config.path. With several targets, there
 * is an output for each.
 */
#ifndef RCAP_ENGINE_OUTPUT_KIND_H
#define RCAP_ENGINE_OUTPUT_KIND_H

#include <stdbool.h>

#include "steer/rules/rules.h"

/* The first is the default, for an `output` statement that names no kind. */
// clang-format off
#define OUTPUT_KINDS(ROW) \
	ROW(output_to_archive) \
	ROW(output_to_fifo) \
	ROW(output_to_flows) \
	ROW(output_to_ipfix) \
	ROW(output_to_interface)
// clang-format on

struct error;
struct identity;
struct output;
struct output_stream;
struct retention_figures;

/*
 * The control thread calls these, in the order in which they stand, but for has_room(). Any may be
 * NULL. With no open(), packets are only counted.
 */
struct output_kind {
	struct output_syntax syntax;
	/* It serves a live reader: its losses are shown apart from those of recordings, and it
	 * gets the checksums that the sending host left to its adapter. */
	bool is_feed;
	/* With -r, its files take their headers and metadata from the inputs. */
	bool writes_captures;
	/* Its sinks get packet summaries (base/flow/summary.h) in place of packets. */
	bool meters_flows;
	bool counts_ip_bytes; /* and not those of whole frames */
	/* Its sinks open descriptors as they run, so room is checked for them in advance. */
	bool opens_late;

	/* Before privileges are dropped: opens what `identity` could not. */
	int (*preopen)(struct output *output, const struct identity *identity, bool give_away,
		       struct error *err);
	/* Checks that it could start. A reload may yet be refused, so it changes no recording. */
	int (*prepare)(struct output *output, struct error *err);
	/* Checks what depends on the other outputs, once all are prepared. */
	int (*check)(struct output *output, struct error *err);
	/* Makes the sink of one writer, which takes it over. NULL on failure. */
	struct sink *(*open)(struct output_stream *stream, struct error *err);
	/* On the writer's thread: whether a stripe that failed may have packets again. */
	bool (*has_room)(struct output_stream *stream);
	/* Adds up the files that it keeps. False if it keeps none. */
	bool (*figures)(const struct output *output, struct retention_figures *figures);
	/* Asks for new files now. */
	void (*rotate)(struct output *output);
	/* Once its writers and hooks have ended: brings its figures and limits up to date. */
	void (*conclude)(struct output *output);
	/* After its sinks are freed, and even if nothing else was called. */
	void (*destroy)(struct output *output);
};

#define OUTPUT_KIND_DECLARE(kind) extern const struct output_kind kind;
OUTPUT_KINDS(OUTPUT_KIND_DECLARE)

/* The table, and its rows for rules_from_file(). output_statement.kind is an index into both. */
extern const struct output_kind *const output_kinds[];
extern const struct output_syntax *const output_syntaxes[];

/* The kinds that only a command line has. */
extern const struct output_kind output_to_path;	   /* -w; "-" is standard output */
extern const struct output_kind output_to_caller;  /* output_config.open_sink() */
extern const struct output_kind output_to_nothing; /* packets are only counted */

#endif
