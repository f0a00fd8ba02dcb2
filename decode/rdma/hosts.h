/*
 * Sums the connections of a finished analysis for each host, and for each path from one host to
 * another. The result is a copy that the caller owns; it does not change with the analysis.
 */
#ifndef RCAP_DECODE_RDMA_HOSTS_H
#define RCAP_DECODE_RDMA_HOSTS_H

#include "decode/rdma/markings.h"
#include "decode/rdma/pauses.h"
#include "decode/rdma/rdma.h"

/* Connections are summed worst first, so it is the healthiest that these limits leave out. */
enum { RDMA_HOSTS_MAX = 32768, RDMA_PATHS_MAX = 131072 };

/* How a packet asks for its priority. Each is -1 if the packets have none, or none were seen. */
struct rdma_marking {
	int8_t dscp, pcp;
};

/* The packets that went one way, with the NAKs, RNR NAKs and CNPs that came back for them. */
struct rdma_traffic {
	uint64_t packets, bytes;
	uint64_t gaps, retransmits, naks, sequence_naks, rnr_naks, rnr_wait_us, cnps, ecn_ce;
	uint64_t timeouts, delays, delay_sum_ns;
	uint64_t unanswered, failed; /* connections */
};

/* ACK delays without each connection's longest, so that one stall does not make a path slow. */
struct steady_delays {
	uint64_t samples, sum_ns;
};

struct rdma_path {
	uint32_t from, to; /* indexes of hosts */
	uint32_t connections;
	struct rdma_traffic traffic;
	struct steady_delays steady;
	/* Of the connections that have enough delays to compare: the slowest, and the next. */
	uint32_t timed_connections, slowest_qp; /* the QP is the one that the path leads to */
	struct steady_delays slowest;
	double next_slowest_ns;
	uint64_t unanswered_ns; /* since when an answer has been due */
};

struct rdma_host {
	char address[RDMA_ADDRESS_TEXT_MAX];
	uint32_t connections, peers;
	struct rdma_traffic outbound, inbound; /* the inbound delays are how fast it answers */
	struct rdma_marking marking;	       /* of most of the data that it sent and received */
	/* Routers between it and the capture point. With none, the MAC address is its own. */
	uint8_t hops, mac[MAC_BYTES];
	bool is_located; /* those two are known */
};

struct rdma_hosts {
	struct rdma_host *hosts; /* in the order of their worst connections */
	struct rdma_path *paths; /* paths[i ^ 1] is the way back of paths[i] */
	uint32_t host_count, path_count;
	uint64_t left_out; /* connections */
	enum cargo data;   /* bulk, unless the capture has only small messages */
	uint32_t *host_slots, *path_slots;
	uint64_t seed;
};

/* `hosts` starts as zeroes, and must be freed even after a failure. */
int rdma_hosts_sum(struct rdma_hosts *hosts, const struct rdma *rdma, struct error *err);
void rdma_hosts_free(struct rdma_hosts *hosts);
/* These return NULL if there is none. */
struct rdma_host *rdma_hosts_find(const struct rdma_hosts *hosts, const char *address);
struct rdma_path *rdma_hosts_path_of(const struct rdma_hosts *hosts, const struct marking *marking);

/* Whether it is in every connection of several hosts, as where the capture was made on it. */
bool rdma_host_is_hub(const struct rdma_hosts *hosts, const struct rdma_host *host);

void rdma_traffic_add(struct rdma_traffic *sum, const struct rdma_traffic *more);

/* 0 with no samples. */
static inline double rdma_mean_delay_ns(const struct rdma_traffic *traffic)
{
	return traffic->delays ? (double)traffic->delay_sum_ns / (double)traffic->delays : 0;
}

static inline double steady_mean_ns(struct steady_delays delays)
{
	return delays.samples ? (double)delays.sum_ns / (double)delays.samples : 0;
}

#endif
