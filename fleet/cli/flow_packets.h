/*
 * The part of rcap fleet flows that a recorder's captures answer, as they would locally: where the
 * window cuts a record, and where flow files may not tell all. It says what it cannot reach. For
 * the main thread, after s3_input_start().
 */
#ifndef RCAP_FLEET_CLI_FLOW_PACKETS_H
#define RCAP_FLEET_CLI_FLOW_PACKETS_H

#include "cli/args/options.h"
#include "fleet/flows/search.h"

/* The caller sets the first two, and zeroes the rest. */
struct flow_packets {
	const struct fleet_search *fleet;
	const struct options *options;

	size_t recorders_read;
	bool lacks_some, was_interrupted;
	bool lacks_credentials, has_store_failed; /* each was said once */
};

/* For a recorder that wants captures. It fails only for what ends the whole search. */
int flow_packets_read(struct flow_packets *packets, struct searched_recorder *recorder,
		      struct error *err);

#endif
