/*
 * All the sources of one session, which are either interfaces or files. It owns them and the link
 * table, and gives their queues to the workers.
 *
 * The order of calls: init, place, open; then service, steer and read_losses as often as wanted;
 * stop, the final read_losses once the queues have ended, and destroy. For the control thread.
 */
#ifndef RCAP_ENGINE_INPUT_SOURCES_H
#define RCAP_ENGINE_INPUT_SOURCES_H

#include "capture/file/directory.h"
#include "engine/input/attached_interface.h"
#include "writer/loss_refresh.h"

/* What it points to must outlive the session. */
struct sources_config {
	const struct interface_config *interfaces;
	const char *const *files;
	unsigned interface_count, file_count; /* one of them is 0 */
	struct time_window window;	      /* for files */
	struct file_choice choice;	      /* the same */

	/* The rest is for interfaces. */
	uint32_t snaplen;
	struct team_request team;	   /* shared by those with no team of their own */
	const struct team_request *groups; /* for the flow rules of group 1, 2... */
	unsigned group_count;
	bool persistent;  /* one that fails is awaited, and attached again */
	bool may_be_late; /* so is one that is missing or down at the start */
};

struct sources {
	struct sources_config config;
	struct link_table links;
	struct loss_refresh refresh;
	uint64_t refreshes_asked; /* before the last sources_service() */
	struct source *files;
	struct attachment files_attachment;
	struct attached_interface attached[SOURCES_MAX];
	struct workers *workers;
	struct planner planner;
	bool stopped;
	struct source_stats *stats;
};

/*
 * Finds the interfaces, or reads the files' headers, which may block. Fills the link table.
 * Needs no privilege. Destroy it even after a failure.
 */
int sources_init(struct sources *sources, const struct sources_config *config,
		 const struct notifier *notifier, struct error *err);
void sources_destroy(struct sources *sources);

/* Decides how many workers there are, where they run and what they serve. */
int sources_place(struct sources *sources, struct placement *placement, struct error *err);
int sources_numa_node(const struct sources *sources);
/* Gets what the interfaces will need and only root may get. Before privileges are dropped. */
int sources_preopen(struct sources *sources, const struct identity *identity, struct error *err);
/* Does netns_settle() for each interface. The first call needs CAP_SYS_ADMIN. */
int sources_settle(struct sources *sources, unsigned keep, struct error *err);
/* Whether a source may want to lock memory, now or when an interface comes back. */
bool sources_may_use_adapter(const struct sources *sources);
/* Whether a source has been opened with flow rules. */
bool sources_use_adapter(const struct sources *sources);
/* What the pool should hold to take a full ring's worth, and ride out a slow disk as well. */
size_t sources_pool_bytes(const struct sources *sources, unsigned workers);

/* Starts the traffic, and hands the queues to the workers. Keeps the workers and the planner. */
int sources_open(struct sources *sources, struct workers *workers, struct planner planner,
		 struct error *err);
/* Steers the attached interfaces anew. After a failure, some may have the new steering. */
int sources_steer(struct sources *sources, struct planner planner, struct error *err);

enum sources_state { SOURCES_FAILED = -1, SOURCES_RUNNING, SOURCES_ENDED };

/* Every SERVICE_PERIOD_MS: looks for failures, and if persistent, attaches what has come back. */
enum sources_state sources_service(struct sources *sources, struct error *err);
void sources_stop(struct sources *sources);
/* `final`: the queues have ended. */
void sources_read_losses(struct sources *sources, bool final);
void sources_stats(struct sources *sources, struct stats *stats);
/* Adds the losses of their rings to the statistics of the workers. */
void sources_stats_queues(const struct sources *sources, struct queue_stats *queues);

/* Changes whenever the interface is attached; 0 while it is not. */
static inline unsigned sources_attachment(const struct sources *sources, unsigned interface)
{
	const struct attached_interface *attached = &sources->attached[interface];

	return attached->state == INTERFACE_ATTACHED ? attached->attachments : 0;
}

#endif
