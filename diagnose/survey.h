/*
 * Gathers the evidence for the self-test: probes in the adapter and a packet socket observe the
 * same traffic for a while. It only copies, sends nothing and leaves promiscuous mode off. It owns
 * the device, the probes and the socket. For the main thread.
 */
#ifndef RCAP_DIAGNOSE_SURVEY_H
#define RCAP_DIAGNOSE_SURVEY_H

#include "diagnose/probe.h"

enum survey_end {
	SURVEY_COMPLETE,
	SURVEY_OVERRUN,	     /* frames came faster than they could be compared */
	SURVEY_BROKEN_RING,  /* see `fault` */
	SURVEY_HOST_STARVED, /* the host seemed to be losing its frames to the probes */
};

/* Starts as all zeroes. */
struct survey {
	struct interface interface;
	struct mlx5_device device;
	struct phc phc;
	struct timebase timebase;
	struct source *sockets;
	struct probe probes[ADAPTER_OBSERVERS];
	struct probe unread; /* its one small ring is left to fill */
	struct sightings sightings;
	struct error groups_refusal; /* why a table did not hold its budget of flow groups */

	uint64_t from_ns, until_ns; /* the window, by the steady clock */
	uint64_t complete_ns;	    /* up to when no observer has lost a frame */
	uint64_t serviced_ns;
	enum survey_end end;
	struct error fault;
	bool knows_out_of_buffer;
	uint32_t out_of_buffer; /* by how much it rose */
};

/*
 * Gives up privileges as a capture does, starts the probes, and returns when the window opens.
 * Close it even after a failure.
 */
int survey_open(struct survey *survey, const char *interface, const struct notifier *notifier,
		struct error *err);
/* Observes for this long, or until stop_fd is readable. Then it removes the rules, and counts. */
int survey_run(struct survey *survey, uint64_t duration_ns, int stop_fd, struct error *err);
void survey_close(struct survey *survey);

#endif
