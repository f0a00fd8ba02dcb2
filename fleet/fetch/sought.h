/*
 * What a command line asks for, in the forms that can rule a capture out before it is opened. Each
 * form holds every packet that the command would select, and perhaps more. The caller owns the
 * struct. Once it is filled, any thread may read it.
 */
#ifndef RCAP_FLEET_FETCH_SOUGHT_H
#define RCAP_FLEET_FETCH_SOUGHT_H

#include "engine/rules_setup.h"
#include "format/index/query.h"
#include "steer/analysis/cover.h"

/* Starts as all zeroes. */
struct sought_packets {
	struct index_query query;
	/* Of the outermost headers, on every kind of link that an index knows. */
	struct cover cover;
	bool has_cover;	    /* the filter suits one of those kinds */
	bool opens_tunnels; /* so any tunnel may hold a match, whatever the cover says */
};

/* Fails for a filter that libpcap cannot parse. Destroy it even then. */
int sought_init(struct sought_packets *sought, const struct daemon_config *config,
		struct error *err);
/* Narrows the query to the flows of --flow, if all their tuples are known by now. */
void sought_note_flows(struct sought_packets *sought, const struct daemon_config *config);
void sought_destroy(struct sought_packets *sought);

/* The tunnels that a search with these flags may look into. */
struct tunnel_set sought_tunnels(const struct daemon_config *config);

#endif
