/*
 * One capture, from its configuration to its accounts. For the control thread, which is the main
 * one: prepare, start, then service until it has ended.
 */
#ifndef RCAP_ENGINE_CAPTURE_H
#define RCAP_ENGINE_CAPTURE_H

#include "engine/output.h"
#include "engine/sources.h"

enum precision { PRECISION_DEFAULT, PRECISION_MICRO, PRECISION_NANO };

/* Everything it points to must outlive the capture. */
struct capture_config {
	struct sources_config sources;
	const char *filter;
	bool literal_vlan;
	unsigned workers; /* 0 for the default */
	struct cpu_list cpus;
	enum pace pace;
	const char *user;     /* NULL for the default */
	uint64_t duration_ns; /* 0 for no limit */
	const struct notifier *notifier;

	/* The capture completes the output's format from these two and its sources. */
	struct output_config output;
	bool pcapng;
	enum precision precision;
};

struct capture;

/* Checks all that can be checked, and touches no output. May block on an input pipe. */
struct capture *capture_prepare(const struct capture_config *config, struct error *err);
/* Stops it first if need be. */
void capture_free(struct capture *capture);

/* The link of an interface or a file, by its place in the configuration. */
const struct link *capture_link(const struct capture *capture, unsigned source);
/* Who it will run as, or NULL if that does not change. */
const struct identity *capture_identity(const struct capture *capture);

/*
 * Drops privileges, opens the sources and the output, and starts the threads, which inherit the
 * signal mask. Every queue is live when it returns.
 */
int capture_start(struct capture *capture, struct error *err);

/* Sleeps until capture_service() is due or the descriptor, which may be -1, is readable. */
void capture_wait(struct capture *capture, int fd);
/* Returns false once the capture has ended: files closed, hooks run. */
bool capture_service(struct capture *capture);

/*
 * Ends the capture after draining it. An output whose reader takes nothing for a few seconds is
 * given up. A second call gives it up at once, and does not wait for hooks.
 */
void capture_interrupt(struct capture *capture);

/* The first thing that went wrong, or NULL. */
const struct error *capture_failure(const struct capture *capture);
void capture_accounts(struct capture *capture, struct accounts *accounts);

#endif
