/*
 * A rules file as plain data, and the functions that read one. A struct rules owns all its strings
 * and never changes once it is read, so any thread may use it.
 */
#ifndef RCAP_STEER_RULES_RULES_H
#define RCAP_STEER_RULES_RULES_H

#include <stdint.h>

#include "base/net/tunnel_set.h"
#include "steer/rules/diagnostic.h"

enum {
	RULES_MAX = 100000,
	RULES_OUTPUTS_MAX = 1000,
	RULE_GROUPS_MAX = 15, /* rules with queues of their own */
	RULES_INTERFACES_MAX = 32,
	RULES_QUEUES_MAX = 64,
	STRIPES_MAX = 16,
	FEED_TARGETS_MAX = 64,
	RULES_JOINS_MAX = 4096,
	RULES_SETS_MAX = 10000,
	RULES_MEMBERS_MAX = 1000000, /* of all sets together */
	RULES_NAME_BYTES_MAX = 64,
	RULES_NESTING_MAX = 128,   /* of parentheses and brackets in a filter */
	RULES_FILE_MIB_MAX = 64,   /* of a rules file or a set file */
	RULES_TOTAL_MIB_MAX = 128, /* of all of them together */
	RULES_LINE_MIB_MAX = 16,
};

#define CUTOFF_MAX_BYTES UINT64_C(4000000000)
#define CUTOFF_MAX_ADVICE "give at most 4GB"

/* `queues N` and `cpus LIST`. */
struct worker_request {
	unsigned queues;  /* 0 if not given */
	const char *cpus; /* as cpu_list_parse() takes it; NULL if not given */
};

struct interface_statement {
	struct location location;
	const char *name;
	const char *netns; /* a process id, a name or an absolute path; NULL if not given */
	struct worker_request workers;
	const char *backend, *tap, *clock; /* checked and in lower case; NULL if not given */
	bool promiscuous, relaxed_ordering, end_padding, cqe_compression;
	uint64_t buffer_bytes; /* 0 if not given */
	struct tunnel_set decap;
};

/* `join GROUP [from SOURCE] [on INTERFACE]`. Addresses are in network order. */
struct join_statement {
	struct location location;
	int family; /* AF_INET or AF_INET6 */
	uint8_t group[16], source[16];
	bool has_source;
	const char *interface; /* NULL: every one */
};

struct set_member {
	const char *text; /* one word to libpcap; a protocol named like a keyword is `\tcp` */
	struct location location;
};

struct set {
	struct location location;
	const char *name;
	const char *path; /* of its file; NULL if its members are in the rules */
	const struct set_member *members;
	size_t member_count;
};

/* The options of an `output` statement. */
enum output_option {
	OUTPUT_ROTATE = 1 << 0,
	OUTPUT_KEEP = 1 << 1,
	OUTPUT_FORMAT = 1 << 2,
	OUTPUT_SNAPLEN = 1 << 3,
	OUTPUT_COMPRESS = 1 << 4,
	OUTPUT_PER_QUEUE = 1 << 5,
	OUTPUT_ON_CLOSE = 1 << 6,
	OUTPUT_INDEX = 1 << 7,
	OUTPUT_STRIPE = 1 << 8,
	OUTPUT_GROUP = 1 << 9,
	OUTPUT_CUTOFF = 1 << 10,
	OUTPUT_BEFORE = 1 << 11,
	OUTPUT_AFTER = 1 << 12,
	OUTPUT_MEMORY = 1 << 13,
};

/* What TARGET is in `output NAME KIND TARGET`. */
enum output_target_type {
	OUTPUT_TARGET_NONE,
	OUTPUT_TARGET_PATH,	 /* it is made absolute, and no two outputs may share it */
	OUTPUT_TARGET_INTERFACE, /* it must not be a captured one */
	OUTPUT_TARGET_COLLECTOR, /* HOST:PORT */
	OUTPUT_TARGET_WORD,	 /* it is taken as it was typed */
};

/* All that the parser knows of a kind of output. The kinds are in engine/output/kind.h. */
struct output_syntax {
	const char *word; /* KIND; NULL for the default kind */
	const char *noun; /* completes "an output to", as in "a FIFO" */
	enum output_target_type target;
	unsigned options; /* those of enum output_option that apply */
};

/* The directories that share one output's packets. Unused entries are NULL. */
struct stripes {
	const char *directories[STRIPES_MAX];
	unsigned count;
};

/* What `keep` allows an output to hold. 0 is no limit. */
struct keep_limits {
	uint64_t bytes, ns, files;
};

/*
 * Numbers are 0 and strings NULL where nothing was given. A feed that is balanced over several
 * targets is one of these for each, in a row and with one name. Rules refer to the first.
 */
struct output_statement {
	struct location location;
	const char *name;	/* safe as a file name and in JSON */
	unsigned kind;		/* an index into the kinds that the parser was given */
	const char *target;	/* see enum output_target_type */
	unsigned share, shares; /* which of the feed's targets it has, and of how many; or 0 */
	const char *share_name; /* NAME@N, from 1, if there are several */
	struct stripes stripes; /* absolute */
	uint64_t rotate_bytes, rotate_ns;
	struct keep_limits keep;
	uint64_t before_ns, after_ns;
	uint64_t memory_bytes; /* never 0 in a trigger output */
	const char *group;     /* that may read the FIFO */
	uint32_t snaplen, cutoff_bytes;
	bool headers_only; /* `snaplen headers` */
	bool pcapng, compress, per_queue, index;
	const char *on_close; /* absolute if it was typed with a slash */
};

enum rule_action { RULE_CAPTURE, RULE_TAKE, RULE_COUNT, RULE_IGNORE, RULE_DROP, RULE_TRIGGER };

const char *rule_action_name(enum rule_action action);

struct rule {
	struct location location;
	enum rule_action action;
	bool stop;	  /* also set for ignore and drop */
	const char *name; /* of its output or counter; NULL for ignore and drop */
	unsigned output;  /* capture, take and trigger: an index into the outputs */
	struct worker_request workers;
	unsigned group; /* from 1, in file order, if it has workers of its own; or 0 */
	/* On one line, without comments, and empty for `any`. Sets are still $name. */
	const char *filter;
	struct location filter_location;
};

struct rules {
	const char *path;
	bool from_flags;				 /* see rules_from_filter() */
	const char *directory, *metrics_path;		 /* absolute, or NULL */
	bool metrics_show_filters;			 /* `metrics PATH filters` */
	uint64_t free_floor_bytes;			 /* `directory DIR free SIZE`, or 0 */
	uint64_t free_floor_percent;			 /* `directory DIR free N%`, or 0 */
	uint64_t dedup_ns;				 /* `dedup TIME`, or 0 */
	const struct output_syntax *const *output_kinds; /* as given to rules_from_file() */
	const struct interface_statement *interfaces;
	const struct join_statement *joins;
	const struct set *sets;
	const struct output_statement *outputs; /* every one that a rule names, declared or not */
	const struct rule *rules;
	size_t interface_count, join_count, set_count, output_count, rule_count;
};

/*
 * Reads the file and its set files, and reports every error but those inside filters. Statements
 * with an error are left out, so the result is fit to run only if there were no errors. NULL if
 * nothing could be read, or if a limit or too many errors ended the reading.
 *
 * `output_kinds` starts with the default kind, ends in NULL, and must outlive the rules.
 */
struct rules *rules_from_file(const char *path, const struct output_syntax *const *output_kinds,
			      struct diagnostics *diagnostics);
/*
 * The rules of a command line: `capture NAME: FILTER`, with the filter as it was typed and an
 * output that has no options. NULL if there is no memory.
 */
struct rules *rules_from_filter(const char *filter, const char *output_name,
				struct diagnostics *diagnostics);
void rules_free(struct rules *rules);

/* Adds the value of a flag to `keep`, reading it as a rules file would. */
bool keep_parse(struct keep_limits *keep, const char *flag, const char *text,
		struct diagnostics *diagnostics);

/* Every $name in a rule's filter is found. */
const struct set *rules_find_set(const struct rules *rules, const char *name, size_t name_bytes);
/* Where a byte of a rule's filter was typed. */
struct location rules_filter_location(const struct rules *rules, const struct rule *rule,
				      size_t offset);

#endif
