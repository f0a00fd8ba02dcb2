/*
 * `rcap doctor`: finds out what a capture would get on this host, and what stands in its way. The
 * result is plain data, which the caller owns and prints. It leaves nothing changed but its own
 * process, which gives up its privileges as a capture does. For the main thread.
 */
#ifndef RCAP_DIAGNOSE_DOCTOR_H
#define RCAP_DIAGNOSE_DOCTOR_H

#include "base/net/tunnel_set.h"
#include "capture/netdev/phc.h"
#include "diagnose/findings.h"
#include "engine/process/identity.h"

/* What it points to must outlive the diagnosis. */
struct doctor_config {
	const char *const *interfaces;
	unsigned interface_count;
	bool needs_all; /* they were asked for; otherwise one that works will do */
	const char *filter;
	struct tunnel_set decap;
	const char *file, *directory; /* at most one; shorter than PATH_MAX */
};

struct interface_diagnosis {
	const char *name;
	const char *backend, *tap; /* NULL if there is none, or it is not known */
	size_t locked_bytes;	   /* that its rings need; 0 on the kernel path */
	struct phc phc; /* its adapter's clock, from before root is given up until it is examined */
	struct findings findings;
};

struct diagnosis {
	struct findings host;
	struct interface_diagnosis *interfaces;
	unsigned interface_count;
	bool can_capture;
	size_t locked_bytes_allowed; /* SIZE_MAX if there is no limit */
	size_t buffer_bytes;	     /* the most that a capture would want on huge pages */
	bool works;
};

/* Only while the process has one thread. Free the diagnosis even after a failure. */
int doctor_examine(struct diagnosis *diagnosis, const struct doctor_config *config,
		   struct error *err);
void diagnosis_free(struct diagnosis *diagnosis);

/* JSON for the caller to free, or NULL if there is no memory. */
char *diagnosis_json(const struct diagnosis *diagnosis);

/* Parts of doctor_examine(). */
int doctor_examine_output(struct findings *findings, const struct doctor_config *config,
			  struct identity *identity, struct error *err);
int doctor_examine_interface(struct diagnosis *diagnosis, struct interface_diagnosis *subject,
			     const struct doctor_config *config, struct error *err);
/* `copies` is how many times a captured frame crosses the bus. */
void doctor_examine_cards(struct findings *findings, const char *name, unsigned copies);

#endif
