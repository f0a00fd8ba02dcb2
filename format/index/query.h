/*
 * What a search of the index looks for: a window of time, and packets that match any of its terms.
 * The caller owns the query, and one thread at a time may use it.
 *
 * A term becomes clauses, all of which a block must meet. A condition that is too wide for a clause
 * is left out, so a query errs only by finding too much.
 */
#ifndef RCAP_FORMAT_INDEX_QUERY_H
#define RCAP_FORMAT_INDEX_QUERY_H

#include "format/index/keys.h"

struct number_range {
	uint16_t low, high; /* both included */
};

struct prefix {
	uint8_t address[16]; /* IPv4 in the first four */
	unsigned bits;
};

/* One kind of packet. The order within each pair does not matter. */
struct query_term {
	unsigned family_row; /* ROW_NOT_IP, ROW_IPV4 or ROW_IPV6 */
	struct prefix prefixes[2];
	struct number_range ports[2], protocol;
	struct number_range ethertype;
	struct number_range vlans[2];
	unsigned vlan_count; /* it has at least this many tags */
	bool fragment;	     /* it is an IP fragment */
	bool inner;	     /* it is inside a tunnel */
};

/* The packet has one of `count` keys from `first` on. */
struct clause {
	enum key_kind kind;
	unsigned count;
	uint64_t first;
};

enum { TERM_CLAUSES_MAX = 16 };

struct clauses {
	unsigned family_row, count;
	bool fragment, inner;
	struct clause all[TERM_CLAUSES_MAX]; /* the most telling first */
};

/* Zeroed but for its window, it asks for any packet. */
struct index_query {
	struct time_window window;
	uint32_t link_kinds; /* the link_kind_bit() of each link type that the terms speak for */
	bool wants_tail;     /* the blocks after the last packet, such as statistics */
	bool opens_tunnels;  /* what is inside tunnels matters, to `inner`, `tunnel id` or decap */
	struct clauses *terms;
	size_t term_count, term_capacity;
};

/* Both return 0 or -ENOMEM. The second is for tunnels with an ID from `low` to `high`. */
int index_query_add(struct index_query *query, const struct query_term *term);
int index_query_add_ids(struct index_query *query, uint32_t low, uint32_t high);
/* Returns 0, or -ENOMEM with the copy zeroed. */
int index_query_copy(struct index_query *copy, const struct index_query *query);
void index_query_destroy(struct index_query *query);

/* Whether an index could rule anything out. */
bool index_query_narrows(const struct index_query *query);

#endif
