/*
 * The statistics of a capture: where every packet went. Plain data, filled in on the control
 * thread: a snapshot, exact once the capture has ended. The summary, the live line, the JSON and
 * the metrics are all made from it, and take their sums from the functions here.
 *
 * A packet that a source receives is matched or unmatched. For each output that it matches, it is
 * then written, or lost for want of a buffer or to the disk. Losses before the filter are in
 * `lost`. `missed` has what the interface dropped, which may or may not have been wanted.
 */
#ifndef RCAP_ENGINE_STATS_STATS_H
#define RCAP_ENGINE_STATS_STATS_H

#include "capture/source.h"
#include "engine/stage/counts.h"
#include "writer/archive/survey.h"
#include "writer/writer.h"

struct source_stats {
	const char *name, *backend;
	const char *clock; /* NULL for a file */
	bool waiting;	   /* for its interface or its link */
	enum tap tap;	   /* TAP_DEFAULT if it is not an adapter */
	struct adapter_facts adapter;
	struct losses lost;
	struct missed missed;
	uint64_t rx_dropped; /* no loss: see struct link_drops. May be LOSS_UNKNOWN */
};

/* One interface or FIFO of a feed. */
struct target_stats {
	const char *name;
	struct writer_counts counts;
	struct writer_counts earlier; /* the part of them from outputs that a reload has closed */
	bool in_use;
};

struct output_stats {
	const char *name;
	struct writer_counts counts; /* `matched` is without the surplus */
	uint64_t cut_off;	     /* outside `matched` too */
	uint64_t cutoff_untracked;   /* inside it: kept, as the table of flows had no room */
	uint64_t flows_ended_early;  /* records, for the same reason */
	bool in_use;		     /* or else a reload has removed it */
	bool is_feed; /* a FIFO, an interface or a collector: no part of the recording */
	bool has_files;
	struct retention_figures files;
	uint64_t keep_ns;	      /* 0 if its files have no age limit */
	struct target_stats *targets; /* all that a feed has had; they add up to `counts` */
	unsigned target_count;
};

/* Visits nothing unless the feed has had several targets. */
#define FOR_EACH_TARGET(target, output) \
	for (const struct target_stats *(target) = (output)->targets; \
	     (output)->target_count > 1 && (target) < (output)->targets + (output)->target_count; \
	     (target)++)

struct queue_stats {
	int cpu; /* -1 if it is not pinned */
	uint64_t matched, unmatched, lost_buffer;
	struct loss_count lost_adapter; /* in its rings */
	uint64_t lost_kernel;
};

struct rule_stats {
	unsigned line;
	const char *action, *name, *filter; /* the name may be NULL */
	bool stop;			    /* it was typed with that word */
	uint64_t hits;
};

struct counter_stats {
	const char *name;
	uint64_t packets;
};

/* Only `rcap run` has these. */
struct rules_stats {
	const char *path;
	uint64_t reloads, failed_reloads;
	bool last_reload_failed;
	bool metrics_show_filters; /* which may name the addresses under investigation */
	const struct rule_stats *rules;
	const struct counter_stats *counters;
	size_t rule_count, counter_count;
};

/* Its strings and arrays are the session's, and last until the next call into that. */
struct stats {
	uint64_t matched, unmatched;
	uint64_t stage_counts[STAGE_COUNTS]; /* what a stage removes is a part of `unmatched` */
	struct losses lost;		     /* of all sources */
	struct missed missed;		     /* the same */
	uint64_t hook_failures, hooks_missed, hooks_pending;
	uint64_t pool_bytes, pool_used_bytes;
	uint64_t read_bytes, total_bytes; /* a replay's progress; the total may be 0 */
	const struct source_stats *sources;
	const struct output_stats *outputs;
	const struct queue_stats *queues;
	const struct rules_stats *rules;     /* or NULL */
	const struct unbudgeted *unbudgeted; /* directories with files that no limit covers */
	unsigned source_count, output_count, queue_count, unbudgeted_count;
	uint64_t started_ns, elapsed_ns; /* the first since the Unix epoch */
	bool ended;
};

/* Visits nothing in a replay, whose sources have no clock. */
#define FOR_EACH_INTERFACE(source, stats) \
	for (const struct source_stats *(source) = (stats)->sources; \
	     (source) < (stats)->sources + (stats)->source_count && (source)->clock; (source)++)

/* Compares what two rules say. A rule keeps its identity wherever its line moves. */
int rule_stats_compare(const struct rule_stats *a, const struct rule_stats *b);
/* For qsort(): by that, and then by line. */
int rule_stats_order(const void *left, const void *right);
/* In sorted rules: the index of the first that does not come before the key, or else `count`. */
size_t rule_stats_search(const struct rule_stats *rules, size_t count,
			 const struct rule_stats *key);

/* What an output lost, for either reason. */
static inline uint64_t stats_output_lost(struct writer_counts counts)
{
	return counts.lost_buffer + counts.lost_disk;
}

/* The known losses before the filter. */
uint64_t stats_lost_at_sources(const struct stats *stats);
/* The counts of all outputs, added up. */
struct writer_counts stats_output_total(const struct stats *stats);
/* The same for the feeds alone, or for the other outputs. */
struct writer_counts stats_output_part(const struct stats *stats, bool feeds);
/* What the recording lost: at the sources, and at the outputs that are not feeds. */
struct loss_count stats_recording_lost(const struct stats *stats);
uint64_t stats_feeds_lost(const struct stats *stats);
/* Every known loss. */
uint64_t stats_lost(const struct stats *stats);
/* Whether wanted packets may be missing beyond those: an outage, say, or interface drops. */
bool stats_suggest_loss(const struct stats *stats);

/* JSON holds only UTF-8. A name that is not is read as Latin-1, which keeps every byte. */
struct json_t *name_json(const char *name);

/* JSON for the caller to free, or NULL if there is no memory. */
char *stats_json(const struct stats *stats);

#endif
