#include "engine/stage/mirror_gaps.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/net/tunnel_open.h"

enum {
	SESSIONS_MAX = 256, /* any more are not followed */
	SESSION_PROBES = 8,
	LATE_MAX = 64,	   /* a packet may be overtaken by this many */
	GAP_MAX = 1 << 20, /* a longer jump is a restart */
	STRAYS_MAX = 4,	   /* with more, the numbers are not those of one counter */
};

struct mirror_session {
	uint64_t key, time_ns;
	uint64_t seen; /* a bit for each number, back from the highest */
	uint32_t highest, strays;
};

struct mirror_gap {
	struct drop drop;
	const struct mirror_session *session;
};

struct mirror_worker {
	struct mirror_session sessions[SESSIONS_MAX];
	unsigned gap_count;
	struct mirror_gap gaps[DROPS_MAX + SESSIONS_MAX];
};

struct mirror_stage {
	struct stage stage;
	struct mirror_gaps *gaps;
};

static struct mirror_session *find_session(struct mirror_worker *worker, uint64_t key)
{
	for (unsigned i = 0; i < SESSION_PROBES; i++) {
		struct mirror_session *session = &worker->sessions[(key + i) % SESSIONS_MAX];

		if (!session->seen)
			session->key = key;
		if (session->key == key)
			return session;
	}
	return NULL;
}

/* The session's last that still lacks packets, among the latest `most`; or NULL. */
static struct drop *last_gap(struct mirror_worker *worker, const struct mirror_session *session,
			     unsigned most)
{
	for (unsigned i = worker->gap_count; i-- && most--;)
		if (worker->gaps[i].session == session && worker->gaps[i].drop.packets)
			return &worker->gaps[i].drop;
	return NULL;
}

/* Past DROPS_MAX, a session's last gap takes in its later ones. */
static void add_gap(struct mirror_worker *worker, const struct mirror_session *session,
		    struct drop drop)
{
	struct drop *last =
		worker->gap_count < DROPS_MAX ? NULL : last_gap(worker, session, SESSIONS_MAX);

	if (last) {
		last->packets += drop.packets;
		last->to_ns = drop.to_ns;
	} else if (worker->gap_count < ARRAY_SIZE(worker->gaps)) {
		worker->gaps[worker->gap_count] = (struct mirror_gap){ drop, session };
		/* A fork's snapshot must not count one that is half written. */
		atomic_signal_fence(memory_order_release);
		worker->gap_count++;
	}
}

static void follow(struct mirror_worker *worker, struct mirror_session *session, uint32_t number,
		   uint64_t time_ns)
{
	uint32_t ahead = number - session->highest, behind = -ahead;
	struct drop *gap;

	if (session->seen && behind < LATE_MAX) {
		if (!(session->seen >> behind & 1) && (gap = last_gap(worker, session, LATE_MAX)))
			gap->packets--;
		session->seen |= UINT64_C(1) << behind;
		return;
	}
	if (!session->seen || ahead > GAP_MAX) {
		session->strays += session->seen && session->strays <= STRAYS_MAX;
		session->seen = UINT64_MAX;
	} else {
		if (ahead > 1)
			add_gap(worker, session,
				(struct drop){ ahead - 1, session->time_ns, time_ns });
		session->seen = (ahead < LATE_MAX ? session->seen << ahead : 0) | 1;
	}
	session->highest = number;
	session->time_ns = time_ns;
}

static void look_at(struct mirror_worker *worker, uint32_t linktype, const struct packet *packet)
{
	static const struct tunnel_set erspan = { .kinds = 1 << TUNNEL_ERSPAN };
	struct mirror_session *session;
	struct headers headers;
	struct tunnel tunnel;
	const uint8_t *number;
	uint16_t flags;

	headers_walk(&headers, linktype, packet, VIEW_HOST);
	if (headers.protocol != IPPROTO_GRE ||
	    tunnel_find(&tunnel, &erspan, &headers) != TUNNEL_FOUND ||
	    !((flags = load_be16(tunnel.header)) & GRE_HAS_SEQUENCE))
		return;
	number = tunnel.header + GRE_BYTES + (flags & GRE_HAS_CHECKSUM ? 4 : 0) +
		 (flags & GRE_HAS_KEY ? 4 : 0);
	/* The destination follows the source. */
	session =
		find_session(worker, hash_bytes((uint64_t)packet->link << 32 | tunnel.id,
						headers.source, headers.ip_version == 4 ? 8 : 32));
	if (session)
		follow(worker, session, load_be32(number), packet->time_ns);
}

/* Spares most packets the walk over their headers. */
static bool is_surely_no_gre(uint32_t linktype, const struct packet *packet)
{
	const uint8_t *ip = packet->data + ETH_HLEN;

	if (linktype != LINK_ETHERNET || packet->caplen < ETH_HLEN + TAG_BYTES + IPV4_BYTES)
		return false;
	ip += load_be16(ip - 2) == ETH_P_8021Q ? TAG_BYTES : 0;
	if (load_be16(ip - 2) == ETH_P_IP)
		return ip[9] != IPPROTO_GRE;
	return load_be16(ip - 2) == ETH_P_IPV6 && (ip[6] == IPPROTO_UDP || ip[6] == IPPROTO_TCP);
}

static void mirror_gaps_run(struct stage *stage, struct passage *passage, struct batch *batch)
{
	struct mirror_gaps *gaps = CONTAINER_OF(stage, struct mirror_stage, stage)->gaps;

	for (unsigned i = 0; i < batch->count; i++)
		if (!is_surely_no_gre(batch->linktype, &batch->packets[i]))
			look_at(&gaps->workers[passage->worker], batch->linktype,
				&batch->packets[i]);
	passage_forward(passage, batch);
}

static void mirror_gaps_free(struct stage *stage)
{
	free(CONTAINER_OF(stage, struct mirror_stage, stage));
}

static int mirror_gaps_open(struct stage **stage, const struct stage_config *config,
			    struct stage *earlier, struct error *err)
{
	struct mirror_gaps *gaps = config->mirror_gaps;
	struct mirror_stage *mirror;

	*stage = earlier;
	if (earlier || !gaps)
		return 0;
	gaps->workers = calloc(config->workers, sizeof(*gaps->workers));
	if (!gaps->workers || !(mirror = calloc(1, sizeof(*mirror))))
		return fail(err, ENOMEM, NULL, "cannot allocate memory to follow a mirror");
	gaps->worker_count = config->workers;
	mirror->gaps = gaps;
	*stage = &mirror->stage;
	return 0;
}

const struct stage_kind stage_mirror_gaps = { mirror_gaps_open, mirror_gaps_free, mirror_gaps_run,
					      NULL };

void mirror_gaps_visit(const struct mirror_gaps *gaps,
		       void (*visit)(void *context, struct drop drop), void *context)
{
	for (unsigned i = 0; i < gaps->worker_count; i++) {
		const struct mirror_worker *worker = &gaps->workers[i];

		for (unsigned at = 0; at < worker->gap_count; at++)
			if (worker->gaps[at].drop.packets &&
			    worker->gaps[at].session->strays <= STRAYS_MAX)
				visit(context, worker->gaps[at].drop);
	}
}

void mirror_gaps_destroy(struct mirror_gaps *gaps)
{
	free(gaps->workers);
}
