#include "decode/rdma/hosts.h"

#include <errno.h>
#include <stdlib.h>

#include "decode/rdma/slots.h"
#include "decode/rdma/state.h"

enum { HOST_SLOTS = 2 * RDMA_HOSTS_MAX, PATH_SLOTS = 2 * RDMA_PATHS_MAX, TRIMMED_FROM = 3 };

static uint32_t *host_slot(const struct rdma_hosts *hosts, const char *address)
{
	char key[RDMA_ADDRESS_TEXT_MAX] = { 0 };

	memcpy(key, address, strnlen(address, sizeof(key) - 1));
	return SLOT_FIND(hosts->host_slots, HOST_SLOTS, hosts->hosts, &key, hosts->seed);
}

static uint32_t *path_slot(const struct rdma_hosts *hosts, const struct rdma_host *from,
			   const struct rdma_host *to)
{
	uint32_t key[] = { (uint32_t)(from - hosts->hosts), (uint32_t)(to - hosts->hosts) };

	return SLOT_FIND(hosts->path_slots, PATH_SLOTS, hosts->paths, &key, hosts->seed);
}

struct rdma_host *rdma_hosts_find(const struct rdma_hosts *hosts, const char *address)
{
	uint32_t number = *host_slot(hosts, address);

	return number ? &hosts->hosts[number - 1] : NULL;
}

static struct rdma_host *find_by_bytes(const struct rdma_hosts *hosts, const uint8_t address[16])
{
	char text[RDMA_ADDRESS_TEXT_MAX];

	write_address(text, address);
	return rdma_hosts_find(hosts, text);
}

struct rdma_path *rdma_hosts_path_of(const struct rdma_hosts *hosts, const struct marking *marking)
{
	const struct rdma_host *from = find_by_bytes(hosts, marking->key.source);
	const struct rdma_host *to = find_by_bytes(hosts, marking->key.destination);
	uint32_t number = from && to ? *path_slot(hosts, from, to) : 0;

	return number ? &hosts->paths[number - 1] : NULL;
}

bool rdma_host_is_hub(const struct rdma_hosts *hosts, const struct rdma_host *host)
{
	return host->peers > 1 && host->peers == hosts->path_count / 2;
}

/* NULL past the limit. */
static struct rdma_host *add_host(struct rdma_hosts *hosts, const char *address)
{
	uint32_t *slot = host_slot(hosts, address);
	struct rdma_host *host = &hosts->hosts[*slot ? *slot - 1 : hosts->host_count];

	if (*slot)
		return host;
	if (hosts->host_count == RDMA_HOSTS_MAX || hosts->path_count == RDMA_PATHS_MAX)
		return NULL;
	*slot = ++hosts->host_count;
	memcpy(host->address, address, strnlen(address, sizeof(host->address) - 1));
	host->marking = (struct rdma_marking){ -1, -1 };
	return host;
}

/* Adds the way back too. NULL past the limit. */
static struct rdma_path *add_path(struct rdma_hosts *hosts, struct rdma_host *from,
				  struct rdma_host *to)
{
	uint32_t *slot = path_slot(hosts, from, to);
	struct rdma_path *path = &hosts->paths[*slot ? *slot - 1 : hosts->path_count];

	if (*slot)
		return path;
	if (hosts->path_count == RDMA_PATHS_MAX)
		return NULL;
	path[0].from = path[1].to = (uint32_t)(from - hosts->hosts);
	path[0].to = path[1].from = (uint32_t)(to - hosts->hosts);
	*slot = hosts->path_count + 1;
	hosts->path_count += 2;
	from->peers++;
	if (from != to) {
		*path_slot(hosts, to, from) = hosts->path_count;
		to->peers++;
	}
	return path;
}

void rdma_traffic_add(struct rdma_traffic *sum, const struct rdma_traffic *more)
{
	words_add(sum, more, sizeof(*sum));
}

static struct rdma_traffic traffic_of(const struct rdma_connection *connection, unsigned side)
{
	const struct rdma_counts *sent = &connection->ends[side].sent;
	const struct rdma_counts *answers = &connection->ends[!side].sent;

	return (struct rdma_traffic){
		.packets = sent->packets,
		.bytes = sent->bytes,
		.gaps = sent->gaps,
		.retransmits = sent->retransmits,
		.naks = answers->naks,
		.sequence_naks = answers->naks_by_kind[NAK_SEQUENCE],
		.rnr_naks = answers->rnr_naks,
		.rnr_wait_us = answers->rnr_wait_us,
		.cnps = answers->cnps,
		.ecn_ce = sent->ecn_ce,
		/* TCP has no NAKs. */
		.timeouts = connection->protocol == RDMA_IWARP ? sent->retransmits != 0
							       : sent->timeouts,
		.delays = sent->delays,
		.delay_sum_ns = sent->delay_sum_ns,
		.unanswered = connection->ends[side].unanswered,
		.failed = answers->naks > answers->naks_by_kind[NAK_SEQUENCE] ||
			  (!side && connection->state >= STATE_REJECTED),
	};
}

/*
 * A connection has one longest delay. If it matters, it is in the direction with the longer mean.
 */
static struct steady_delays steady_of(const struct rdma_traffic *traffic,
				      const struct rdma_traffic *back, uint64_t longest_ns)
{
	bool trims = traffic->delays >= TRIMMED_FROM && longest_ns <= traffic->delay_sum_ns &&
		     rdma_mean_delay_ns(traffic) >= rdma_mean_delay_ns(back);

	return (struct steady_delays){ traffic->delays - trims,
				       traffic->delay_sum_ns - (trims ? longest_ns : 0) };
}

static void add_delays(struct rdma_path *path, struct steady_delays delays, uint32_t qp)
{
	double mean_ns = steady_mean_ns(delays), slowest_ns = steady_mean_ns(path->slowest);

	path->steady.samples += delays.samples;
	path->steady.sum_ns += delays.sum_ns;
	if (delays.samples < TRIMMED_FROM)
		return;
	path->timed_connections++;
	path->next_slowest_ns = MAX(path->next_slowest_ns, MIN(mean_ns, slowest_ns));
	if (mean_ns > slowest_ns) {
		path->slowest = delays;
		path->slowest_qp = qp;
	}
}

static void add_connection(struct rdma_hosts *hosts, const struct rdma_connection *connection)
{
	struct rdma_host *from = add_host(hosts, connection->ends[0].address);
	struct rdma_host *to = from ? add_host(hosts, connection->ends[1].address) : NULL;
	const struct rdma_path *first = to ? add_path(hosts, from, to) : NULL;
	const struct rdma_traffic ways[] = { traffic_of(connection, 0), traffic_of(connection, 1) };

	if (!first) {
		hosts->left_out++;
		return;
	}
	from->connections++;
	to->connections += from != to;
	for (unsigned side = 0; side < 2; side++) {
		struct rdma_path *path = &hosts->paths[(size_t)(first - hosts->paths) ^ side];

		if (ways[side].unanswered &&
		    (!path->traffic.unanswered || connection->unanswered_ns < path->unanswered_ns))
			path->unanswered_ns = connection->unanswered_ns;
		path->connections++;
		rdma_traffic_add(&path->traffic, &ways[side]);
		rdma_traffic_add(&hosts->hosts[path->from].outbound, &ways[side]);
		rdma_traffic_add(&hosts->hosts[path->to].inbound, &ways[side]);
		add_delays(path, steady_of(&ways[side], &ways[!side], connection->delay_max_ns),
			   connection->protocol == RDMA_IWARP ? QP_UNKNOWN
							      : connection->ends[!side].number);
	}
}

/* The data of one host by DSCP and by PCP, each from -1. */
struct marking_tally {
	float dscps[1 + 64], pcps[1 + PRIORITIES];
};

static int8_t commonest(const float *packets, int count)
{
	int most = 0;

	for (int i = 1; i < count; i++)
		if (packets[i] > packets[most])
			most = i;
	return (int8_t)(most - 1);
}

static void tally_marking(struct marking_tally *tally, const struct marking *marking,
			  enum cargo data)
{
	tally->dscps[1 + marking->key.dscp] += (float)marking->packets[data];
	tally->pcps[1 + marking->key.pcp] += (float)marking->packets[data];
}

static void locate_host(struct rdma_host *host, const struct marking *marking)
{
	if (host->is_located && host->hops <= marking->hops)
		return;
	host->is_located = true;
	host->hops = marking->hops;
	memcpy(host->mac, marking->mac, MAC_BYTES);
}

static bool add_markings(struct rdma_hosts *hosts, const struct markings *markings)
{
	struct marking_tally *tallies = calloc(hosts->host_count + 1, sizeof(*tallies));

	if (!tallies)
		return false;
	hosts->data = CARGO_SMALL;
	for (uint32_t i = 0; i < markings->count; i++)
		if (markings->entries[i].packets[CARGO_BULK])
			hosts->data = CARGO_BULK;
	for (uint32_t i = 0; i < markings->count; i++) {
		const struct marking *marking = &markings->entries[i];
		const struct rdma_path *path = rdma_hosts_path_of(hosts, marking);

		if (!path)
			continue;
		tally_marking(&tallies[path->from], marking, hosts->data);
		tally_marking(&tallies[path->to], marking, hosts->data);
		locate_host(&hosts->hosts[path->from], marking);
	}
	for (uint32_t i = 0; i < hosts->host_count; i++)
		hosts->hosts[i].marking = (struct rdma_marking){
			commonest(tallies[i].dscps, ARRAY_SIZE(tallies->dscps)),
			commonest(tallies[i].pcps, ARRAY_SIZE(tallies->pcps)),
		};
	free(tallies);
	return true;
}

int rdma_hosts_sum(struct rdma_hosts *hosts, const struct rdma *rdma, struct error *err)
{
	struct rdma_connection connection;

	hosts->seed = rdma->seed;
	if (!(hosts->hosts = calloc(RDMA_HOSTS_MAX, sizeof(*hosts->hosts))) ||
	    !(hosts->paths = calloc(RDMA_PATHS_MAX, sizeof(*hosts->paths))) ||
	    !(hosts->host_slots = calloc(HOST_SLOTS, sizeof(*hosts->host_slots))) ||
	    !(hosts->path_slots = calloc(PATH_SLOTS, sizeof(*hosts->path_slots))))
		return fail(err, ENOMEM, NULL, "cannot sum the connections of each host");
	for (size_t rank = 0; rank < rdma_totals(rdma)->connections; rank++) {
		rdma_connection(rdma, rank, &connection);
		add_connection(hosts, &connection);
	}
	if (!add_markings(hosts, &rdma->markings))
		return fail(err, ENOMEM, NULL, "cannot sum the connections of each host");
	return 0;
}

void rdma_hosts_free(struct rdma_hosts *hosts)
{
	free(hosts->hosts);
	free(hosts->paths);
	free(hosts->host_slots);
	free(hosts->path_slots);
}
