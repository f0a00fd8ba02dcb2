/* When a search of flows needs packets, and the capture that reads them. For the main thread. */
#ifndef RCAP_CLI_FLOWS_PACKETS_H
#define RCAP_CLI_FLOWS_PACKETS_H

#include "cli/main_loop.h"
#include "engine/flows/search.h"

/* Whether the filter is one for records, or else for packets. */
bool flows_judge_records(const struct daemon_config *config);
/* Why flow files cannot answer, or NULL. */
const char *flows_need_packets(const struct daemon_config *config, const struct catalog *catalog);

/* It must not move once it is prepared. */
struct packet_reading {
	struct options options;		  /* of the capture, which may be changed before it runs */
	char filter[PACKET_FILTER_BYTES]; /* one that passes whole flows, in place of the typed one
					   */
	void (*service)(struct main_loop *loop); /* NULL, unless the caller sets one for the loop */
	bool has_run;				 /* false if the capture never began */
	bool was_interrupted;
};

void flows_prepare_reading(struct packet_reading *reading, struct flow_search *search,
			   const struct options *options);
/* Prints any failure, and returns the exit status. */
int flows_read_packets(struct packet_reading *reading);

#endif
