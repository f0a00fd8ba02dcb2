#include "format/index/query.h"

#include <errno.h>
#include <stdlib.h>

#include "base/array.h"

/* With more keys than this to choose from, nearly every block would seem to have one. */
enum { CLAUSE_KEYS_MAX = 32 };

/* Keeps the clauses with the most rows first, since they rule out the most blocks. */
static void add_clause(struct clauses *term, enum key_kind kind, uint64_t low, uint64_t high)
{
	unsigned at = term->count;

	if (high - low >= CLAUSE_KEYS_MAX)
		return;
	for (; at && key_row_count(term->all[at - 1].kind) < key_row_count(kind); at--)
		term->all[at] = term->all[at - 1];
	term->all[at] = (struct clause){ kind, (unsigned)(high - low + 1), low };
	term->count++;
}

/*
 * Adds a clause for the key that holds the first `key_bits` of an address. A shorter prefix covers
 * a range of such keys.
 */
static void add_network(struct clauses *term, enum key_kind kind, unsigned key_bits,
			const struct prefix *prefix)
{
	uint64_t start = be64toh(load64(prefix->address));
	uint64_t loose = prefix->bits < 64 ? UINT64_MAX >> prefix->bits : 0;

	add_clause(term, kind, (start & ~loose) >> (64 - key_bits),
		   (start | loose) >> (64 - key_bits));
}

static void add_prefix(struct clauses *term, const struct prefix *prefix)
{
	if (term->family_row == ROW_IPV4) {
		add_network(term, KEY_IPV4, 32, prefix);
		add_network(term, KEY_IPV4_24, 24, prefix);
		add_network(term, KEY_IPV4_16, 16, prefix);
		add_network(term, KEY_IPV4_8, 8, prefix);
		return;
	}
	if (prefix->bits == 128)
		add_clause(term, KEY_IPV6, ipv6_key(prefix->address), ipv6_key(prefix->address));
	add_network(term, KEY_IPV6_64, 64, prefix);
	add_network(term, KEY_IPV6_48, 48, prefix);
	add_network(term, KEY_IPV6_32, 32, prefix);
}

static struct clauses clauses_of(const struct query_term *term)
{
	struct clauses clauses;

	memset(&clauses, 0, sizeof(clauses));
	clauses.family_row = term->family_row;
	clauses.fragment = term->fragment;
	clauses.inner = term->inner;
	for (unsigned i = 0; i < term->vlan_count; i++)
		add_clause(&clauses, KEY_VLAN, term->vlans[i].low, term->vlans[i].high);
	if (term->family_row == ROW_NOT_IP) {
		add_clause(&clauses, KEY_ETHERTYPE, term->ethertype.low, term->ethertype.high);
		return clauses;
	}
	for (unsigned i = 0; i < 2; i++) {
		struct number_range ports = term->ports[i];

		add_prefix(&clauses, &term->prefixes[i]);
		add_clause(&clauses, KEY_PORT, ports.low, ports.high);
		add_clause(&clauses, KEY_PORT_HIGH, ports.low >> 8, ports.high >> 8);
	}
	add_clause(&clauses, KEY_PROTOCOL, term->protocol.low, term->protocol.high);
	return clauses;
}

int index_query_add(struct index_query *query, const struct query_term *term)
{
	return ARRAY_APPEND(query->terms, query->term_count, query->term_capacity, clauses_of(term))
		       ? 0
		       : -ENOMEM;
}

int index_query_add_ids(struct index_query *query, uint32_t low, uint32_t high)
{
	struct clauses clauses = { .family_row = ROW_TUNNEL, .inner = true };

	add_clause(&clauses, KEY_TUNNEL_ID, low, high);
	return ARRAY_APPEND(query->terms, query->term_count, query->term_capacity, clauses)
		       ? 0
		       : -ENOMEM;
}

int index_query_copy(struct index_query *copy, const struct index_query *query)
{
	*copy = *query;
	copy->terms = NULL;
	copy->term_capacity = 0;
	if (!ARRAY_RESERVE(copy->terms, copy->term_capacity, query->term_count)) {
		*copy = (struct index_query){ 0 };
		return -ENOMEM;
	}
	for (size_t i = 0; i < query->term_count; i++)
		copy->terms[i] = query->terms[i];
	return 0;
}

void index_query_destroy(struct index_query *query)
{
	free(query->terms);
}

bool index_query_narrows(const struct index_query *query)
{
	unsigned whole_families = 0;

	for (size_t i = 0; i < query->term_count; i++)
		if (!query->terms[i].count && !query->terms[i].fragment && !query->terms[i].inner)
			whole_families |= 1U << (query->terms[i].family_row - ROW_NOT_IP);
	/* Terms that take all of IPv4, IPv6 and the rest leave nothing to rule out. */
	return window_is_set(query->window) ||
	       (query->link_kinds && __builtin_popcount(whole_families) <= ROW_IPV6 - ROW_NOT_IP);
}
