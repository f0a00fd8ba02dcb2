/*
 * The self-test's table of which observer saw which frame, and how often. It keeps hashes, and no
 * byte of a frame. Frames that begin alike share an entry, so observers are compared by their
 * counts. It owns its entries. For one thread.
 */
#ifndef RCAP_DIAGNOSE_SIGHTINGS_H
#define RCAP_DIAGNOSE_SIGHTINGS_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"
#include "base/net/packet.h"
#include "base/net/tunnel_set.h"

enum observer {
	BY_ALL_RULE, /* one rule that matches everything */
	BY_PROTOCOL_RULES,
	BY_PORT_RULES, /* a frame with ports matches two of them, in one table */
	BY_SNIFFER,
	/* Trials: each is BY_ALL_RULE with one thing changed, so that a fault has one cause. */
	FIRST_TRIAL,
	BY_CLASS_RULES = FIRST_TRIAL, /* split, to spread every RSS class over several rings */
	BY_INNER_RULES,		      /* with inner rules beside it, to spread tunnels */
	BY_SMALL_STRIDES,
	BY_RELAXED_ORDERING,
	BY_END_PADDING,
	BY_COMPRESSED_CQES,
	ADAPTER_OBSERVERS,
	BY_HOST_IN = ADAPTER_OBSERVERS, /* a packet socket */
	BY_HOST_OUT,
	OBSERVERS,
};

/* The first that applies. Those up to KIND_ODD_IP are TCP or UDP with just one such trait. */
enum frame_kind {
	KIND_PLAIN,
	KIND_ONE_TAG,
	KIND_TWO_TAGS,
	KIND_FIRST_FRAGMENT,
	KIND_LATER_FRAGMENT,
	KIND_EXTENSIONS,
	KIND_ODD_IP, /* the IP version is at odds with the EtherType */
	KIND_OTHER,
};

struct sighting {
	uint64_t key;	     /* 0 in a free slot */
	uint64_t connection; /* alike for both directions; 0 if it has no ports */
	/*
	 * What RSS finds outside and inside a tunnel that an adapter may parse; or 0. For a
	 * fragment of GRE, the second is its ID.
	 */
	uint64_t tunnel, inner_flow;
	uint64_t first_ns, last_ns; /* when it was read, by the steady clock */
	uint64_t stamps_ns[OBSERVERS];
	uint32_t counts[OBSERVERS];
	uint32_t digests[OBSERVERS]; /* the sum over whole frames */
	uint32_t bytes;
	uint8_t rings[ADAPTER_OBSERVERS]; /* a bit for each that had it */
	uint8_t kind;			  /* enum frame_kind */
	uint8_t rss_class;		  /* enum rss_class, if it has ports */
	bool is_fragment, is_reply, is_tcp4, is_tagged, is_oversize, is_roce, to_host, to_others,
		from_host;

	/* Set by sightings_finish(). */
	bool is_inside;	   /* every observer had its chance */
	bool is_offloaded; /* the host saw merged what the adapter saw in pieces */
};

/* The connections of one class between two hosts share this, and so sort together. */
static inline uint32_t sighting_host_pair(const struct sighting *entry)
{
	return (uint32_t)(entry->connection >> 32);
}

/* A port may filter multicast and VLANs, and gives RoCE to its RDMA side. */
static inline bool sighting_is_owed_to_host(const struct sighting *entry)
{
	return entry->to_host && !entry->from_host && !entry->is_tagged && !entry->is_roce;
}

/* The tunnels that the self-test asks the adapter to look into. */
extern const struct tunnel_set sighted_tunnels;

struct sightings {
	struct sighting *entries;
	size_t count;
	uint8_t host_mac[6];
	unsigned mtu;
	uint64_t crowded_ns;	/* since when only the rarer kinds get in; or 0 */
	uint64_t unanswered_ns; /* since when a rule has had the host's frames, and the host none;
				   or 0 */
};

/* Free it even after a failure. */
int sightings_init(struct sightings *sightings, const uint8_t host_mac[6], unsigned mtu,
		   struct error *err);
void sightings_free(struct sightings *sightings);

/* False if there is no room for it. */
bool sightings_add(struct sightings *sightings, enum observer observer, unsigned ring,
		   const struct packet *packet, uint64_t now_ns);

/*
 * Ends the adding, and leaves `count` entries at the front, sorted by connection. Every observer
 * was complete from margin_ns before from_ns to margin_ns after until_ns.
 */
void sightings_finish(struct sightings *sightings, uint64_t from_ns, uint64_t until_ns,
		      uint64_t margin_ns);

/* Where the connection of a finished entry ends. */
const struct sighting *sightings_skip_connection(const struct sightings *sightings,
						 const struct sighting *first);

#endif
