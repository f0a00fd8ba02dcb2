/* All the sources of one capture: interfaces, or files. For the control thread. */
#ifndef RCAP_ENGINE_SOURCES_H
#define RCAP_ENGINE_SOURCES_H

#include "engine/accounts.h"
#include "engine/crew.h"
#include "engine/live.h"

/* The strings must outlive the capture. */
struct interface_config {
	const char *name;
	enum backend backend;
	uint32_t linktype; /* one of the interface's own; 0 for its default */
	size_t buffer_bytes;
	enum direction direction;
	bool promiscuous;
};

struct sources_config {
	const struct interface_config *interfaces;
	const char *const *files;
	unsigned interface_count, file_count; /* one of them is 0 */
	uint32_t snaplen;		      /* for interfaces */
};

struct sources {
	struct sources_config config;
	struct link_table links;
	struct source *files;
	struct live lives[SOURCES_MAX];
	struct source_account *accounts;
};

/*
 * Finds the interfaces, or reads the files' headers, which may block. Fills the link table.
 * Needs no privilege. Destroy it even after a failure.
 */
int sources_init(struct sources *sources, const struct sources_config *config,
		 const struct notifier *notifier, struct error *err);
void sources_destroy(struct sources *sources);

bool sources_may_use_adapter(const struct sources *sources);
bool sources_use_adapter(const struct sources *sources);
/* What the pool should hold to take a full ring's worth, and ride out a slow disk as well. */
size_t sources_pool_bytes(const struct sources *sources, unsigned workers);

/* Starts the traffic, and hands the queues to the crew. */
int sources_open(struct sources *sources, struct crew *crew, struct planner planner,
		 struct error *err);
int sources_service(struct sources *sources, struct error *err);
void sources_stop(struct sources *sources);
/* `final`: the queues have ended. */
void sources_read_losses(struct sources *sources, bool final);
void sources_account(struct sources *sources, struct accounts *accounts);

#endif
