/* What an output is to be, as plain data. Any thread may read it. */
#ifndef RCAP_ENGINE_OUTPUT_CONFIG_H
#define RCAP_ENGINE_OUTPUT_CONFIG_H

#include "engine/output/kind.h"
#include "writer/archive/archive.h"
#include "writer/trigger.h"

/* An output copies its strings. Other pointers must outlive it. */
struct output_config {
	const char *name;
	const struct output_kind *kind;
	/* The TARGET of its statement, the name of -w, or the directory above an archive's own. */
	const char *path;
	struct stripes stripes; /* they replace an archive's `path`, and go before that of -w */
	/* For output_to_caller. */
	struct sink *(*open_sink)(void *context, const struct file_format *format,
				  struct error *err);
	/* Told of each closed file, on a writer's thread. May be NULL. */
	void (*closed)(void *context, const struct closed_file *file);
	void *context;
	const char *hook;  /* a program to run on each closed file, or NULL */
	const char *group; /* that may read a FIFO, or NULL */
	/* If it stands for one target of a feed, that is where it is counted. Or else NULL. */
	const char *feed, *target;
	struct location location; /* of its statement; only for its kind's prepare() */

	struct file_format format;
	struct rotation rotation;
	struct retention_policy policy;
	struct trigger_config trigger;
	uint32_t cutoff_bytes; /* to keep of each direction of a flow; 0 for all */
	bool headers_only;
	struct flow_scope scope; /* with format.flows */
	bool per_queue;
	bool shares_pool;		 /* with other outputs */
	bool cuts;			 /* the snap length is meant to cut packets */
	bool unfiltered;		 /* its rules give it every packet */
	bool stripped;			 /* in a replay: as in struct extract_request */
	uint64_t packets_max, bytes_max; /* the capture ends at these; 0 for no limit */
};

static inline bool output_config_keeps(const struct output_config *config)
{
	return retention_policy_is_set(&config->policy);
}

/* Whether it has a directory of its own, where rcap names and manages the files. */
static inline bool output_kind_is_archive(const struct output_kind *kind)
{
	return kind == &output_to_archive || kind == &output_to_flows;
}

/* Whether -w names a series of files. Only closed files can be removed, so --keep makes one. */
static inline bool output_config_is_series(const struct output_config *config)
{
	return rotation_is_on(&config->rotation) || output_config_keeps(config);
}

/* The directory above an archive's own, in one stripe. */
static inline const char *output_stripe_directory(const struct output_config *config,
						  unsigned stripe)
{
	return config->stripes.count ? config->stripes.directories[stripe] : config->path;
}

/* The name of -w in one stripe, or as it is if there are none. */
int output_stripe_path(const struct output_config *config, unsigned stripe, char path[PATH_MAX],
		       struct error *err);

/* The room that output_config_copy() needs for the strings. */
size_t output_config_text_bytes(const struct output_config *config);
void output_config_copy(struct output_config *copy, const struct output_config *config,
			char *space);

/* Whether a reload that asks for `b` may keep a running output of `a`. */
bool output_config_equal(const struct output_config *a, const struct output_config *b);
/* What an output of -r is to take over from its inputs. */
struct extract_request output_config_extract(const struct output_config *config);
/* Fails if the format cannot hold a live link's packets. With -r, see extract_admit(). */
int output_config_check_link(const struct output_config *config, const struct link *link,
			     struct error *err);

#endif
